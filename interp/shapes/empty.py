"""Types that hold for sizes of 0 too.

A symbol stands for a size of at least 1, and a plan is made again for a 0. A declared type gets no
second chance, so here each size is a symbol less 1, and nothing is concluded that 0 would disprove.
"""

from collections.abc import Sequence

from interp.ir.dims import substitute, symbol
from interp.ir.graph import Graph, Value
from interp.ir.guards import collecting_guards
from interp.ir.types import TensorType, Type, bound_symbols
from interp.ops.operator import InferBody, Operator
from interp.ops.semantics import infer_contents, infer_types
from interp.support.errors import InputError, ShapeError


def maybe_empty(types: Sequence[Type], known: Sequence[Type | None] = ()) -> list[Type]:
    """Return `types` in which each symbol that is not one of the `known` types may be 0."""
    new = frozenset().union(*map(bound_symbols, types))
    if new := new and new.difference(*map(bound_symbols, known)):
        lowered = {name: symbol(name) - 1 for name in new}
        return [
            t.with_shape(substitute(dim, lowered) for dim in t.shape)
            if isinstance(t, TensorType) and t.dims and new & bound_symbols(t)
            else t
            for t in types
        ]
    return list(types)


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
    """Return the type of each value that has one, for inputs whose symbols may be 0."""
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
