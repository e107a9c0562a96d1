"""Gather, by indices that are data."""

from collections.abc import Callable

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.kernels.gather import Gathering, gather, index_of
from interp.backends.cpu.rule import rule
from interp.ir.dims import Dim, ceil_div, evaluate, product
from interp.ir.dtypes import INT32, INT64
from interp.ir.graph import Node
from interp.lowering.copies import dense, dense_indices
from interp.lowering.view import View
from interp.ops.layout.gather import Gather
from interp.runtime.backend import Sizes

_GATHERED_PER_TASK = 1 << 15


@rule("Gather", accepts=lambda node: node.operands[1].tensor.dtype in (INT32, INT64))
def _gather(build: Builder, node: Node) -> View:
    x, indices = map(build.view, node.operands)
    axis, shape = node.op_as(Gather).axis % x.rank, node.outputs[0].tensor.shape
    size = x.shape[axis]
    result = build.empty(x.dtype, shape)
    slice_bytes = product(x.shape[axis + 1 :]) * x.dtype.itemsize
    slices = product(x.shape[:axis]) * indices.size
    per_task = ceil_div(_GATHERED_PER_TASK, slice_bytes + 16)
    arguments = Gathering(
        result,
        dense(build, x),
        dense_indices(build, indices),
        size,
        indices.size,
        slice_bytes,
        slices,
        per_task,
    )
    build.launch(gather, arguments, ceil_div(slices, per_task), explain=index_error(size))
    return result


def index_error(size: Dim) -> Callable[[int, Sizes], str]:
    def explain(status: int, sizes: Sizes) -> str:
        limit = evaluate(size, sizes)
        return f"the index {index_of(status)} is outside [{-limit}, {limit - 1}]"

    return explain
