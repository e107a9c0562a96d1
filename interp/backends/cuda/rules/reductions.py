"""Reductions along any axes, which read their input in the layout that it has."""

from collections.abc import Sequence

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.maps import restrided
from interp.backends.cuda.rule import on_floats, on_numbers, rule
from interp.backends.cuda.structs import Struct, pack_width, space, tensor, total_of
from interp.backends.cuda.teams import FULL_CARD, THREADS, team_for
from interp.ir.conditions import assume_at_least
from interp.ir.dims import Dim, ceil_div, minimum, product
from interp.ir.graph import Node
from interp.lowering.copies import reshaped
from interp.lowering.view import View, merged
from interp.ops.reduction.reduce import Reduction

_COMBINES = {
    "ReduceSum": "Sum",
    "ReduceMean": "Sum",
    "ReduceProd": "Product",
    "ReduceMax": "Greatest",
    "ReduceMin": "Least",
}
_PACKS_PER_LANE = 16
_MIN_PIECES = 4
"""Fewer do not pay for the second launch."""


def _is_supported(node: Node) -> bool:
    takes = on_floats if node.op.name == "ReduceMean" else on_numbers
    return takes(node) and all(axes.constant is not None for axes in node.operands[1:])


@rule(*_COMBINES, accepts=_is_supported)
def _reduction(build: Builder, node: Node) -> View:
    x, axes = build.view(node.operands[0]), (*node.inputs, None)[1]
    reduced = node.op_as(Reduction).axes(x.rank, axes.tensor if axes else None)
    order = build.order(x)
    kept, along = ([axis for axis in order if (axis in reduced) == side] for side in (False, True))
    result = build.empty(x.dtype, [1 if i in reduced else d for i, d in enumerate(x.shape)], order)
    outer = merged([_with_axes(view, kept) for view in (result, x)])
    (inner,) = merged([_with_axes(x, along)])
    inner = inner if inner.rank else inner.broadcast([1])
    lines = restrided(x, outer[1].shape + inner.shape, outer[1].strides + inner.strides)
    divisor = inner.size if node.op.name == "ReduceMean" else 1
    _reduce(build, _COMBINES[node.op.name], outer[0], lines, divisor)
    return reshaped(build, result, node.outputs[0].tensor.shape)


def _with_axes(view: View, axes: Sequence[int]) -> View:
    return restrided(view, [view.shape[i] for i in axes], [view.strides[i] for i in axes])


def _reduce(
    build: Builder, combine: str, result: View, x: View, divisor: Dim, *, may_split: bool = True
) -> None:
    """Over the axes of `x` that follow the result's. A few long lines are dealt out in pieces."""
    kept, width = result.rank, pack_width(x)
    along = (*x.shape[kept:-1], x.shape[-1] // width)
    across = kept > 0 and not x.is_adjacent(-1) and x.is_adjacent(kept - 1)
    team = team_for(result.size, product(along), across=across)
    pieces = minimum(
        ceil_div(product(along), team.lanes * _PACKS_PER_LANE),
        ceil_div(FULL_CARD, team.lanes * result.size),
    )
    is_split = may_split and assume_at_least(pieces, _MIN_PIECES)
    shape = (pieces if is_split else 1, *result.shape)
    totals = build.empty(total_of(x.dtype), shape) if is_split else result.broadcast(shape)
    stored, loaded = tensor(totals), tensor(x.broadcast((1, *x.shape)), width)
    parameters = [combine, team.struct, width, len(shape), len(along), stored, loaded]
    fields = space(shape), space(along), 1 if is_split else divisor, stored, loaded
    build.launch("reduce", Struct("Reduce", parameters, *fields), team.blocks(totals.size), THREADS)
    if is_split:
        _reduce(build, combine, result, totals.moved(0, -1), divisor, may_split=False)
