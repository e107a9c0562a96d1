"""Gather, GatherND and GatherElements: one kernel, which copies slices by flat indices."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.kernel import (
    Address,
    Floats,
    Int64s,
    Size,
    copy_bytes,
    helper,
    kernel,
)
from interp.backends.cpu.gemm.packing import PackedMatrix
from interp.backends.cpu.gemm.tied_weights import packed_transpose
from interp.ir.dims import Dim, Shape, ceil_div, product
from interp.ir.dtypes import BOOL, FLOAT32, INT64
from interp.ir.graph import Node
from interp.ops.layout.gather import Gather, GatherElements, GatherND
from interp.program.calls import Call, named
from interp.program.copies import dense, dense_indices, reshaped
from interp.program.expressions import Apply, Expression
from interp.program.rules import has_plain_indices
from interp.program.tables import integers, progression
from interp.program.view import View

_TASK_BYTES = 1 << 15


@rule("Gather", accepts=has_plain_indices)
def _gather(build: Builder, node: Node) -> View:
    x, indices = map(build.view, node.operands)
    axis = node.op_as(Gather).axis % x.rank
    if axis == 0 and (tied := packed_transpose(build, node.operands[0])):
        return _take_columns(build, node, tied, dense_indices(build, indices))
    return _take(build, node, x, dense_indices(build, indices), axis, axis + 1)


def _take_columns(build: Builder, node: Node, matrix: PackedMatrix, indices: View) -> View:
    """Gather rows of [N, K] from its transpose, which lies as [panel, K, NR]."""
    result, (n, k) = (
        build.empty(FLOAT32, node.outputs[0].tensor.shape),
        node.operands[0].tensor.shape,
    )
    per_task = ceil_div(_TASK_BYTES, 4 * k)
    arguments = ColumnArguments(
        result, matrix.panels, indices, indices.size, per_task, n, k, matrix.nr
    )
    tasks, errors = ceil_div(indices.size, per_task), (Call.of(index_error, n),)
    build.launch(gather_columns, arguments, tasks, writes=[result], errors=errors, name="gather")
    return result


@rule("GatherND", accepts=has_plain_indices)
def _gather_nd(build: Builder, node: Node) -> View:
    x, indices = map(build.view, node.operands)
    batch = node.op_as(GatherND).batch_dims
    end = batch + build.typical(indices.shape[-1])
    return _take(build, node, x, flat_indices(build, x, indices, batch), 0, end)


def flat_indices(build: Builder, x: View, indices: View, batch: int = 0) -> View:
    """Return the flat index of the slice that each tuple along the last axis of `indices` names."""
    *shape, length = indices.shape
    assert isinstance(length, int)
    by_axis = {batch + i: reshaped(build, indices.narrowed(-1, i, 1), shape) for i in range(length)}
    return _ravel(build, x.shape[: batch + length], by_axis)


@rule("GatherElements", accepts=has_plain_indices)
def _gather_elements(build: Builder, node: Node) -> View:
    x, indices = map(build.view, node.operands)
    by_axis = {node.op_as(GatherElements).axis % x.rank: indices}
    return _take(build, node, x, _ravel(build, x.shape, by_axis), 0, x.rank)


def _take(build: Builder, node: Node, x: View, indices: View, first: int, end: int) -> View:
    """Gather by flat indices into the axes from `first` up to `end`."""
    result = build.empty(x.dtype, node.outputs[0].tensor.shape)
    outer, size, inner = map(product, (x.shape[:first], x.shape[first:end], x.shape[end:]))
    _launch(build, result, dense(build, x), indices, outer, size, inner * x.dtype.itemsize)
    return result


def _launch(
    build: Builder, result: View, x: View, indices: View, outer: Dim, size: Dim, slice_bytes: Dim
) -> None:
    slices, per_task = outer * indices.size, ceil_div(_TASK_BYTES, slice_bytes + 16)
    arguments = GatherArguments(
        result, x, indices, size, indices.size, slice_bytes, slices, per_task
    )
    writes, errors = [] if slice_bytes == 0 else [result], (Call.of(index_error, size),)
    build.launch(gather, arguments, ceil_div(slices, per_task), writes=writes, errors=errors)


def _ravel(build: Builder, sizes: Shape, by_axis: dict[int, View]) -> View:
    """Return row-major indices into `sizes`. An axis without indices takes an element's own."""
    shape = next(iter(by_axis.values())).shape
    offset: Expression = build.constant(np.array(0, INT64))
    for axis, size in enumerate(sizes):
        limit = build.sized(INT64, (), integers, (size,))
        if axis in by_axis:
            coordinate = _checked(build, dense_indices(build, by_axis[axis]), size, limit)
        else:
            column = shape[axis], *[1] * (len(shape) - axis - 1)
            coordinate = build.sized(INT64, column, progression, shape[axis])
        offset = Apply("Add", INT64, (Apply("Mul", INT64, (offset, limit)), coordinate))
    return build.compute(build.empty(INT64, shape), offset)


def _checked(build: Builder, indices: View, size: Dim, limit: View) -> Expression:
    """Check the bounds of `indices`, and return them with negative ones wrapped."""
    _launch(build, indices, indices, indices, 1, size, 0)  # Slices of no bytes: nothing is copied.
    is_negative = Apply("Less", BOOL, (indices, build.constant(np.array(0, INT64))))
    return Apply("Where", INT64, (is_negative, Apply("Add", INT64, (indices, limit)), indices))


@named
def index_error(size: int, status: int) -> str:
    return f"the index {index_of(status)} is outside [{-size}, {size - 1}]"


@helper
def status_of(index: int) -> int:
    """Return the status, never 0, that reports an index out of bounds. `index_of` inverts it."""
    return index if index < 0 else min(index, 2**63 - 2) + 1


def index_of(status: int) -> int:
    return status - 1 if status > 0 else status


class GatherArguments(NamedTuple):
    """A gather from [outer, size, slice] to [outer, count, slice]."""

    result: Address
    source: Address
    indices: Int64s
    size: Size
    count: Size
    slice_bytes: Size
    slices: Size
    slices_per_task: Size


@kernel
def gather(g: GatherArguments, task: int, scratch: int) -> int:
    first = task * g.slices_per_task
    outer, position = divmod(first, g.count)
    for i in range(first, min(first + g.slices_per_task, g.slices)):
        index = g.indices[position]
        if not -g.size <= index < g.size:
            return status_of(index)
        j = outer * g.size + (index + g.size if index < 0 else index)
        if g.slice_bytes == 4:
            copy_bytes(g.result + 4 * i, g.source + 4 * j, 4)
        else:
            copy_bytes(g.result + g.slice_bytes * i, g.source + g.slice_bytes * j, g.slice_bytes)
        outer, position = (outer, position + 1) if position + 1 < g.count else (outer + 1, 0)
    return 0


class ColumnArguments(NamedTuple):
    result: Floats
    panels: Floats
    indices: Int64s
    count: Size
    per_task: Size
    n: Size
    k: Size
    nr: Size


@kernel
def gather_columns(g: ColumnArguments, task: int, scratch: int) -> int:
    for i in range(task * g.per_task, min((task + 1) * g.per_task, g.count)):
        if not -g.n <= g.indices[i] < g.n:
            return status_of(g.indices[i])
        panel, column = divmod(g.indices[i] % g.n, g.nr)
        for j in range(g.k):
            g.result[i * g.k + j] = g.panels[(panel * g.k + j) * g.nr + column]
    return 0
