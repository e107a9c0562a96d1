"""Reductions of a row within a microkernel, and the launch of microkernels that work row by row."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Code, Microkernel, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel
from interp.backends.cpu.elementwise.tiling import as_matrices, launch_blockwise, layouts_of
from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32, FLOAT64
from interp.program.copies import reshaped
from interp.program.steps import overwritable
from interp.program.view import View

Combine: TypeAlias = Callable[[Num, Num], Num]
_Terms: TypeAlias = Callable[[Span], list[Num]]
"""A function that gives a span's terms for each of `n` reductions, which share one loop."""
UNROLL = 2
"""The vectors that one iteration reduces: two, to hide the latency of the add."""
_SUM_CHUNK = 1024
"""The most terms that are summed in float32. The sums of such chunks are added in float64."""


def row_extrema(
    code: Code, count: Num, terms: _Terms, combine: Combine, identity: float, n: int = 1
) -> list[Num]:
    """Return `n` maxima or minima, each of `count` float32 terms."""
    extrema = [Variable(code.number(identity, FLOAT32, UNROLL * code.lanes)) for _ in range(n)]
    for span in code.spans(count, UNROLL * code.lanes):
        for extremum, term in zip(extrema, terms(span), strict=True):
            extremum.value = combine(extremum.value, span.masked(term, identity))
    return [across_lanes(extremum.value, combine) for extremum in extrema]


def row_max(code: Code, count: Num, term: Callable[[Span], Num]) -> Num:
    """Return the maximum of `count` terms, ignoring NaN."""
    return row_extrema(code, count, lambda span: [term(span)], Num.at_least, -math.inf)[0]


def row_sums(code: Code, count: Num, terms: _Terms, n: int = 1) -> list[Num]:
    """Return `n` float32 sums, each of `count` terms."""
    totals, lanes = [Variable(code.number(0, FLOAT64)) for _ in range(n)], UNROLL * code.lanes
    for start in code.range(0, count, _SUM_CHUNK):
        parts = [Variable(code.number(0, FLOAT32, lanes)) for _ in totals]
        for span in code.spans(count.at_most(start + _SUM_CHUNK), lanes, start):
            for part, term in zip(parts, terms(span), strict=True):
                part.value += span.masked(term, 0)
        for total, part in zip(totals, parts, strict=True):
            total.value += across_lanes(part.value, operator.add).astype(FLOAT64)
    return [total.value.astype(FLOAT32) for total in totals]


def row_sums_float64(code: Code, count: Num, terms: _Terms, n: int = 1) -> list[Num]:
    totals = [Variable(code.number(0, FLOAT64, code.lanes)) for _ in range(n)]
    for span in code.spans(count):
        for total, term in zip(totals, terms(span), strict=True):
            total.value += span.masked(term, 0).astype(FLOAT64)
    return [across_lanes(total.value, operator.add) for total in totals]


@dataclass(frozen=True)
class RowMicrokernel(BlockMicrokernel):
    """A microkernel that computes each row of a block by itself."""

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        for index in code.range(0, rows):
            self.emit_row(code, columns, *block.row(index))

    def emit_row(self, code: Code, count: Num, *rows: Any, **keywords: Any) -> None:
        """Emit the code for a row of `count` elements, given a `Row` of each operand."""
        raise NotImplementedError


def as_rows(build: Builder, x: View, kept: Sequence[int], reduced: Sequence[int]) -> View:
    """Return `x` with the `kept` axes first, and the `reduced` ones flattened into a last."""
    shape = [*(x.shape[axis] for axis in kept), product(x.shape[axis] for axis in reduced)]
    return reshaped(build, x.transposed([*kept, *reduced]), shape)


def map_rows(
    build: Builder, make: Callable[..., Microkernel], axes: Sequence[int], x: View, *others: View
) -> View:
    """Launch `make(layouts)` on the rows that `axes` span, for a result of the shape of `x`."""
    kept = [axis for axis in build.order(x) if axis not in axes]
    result = build.empty(FLOAT32, x.shape, [*kept, *axes])
    rows = [as_rows(build, view.broadcast(x.shape), kept, axes) for view in (result, x, *others)]
    views = as_matrices(rows, keep=1)
    microkernel, in_place = make(layouts_of(views)), overwritable(views[0], views[1:])
    launch_blockwise(build, microkernel, views, cost=4, whole_rows=True, in_place=in_place)
    return result
