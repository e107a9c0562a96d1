"""Shape inference that goes on past errors, and keeps the types inside subgraphs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from interp.ir.dims import Dim, unknown_dim
from interp.ir.graph import Graph, Node, Value, with_subgraphs
from interp.ir.guards import collecting_guards
from interp.ir.types import UNKNOWN, TensorType, Type, map_dims, type_of
from interp.model.inputs import convert_input
from interp.model.lod import without_lod
from interp.ops.control.branch import If
from interp.ops.semantics import with_label
from interp.ops.unreadable import Unreadable
from interp.shapes.explain import explain
from interp.shapes.infer import infer_node, infer_outputs
from interp.support.errors import Error, InputError, ShapeError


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


class ShapeAnalysis:
    """The types of a graph's values, subgraphs included, and the nodes that have errors.

    Such a node gives what it would once mended, so later nodes are not blamed for it. Sizes that
    depend on the error are unknown, and the whole type is if the rank or dtype is at fault.
    """

    def __init__(self, graph: Graph, inputs: Sequence[Type]) -> None:
        self.graph = graph
        self.types: dict[Value, Type] = {}
        self.refused: set[Node] = set()
        """The nodes that cannot be read, or cannot take their inputs."""
        self.problems = [
            Problem(node.label, with_label(node.label, node.op.error), is_unreadable=True)
            for each in with_subgraphs(graph)
            for node in each.nodes
            if isinstance(node.op, Unreadable)
        ]
        self.problems += self._infer_graph(graph, inputs)

    def type_of(self, value: Value) -> Type:
        return self.types.get(value, value.type)

    def input_types(self, node: Node) -> list[Type | None]:
        return [self.type_of(value) if value else None for value in node.inputs]

    def _infer_graph(self, graph: Graph, inputs: Sequence[Type]) -> list[Problem]:
        self.types.update(zip(graph.inputs, inputs, strict=True))
        problems = []
        for node in graph.nodes:
            self.types.update(dict.fromkeys(node.outputs, UNKNOWN))
            try:
                self.types.update(zip(node.outputs, self._infer_node(node), strict=False))
            except Error as error:
                self.refused.add(node)
                problems += self._explained(error, node, graph)
                self.types.update(zip(node.outputs, self._recover(node, error), strict=False))
        return problems

    def _recover(self, node: Node, error: Error) -> Sequence[Type]:
        """Return the results' types, for operands without the sizes that the rule objects to."""
        if isinstance(error, ShapeError) and not node.op.bodies:
            for is_suspect in (error.dims.__contains__, lambda _: True):
                inputs = [_without_sizes(type_, is_suspect) for type_ in self.input_types(node)]
                with collecting_guards(), suppress(Error):
                    return infer_node(node, inputs, infer_outputs)
        return []

    def _infer_node(self, node: Node) -> Sequence[Type]:
        if isinstance(node.op, Unreadable):
            self.refused.add(node)
            return node.op.declared
        failures: list[_BodyError] = []

        def infer_body(body: Graph, inputs: Sequence[Type]) -> list[Type]:
            if problems := self._infer_graph(body, inputs):
                failures.append(_BodyError(problems))
                raise failures[-1]
            return list(map(self.type_of, body.outputs))

        with collecting_guards():
            results = infer_node(node, self.input_types(node), infer_body)
        # A loop that may not run at all gives up on an ill-shaped body in silence.
        if failures and not isinstance(node.op, If) and all(type_ == UNKNOWN for type_ in results):
            raise failures[0]
        return results

    def _explained(self, error: Error, node: Node, graph: Graph) -> list[Problem]:
        if isinstance(error, _BodyError):
            return [
                Problem(each.node, with_label(node.label, each.error)) for each in error.problems
            ]
        if isinstance(error, ShapeError):
            return [Problem(node.label, explain(error, node, self.types, graph.inputs))]
        return [Problem(node.label, with_label(node.label, error))]


def _without_sizes(type_: Type | None, is_suspect: Callable[[Dim], bool]) -> Type | None:
    """Make the suspect sizes unknown. Known integers, such as a shape or axes, stay as they are."""
    if not isinstance(type_, TensorType):
        return type_
    if type_.dtype.kind == "i" and (type_.value is not None or type_.symbolic is not None):
        return type_
    return map_dims(type_, lambda dim: unknown_dim() if is_suspect(dim) else dim)


def types_of_data(graph: Graph, inputs: Mapping[str, object]) -> list[Type]:
    """Return the inputs' types. One without fitting data keeps its declared type."""
    types = {value: value.type for value in graph.inputs}
    for value in graph.inputs:
        if value.name in inputs:
            with suppress(InputError):
                types[value] = type_of(convert_input(without_lod(inputs[value.name]), value.type))
    return list(types.values())
