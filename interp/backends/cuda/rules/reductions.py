"""Reductions along any axes, which read their input in the layout that it has."""

from collections.abc import Sequence

from interp.backends.cuda.builder import Builder, on_floats, on_numbers, rule
from interp.backends.cuda.maps import restrided
from interp.backends.cuda.reducing import reduce_into
from interp.ir.graph import Node
from interp.ops.reduction.reduce import Reduction
from interp.program.copies import reshaped
from interp.program.view import View, merged

_COMBINES = {
    "ReduceSum": "Sum",
    "ReduceMean": "Sum",
    "ReduceProd": "Product",
    "ReduceMax": "Greatest",
    "ReduceMin": "Least",
}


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
    reduce_into(build, _COMBINES[node.op.name], outer[0], lines, divisor)
    return reshaped(build, result, node.outputs[0].tensor.shape)


def _with_axes(view: View, axes: Sequence[int]) -> View:
    return restrided(view, [view.shape[i] for i in axes], [view.strides[i] for i in axes])
