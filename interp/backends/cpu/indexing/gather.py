"""Gather and its kin, by indices that are data."""

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.indexing.gather_kernel import Gathering, gather, index_of
from interp.ir.dims import Dim, Shape, ceil_div, product
from interp.ir.dtypes import BOOL, INT32, INT64
from interp.ir.graph import Node
from interp.ops.layout.gather import Gather, GatherElements, GatherND
from interp.program.calls import Call, named
from interp.program.copies import dense, dense_indices, reshaped
from interp.program.expressions import Apply, Expression
from interp.program.tables import integers, progression
from interp.program.view import View

_GATHERED_PER_TASK = 1 << 15


def has_plain_indices(node: Node) -> bool:
    return node.operands[1].tensor.dtype in (INT32, INT64)


@rule("Gather", accepts=has_plain_indices)
def _gather(build: Builder, node: Node) -> View:
    x, indices = map(build.view, node.operands)
    axis = node.op_as(Gather).axis % x.rank
    return _take(build, node, x, dense_indices(build, indices), axis, axis + 1)


@rule("GatherND", accepts=has_plain_indices)
def _gather_slices(build: Builder, node: Node) -> View:
    x, indices = map(build.view, node.operands)
    batch = node.op_as(GatherND).batch_dims
    end = batch + build.typical(indices.shape[-1])
    return _take(build, node, x, tuple_offsets(build, x, indices, batch), 0, end)


def tuple_offsets(build: Builder, x: View, indices: View, batch: int = 0) -> View:
    """The number of the slice that each tuple along the last axis of `indices` names."""
    *shape, length = indices.shape
    assert isinstance(length, int)
    named = {batch + i: reshaped(build, indices.narrowed(-1, i, 1), shape) for i in range(length)}
    return _offsets(build, x.shape[: batch + length], named)


@rule("GatherElements", accepts=has_plain_indices)
def _gather_elements(build: Builder, node: Node) -> View:
    x, indices = map(build.view, node.operands)
    named = {node.op_as(GatherElements).axis % x.rank: indices}
    return _take(build, node, x, _offsets(build, x.shape, named), 0, x.rank)


def _take(build: Builder, node: Node, x: View, indices: View, first: int, end: int) -> View:
    """The indices count through the axes from `first` up to `end`."""
    result = build.empty(x.dtype, node.outputs[0].tensor.shape)
    outer, size, inner = map(product, (x.shape[:first], x.shape[first:end], x.shape[end:]))
    _launch(build, result, dense(build, x), indices, outer, size, inner * x.dtype.itemsize)
    return result


def _launch(
    build: Builder, result: View, x: View, indices: View, outer: Dim, size: Dim, slice_bytes: Dim
) -> None:
    slices, per_task = outer * indices.size, ceil_div(_GATHERED_PER_TASK, slice_bytes + 16)
    arguments = Gathering(result, x, indices, size, indices.size, slice_bytes, slices, per_task)
    writes, errors = [] if slice_bytes == 0 else [result], (Call.of(index_error, size),)
    build.launch(gather, arguments, ceil_div(slices, per_task), writes=writes, errors=errors)


def _offsets(build: Builder, sizes: Shape, named: dict[int, View]) -> View:
    """Row-major positions among `sizes`. Along an axis not `named`, an element keeps its place."""
    shape = next(iter(named.values())).shape
    offset: Expression = build.constant(np.array(0, INT64))
    for axis, size in enumerate(sizes):
        limit = build.sized(INT64, (), integers, (size,))
        if axis in named:
            coordinate = _checked(build, dense_indices(build, named[axis]), size, limit)
        else:
            column = shape[axis], *[1] * (len(shape) - axis - 1)
            coordinate = build.sized(INT64, column, progression, shape[axis])
        offset = Apply("Add", INT64, (Apply("Mul", INT64, (offset, limit)), coordinate))
    return build.compute(build.empty(INT64, shape), offset)


def _checked(build: Builder, indices: View, size: Dim, limit: View) -> Expression:
    """The indices, counted from the front. Gathering slices of no bytes only checks them."""
    _launch(build, indices, indices, indices, 1, size, 0)
    is_negative = Apply("Less", BOOL, (indices, build.constant(np.array(0, INT64))))
    return Apply("Where", INT64, (is_negative, Apply("Add", INT64, (indices, limit)), indices))


@named
def index_error(size: int, status: int) -> str:
    return f"the index {index_of(status)} is outside [{-size}, {size - 1}]"
