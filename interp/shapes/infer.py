"""The types of all values of a graph."""

from collections.abc import Sequence

from interp.ir.graph import Graph, Node, Value
from interp.ir.guards import collecting_guards
from interp.ir.types import UNKNOWN, Type
from interp.ops.operator import InferBody
from interp.ops.semantics import blame, infer_contents, infer_types, require_results
from interp.shapes.explain import explain
from interp.support.errors import Error, ShapeError


def infer_graph(graph: Graph, inputs: Sequence[Type]) -> dict[Value, Type]:
    """Each value's type, for inputs of these types. Nothing is assumed of their symbols."""
    types = dict(zip(graph.inputs, inputs, strict=True))
    with collecting_guards():
        for node in graph.nodes:
            try:
                given = [types.get(v, v.type) if v else None for v in node.inputs]
                results = infer_node(node, given, infer_outputs)
            except ShapeError as error:
                raise explain(error, node, types, graph.inputs) from error
            except Error as error:
                raise blame(node.label, error) from error
            types.update(zip(node.outputs, results, strict=False))
    return types


def infer_outputs(graph: Graph, inputs: Sequence[Type]) -> list[Type]:
    types = infer_graph(graph, inputs)
    return [types.get(value, value.type) for value in graph.outputs]


def infer_node(node: Node, inputs: list[Type | None], infer_body: InferBody) -> list[Type]:
    results = infer_types(node.op, inputs, infer_body)
    if results is None:
        return [UNKNOWN] * len(node.outputs)
    require_results(node, len(results))
    return infer_contents(node.op, inputs, results, fold=False)
