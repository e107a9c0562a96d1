"""Reductions of a row, and microkernels that work row by row."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Code, Index, Microkernel, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel
from interp.backends.cpu.elementwise.tiling import as_matrices, launch_blockwise, layouts_of
from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32, FLOAT64, DType
from interp.program.copies import reshaped
from interp.program.steps import overwritable
from interp.program.view import View

Reducer: TypeAlias = tuple[Callable[[Num, Num], Num], float]
"""A binary operation and its identity."""
SUM: Reducer = operator.add, 0
_Terms: TypeAlias = Callable[[Span], list[Num]]
"""A function that gives a span's terms for each of `n` reductions, which share one loop."""
UNROLL = 2
"""The float32 vectors that one iteration reduces: two, to hide the latency of the add."""
_SUM_CHUNK = 1024
"""The most terms that are summed in float32. The sums of such chunks are added in float64."""


def row_reduce(
    code: Code, count: Num, terms: _Terms, op: Reducer, dtype: DType, n: int = 1, start: Index = 0
) -> list[Num]:
    """Return `n` reductions in `dtype`, each of the terms from `start` up to `count`."""
    (combine, identity), lanes = op, code.lanes * (UNROLL if dtype == FLOAT32 else 1)
    totals = [Variable(code.number(identity, dtype, lanes)) for _ in range(n)]
    for span in code.spans(count, lanes, start):
        for total, term in zip(totals, terms(span), strict=True):
            total.value = combine(total.value, span.masked(term, identity).astype(dtype))
    return [across_lanes(total.value, combine) for total in totals]


def row_max(code: Code, count: Num, term: Callable[[Span], Num]) -> Num:
    """Return the maximum of `count` terms, ignoring NaN."""
    return row_reduce(code, count, lambda span: [term(span)], (Num.at_least, -math.inf), FLOAT32)[0]


def row_sums(code: Code, count: Num, terms: _Terms, dtype: DType, n: int = 1) -> list[Num]:
    if dtype == FLOAT64:
        return row_reduce(code, count, terms, SUM, dtype, n)
    totals = [Variable(code.number(0, FLOAT64)) for _ in range(n)]
    for start in code.range(0, count, _SUM_CHUNK):
        parts = row_reduce(code, count.at_most(start + _SUM_CHUNK), terms, SUM, dtype, n, start)
        for total, part in zip(totals, parts, strict=True):
            total.value += part.astype(FLOAT64)
    return [total.value.astype(dtype) for total in totals]


class RowMicrokernel(BlockMicrokernel):
    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        for index in code.range(0, rows):
            self.emit_row(code, columns, *block.row(index))

    def emit_row(self, code: Code, count: Num, *rows: Any, **keywords: Any) -> None:
        """Emit a row of `count` elements, given a `Row` of each operand."""
        raise NotImplementedError


def as_rows(build: Builder, x: View, kept: Sequence[int], reduced: Sequence[int]) -> View:
    """Return `x` with the `kept` axes first, and the `reduced` ones flattened into a last."""
    shape = [*(x.shape[axis] for axis in kept), product(x.shape[axis] for axis in reduced)]
    return reshaped(build, x.transposed([*kept, *reduced]), shape)


def map_rows(
    build: Builder, make: Callable[..., Microkernel], axes: Sequence[int], x: View, *others: View
) -> View:
    """Launch the microkernel `make(layouts)` on the rows that `axes` span.

    The result has the shape of `x`, and may take its memory.
    """
    kept = [axis for axis in build.order(x) if axis not in axes]
    result = build.empty(FLOAT32, x.shape, [*kept, *axes])
    rows = [as_rows(build, view.broadcast(x.shape), kept, axes) for view in (result, x, *others)]
    views = as_matrices(rows, keep=1)
    microkernel, in_place = make(layouts_of(views)), overwritable(views[0], views[1:])
    launch_blockwise(build, microkernel, views, cost=4, whole_rows=True, in_place=in_place)
    return result
