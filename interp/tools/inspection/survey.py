"""Shape inference that goes on past errors, and keeps the types inside subgraphs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from interp.inputs import convert_input
from interp.ir.conditions import collecting_conditions
from interp.ir.errors import Error, InputError, ShapeError
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import UNKNOWN, Type, type_of
from interp.lod import without_lod
from interp.ops.control.branch import If
from interp.ops.semantics import blame
from interp.ops.unreadable import Unreadable
from interp.shapes.explain import explain
from interp.shapes.infer import infer_node
from interp.tools.debugging.file_nodes import with_subgraphs


class Problem(NamedTuple):
    node: str
    error: Error
    is_unreadable: bool = False
    """Whether `load` refuses the node. If not, it cannot take the types that reach it."""

    def __str__(self) -> str:
        return str(self.error)


class _BodyError(ShapeError):
    """A subgraph's problems. Its node decides whether they count: an If may not take the branch."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(str(problems[0]))
        self.problems = problems


class Survey:
    """What follows a node with a problem has unknown types, and so is never blamed for it."""

    def __init__(self, graph: Graph, inputs: Sequence[Type]) -> None:
        self.graph = graph
        self.types: dict[Value, Type] = {}
        self.refused: set[Node] = set()
        """The nodes that cannot be read, or cannot take their inputs."""
        self.problems = [
            Problem(node.label, blame(node.label, node.op.error), is_unreadable=True)
            for each in with_subgraphs(graph)
            for node in each.nodes
            if isinstance(node.op, Unreadable)
        ]
        self.problems += self._sweep(graph, inputs)

    def type_of(self, value: Value) -> Type:
        return self.types.get(value, value.type)

    def input_types(self, node: Node) -> list[Type | None]:
        return [self.type_of(value) if value else None for value in node.inputs]

    def _sweep(self, graph: Graph, inputs: Sequence[Type]) -> list[Problem]:
        self.types.update(zip(graph.inputs, inputs, strict=True))
        problems = []
        for node in graph.nodes:
            self.types.update(dict.fromkeys(node.outputs, UNKNOWN))
            try:
                self.types.update(zip(node.outputs, self._infer(node), strict=False))
            except Error as error:
                self.refused.add(node)
                problems += self._explained(error, node, graph)
        return problems

    def _infer(self, node: Node) -> Sequence[Type]:
        if isinstance(node.op, Unreadable):
            self.refused.add(node)
            return node.op.declared
        failures: list[_BodyError] = []

        def infer_body(body: Graph, inputs: Sequence[Type]) -> list[Type]:
            if problems := self._sweep(body, inputs):
                failures.append(_BodyError(problems))
                raise failures[-1]
            return list(map(self.type_of, body.outputs))

        with collecting_conditions():
            results = infer_node(node, self.input_types(node), infer_body)
        # A loop that may not run at all gives up on an ill-shaped body in silence.
        if failures and not isinstance(node.op, If) and all(type_ == UNKNOWN for type_ in results):
            raise failures[0]
        return results

    def _explained(self, error: Error, node: Node, graph: Graph) -> list[Problem]:
        if isinstance(error, _BodyError):
            return [Problem(each.node, blame(node.label, each.error)) for each in error.problems]
        if isinstance(error, ShapeError):
            return [Problem(node.label, explain(error, node, self.types, graph.inputs))]
        return [Problem(node.label, blame(node.label, error))]


def types_of_data(graph: Graph, inputs: Mapping[str, object]) -> list[Type]:
    """The types of the graph's inputs. One without fitting data keeps its declared type."""
    types = {value: value.type for value in graph.inputs}
    for value in graph.inputs:
        if value.name in inputs:
            with suppress(InputError):
                types[value] = type_of(convert_input(without_lod(inputs[value.name]), value.type))
    return list(types.values())
