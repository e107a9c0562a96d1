"""Shape inference over a graph.

A symbol stands for at least 1. A declared type must hold for a size of 0 too, so the `maybe_empty`
functions write each size as a symbol minus 1.
"""

from collections.abc import Sequence
from functools import partial

from interp.ir.dims import substitute, symbol
from interp.ir.graph import Graph, Node, Value
from interp.ir.guards import collecting_guards
from interp.ir.types import UNKNOWN, Type, bound_symbols, known_dims, map_dims
from interp.ops.operator import InferBody, Operator
from interp.ops.semantics import infer_contents, infer_types, require_results, with_label
from interp.shapes.explain import explain
from interp.support.errors import Error, InputError, ShapeError


def infer_graph(graph: Graph, inputs: Sequence[Type]) -> dict[Value, Type]:
    """Return each value's type, for inputs of these types. Nothing is assumed of their symbols."""
    types = dict(zip(graph.inputs, inputs, strict=True))
    with collecting_guards():
        for node in graph.nodes:
            try:
                given = [types.get(v, v.type) if v else None for v in node.inputs]
                results = infer_node(node, given, infer_outputs)
            except ShapeError as error:
                raise explain(error, node, types, graph.inputs) from error
            except Error as error:
                raise with_label(node.label, error) from error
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


def maybe_empty(types: Sequence[Type], known: Sequence[Type | None] = ()) -> list[Type]:
    """Return `types` in which each symbol that is not one of the `known` types may be 0."""
    new = frozenset().union(*map(bound_symbols, types))
    if not (new := new and new.difference(*map(bound_symbols, known))):
        return list(types)
    replace = partial(substitute, dims={name: symbol(name) - 1 for name in new})
    return [map_dims(t, replace) if known_dims(t) and new & bound_symbols(t) else t for t in types]


def infer_maybe_empty(
    op: Operator, inputs: Sequence[Type | None], infer_body: InferBody
) -> list[Type] | None:
    """Return the types of an operator's results, or None if only the run can tell them."""
    try:
        types = infer_types(op, inputs, infer_body)
        types = types and maybe_empty(types, inputs)
        return types and infer_contents(op, inputs, types, fold=False)
    except (InputError, ShapeError):  # It is in a subgraph that may never have to run.
        return None


def infer_graph_maybe_empty(
    graph: Graph, inputs: Sequence[Type], known: Sequence[Type | None] = ()
) -> dict[Value, Type]:
    types = dict(zip(graph.inputs, maybe_empty(inputs, known), strict=True))

    def infer_body(body: Graph, own: Sequence[Type]) -> list[Type]:
        inside = infer_graph_maybe_empty(body, own, given)
        return [inside.get(value, value.type) for value in body.outputs]

    with collecting_guards():
        for node in graph.nodes:
            given = [types.get(v, v.type) if v else None for v in node.inputs]
            results = infer_maybe_empty(node.op, given, infer_body) or []
            types.update(zip(node.outputs, results, strict=False))
    return types
