"""Matrix products of views, by cuBLAS."""

from collections.abc import Sequence
from typing import NamedTuple

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.libraries.cublas import Matrices, Product
from interp.backends.cuda.reducing import reduce_into
from interp.backends.cuda.steps import CUBLAS
from interp.ir.dims import Dim, product
from interp.ir.dtypes import FLOAT32, DType
from interp.ir.guards import assume_at_least
from interp.program.copies import dense_copy, reshaped
from interp.program.expressions import Apply, Expression, converted
from interp.program.view import View

_BLOCKS = {4: 1 << 12, 2: 1 << 14}
"""By the size of an item, how many terms of a long sum cuBLAS gets at a time."""
_MIN_BLOCKS = 4


class _Operand(NamedTuple):
    view: View
    by_columns: bool
    pitch: Dim

    @property
    def matrices(self) -> Matrices:
        dtype = self.view.dtype
        pitch, spacing = (d // dtype.itemsize for d in (self.pitch, self.view.strides[0]))
        return Matrices(dtype, self.by_columns, pitch, spacing)


def _as_it_is(view: View) -> _Operand | None:
    """cuBLAS takes lines of adjacent elements that follow each other and do not overlap."""
    for by_columns, lines in ((False, view), (True, view.moved(1, 2))):
        count, length = lines.shape[1], lines.shape[2] * view.dtype.itemsize
        pitch = length if count == 1 else lines.strides[1]
        if lines.is_adjacent(2) and assume_at_least(pitch, length):
            return (
                _Operand(view, by_columns, pitch) if assume_at_least(view.strides[0], 0) else None
            )
    return None


def _operand(build: Builder, view: View) -> _Operand:
    operand = _as_it_is(view) or _as_it_is(dense_copy(build, view))
    assert operand
    return operand


def multiply_into(build: Builder, result: View, left: View, right: View) -> None:
    """Multiply matrices. All three are [count, rows, columns], and the result lies by rows."""
    block = _BLOCKS.get(left.dtype.itemsize)
    if block and assume_at_least(left.shape[2], _MIN_BLOCKS * block + 1):
        _multiply_in_blocks(build, result, left, right, block)
    else:
        _multiply_at_once(build, result, left, right)


def _multiply_in_blocks(build: Builder, result: View, left: View, right: View, block: int) -> None:
    """cuBLAS may add up each result in one run, whose error grows in step with its length."""
    (count, rows, depth), columns = left.shape, right.shape[2]
    blocks = depth // block
    whole, rest = blocks * block, depth - blocks * block
    a = reshaped(build, left.narrowed(2, 0, whole), (count, rows, blocks, block)).moved(2, 1)
    a = reshaped(build, a, (count * blocks, rows, block))
    b = reshaped(build, right.narrowed(1, 0, whole), (count * blocks, block, columns))
    parts = build.empty(FLOAT32, (count * blocks, rows, columns))
    _multiply_at_once(build, parts, a, b)
    sums = build.empty(FLOAT32, result.shape)
    parts = reshaped(build, parts, (count, blocks, rows, columns))
    reduce_into(build, "Sum", sums, parts.moved(1, -1), 1)
    total: Expression = sums
    if assume_at_least(rest, 1):
        tail = build.empty(FLOAT32, result.shape)
        _multiply_at_once(
            build, tail, left.narrowed(2, whole, rest), right.narrowed(1, whole, rest)
        )
        total = Apply("Add", FLOAT32, (sums, tail))
    build.compute(result, converted(total, result.dtype))


def _multiply_at_once(build: Builder, result: View, left: View, right: View) -> None:
    operands = [_as_it_is(result), _operand(build, left), _operand(build, right)]
    assert operands[0] and not operands[0].by_columns
    y, a, b = filter(None, operands)
    (count, rows, depth), matrices = left.shape, (y.matrices, a.matrices, b.matrices)
    problem = Product(count, rows, depth, right.shape[2], *matrices, build.target.tf32)
    build.add_step(CUBLAS, CUBLAS, (problem, y.view, a.view, b.view), writes=[y.view])


def multiplied(build: Builder, a: View, b: View, shape: Sequence[Dim], dtype: DType) -> View:
    """As MatMul does, with a result of this shape. Narrow floats may give float32."""
    a = a.broadcast((1, *a.shape)) if a.rank == 1 else a
    b = reshaped(build, b, (*b.shape, 1)) if b.rank == 1 else b
    outer, (depth, columns) = shape[: max(a.rank, b.rank) - 2], b.shape[-2:]
    a, b = (view.broadcast((*outer, *view.shape[-2:])) for view in (a, b))
    count, rows = product(outer), a.shape[-2]
    if all(dim == 1 or stride == 0 for dim, stride in zip(outer, b.strides, strict=False)):
        # All of the batch meets the same matrix, so it is one tall one.
        count, rows = 1, count * rows
        for axis in range(len(outer)):
            b = b.narrowed(axis, 0, 1)
    result = build.empty(dtype, (count, rows, columns))
    a, b = reshaped(build, a, (count, rows, depth)), reshaped(build, b, (count, depth, columns))
    multiply_into(build, result, a, b)
    return reshaped(build, result, shape)
