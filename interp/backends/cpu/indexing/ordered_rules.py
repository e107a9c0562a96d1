"""CumSum and ScatterND, whose elements are taken in order."""

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.elementwise.tiling import as_matrices, launch_blockwise, layouts_of
from interp.backends.cpu.indexing.gather import has_plain_indices, tuple_offsets
from interp.backends.cpu.indexing.ordered import PlaceRows, RunningSum
from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64
from interp.ir.graph import Node
from interp.ops.layout.scatter import ScatterND
from interp.ops.reduction.cumulative import CumSum
from interp.program.copies import dense, dense_copy, reshaped
from interp.program.view import View


def _has_known_axis(node: Node) -> bool:
    x, axis = node.operands
    return axis.constant is not None and x.tensor.dtype in (FLOAT32, FLOAT64, INT32, INT64)


@rule("CumSum", accepts=_has_known_axis)
def _running_sum(build: Builder, node: Node) -> View:
    op, x = node.op_as(CumSum), build.view(node.operands[0])
    axis = build.typical(node.operands[1].tensor.as_shape()[0]) % x.rank
    result, length = build.empty_for(node.outputs[0], like=[x]), x.shape[axis]
    others = [other for other in build.order(result) if other != axis and x.shape[other] != 1]
    views = [
        view.narrowed(axis, length - 1, length, -1) if op.reverse else view for view in (result, x)
    ]
    views = [_with_rows_along(view, axis, others) for view in views]
    microkernel = RunningSum(layouts_of(views), op.exclusive, has_one_column=not others)
    launch_blockwise(build, microkernel, as_matrices(views, keep=2), whole_columns=True)
    return result


def _with_rows_along(view: View, axis: int, others: list[int]) -> View:
    """The columns are the fastest of the `others`."""
    if not others:
        return View(
            view.buffer, view.dtype, (view.shape[axis], 1), (view.strides[axis], 0), view.offset
        )
    return view.transposed([*others[:-1], axis, others[-1]])


def _overwrites(node: Node) -> bool:
    return node.op_as(ScatterND).reduction == "none" and has_plain_indices(node)


@rule("ScatterND", accepts=_overwrites)
def _scatter(build: Builder, node: Node) -> View:
    x, indices, updates = map(build.view, node.operands)
    offsets = tuple_offsets(build, x, indices)
    result = dense_copy(build, x)
    shape = (offsets.size, inner := product(x.shape[build.typical(indices.shape[-1]) :]))
    updates, size = dense(build, updates), x.dtype.itemsize
    # Not `reshaped`: the microkernel needs the true stride even of a single row.
    views = [
        View(result.buffer, x.dtype, shape, (0, size)),
        View(updates.buffer, x.dtype, shape, (inner * size, size), updates.offset),
        reshaped(build, offsets, (offsets.size, 1)).broadcast(shape),
    ]
    microkernel = PlaceRows(np.dtype(f"u{size}"), has_one_column=inner == 1)
    launch_blockwise(build, microkernel, views, whole_columns=True, writes=[result])
    return result
