"""ReduceSum, ReduceMean, ReduceMax, ReduceMin, and the MinMax of dynamic quantisation.

An input is viewed as [*kept, reduced]. Vectors run along the reduced axis if it is contiguous, and
else across it. Sums are in float64, as in the definitions, so the mean of equal numbers is exact.
"""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Literal, TypeAlias

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.emit import Code, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, maximum, minimum, where
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel, Row
from interp.backends.cpu.elementwise.tiling import (
    MAX_WHOLE_COLUMNS,
    as_matrices,
    launch_blockwise,
    layouts_of,
)
from interp.backends.cpu.reduce.rows import SUM, UNROLL, RowMicrokernel, as_rows, row_reduce
from interp.backends.cpu.target import STREAMS
from interp.ir.dims import at_least, ceil_div, product
from interp.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, is_float
from interp.ir.graph import Node
from interp.ops.reduction.reduce import Reduction
from interp.program.copies import dense, reshaped
from interp.program.rules import is_float32
from interp.program.tables import integers
from interp.program.view import View, merged

Kind: TypeAlias = Literal["sum", "max", "min"]
_KINDS: dict[str, Kind] = {
    "ReduceSum": "sum",
    "ReduceMean": "sum",
    "ReduceMax": "max",
    "ReduceMin": "min",
}
_REDUCERS = {"sum": SUM, "max": (maximum, -math.inf), "min": (minimum, math.inf)}
_ACCUMULATORS = {"sum": FLOAT64, "max": FLOAT32, "min": FLOAT32}
_CHUNK_ALONG, _CHUNK_ACROSS = 1 << 14, 1 << 7
"""The lengths into which a long reduced axis is split, whatever the number of threads."""
_ENOUGH_ROWS, _ENOUGH_COLUMNS = 128, 1 << 17
_SHORT_ROW = 4
_STREAM_BYTES = 4 * MAX_WHOLE_COLUMNS
"""The stride from which each row is a stream of its own, and neighbours are best read together."""


def _is_supported(node: Node) -> bool:
    x, *axes = node.operands
    dtypes = (FLOAT32,) if node.op.name == "ReduceMean" else (FLOAT32, INT32, INT64)
    return x.tensor.dtype in dtypes and all(value.constant is not None for value in axes)


@rule(*_KINDS, accepts=_is_supported)
def _reduction(build: Builder, node: Node) -> View:
    x, given = build.view(node.operands[0]), node.padded_inputs(2)[1]
    axes = node.op_as(Reduction).axes(x.rank, given.tensor if given else None)
    order, kind = build.order(x), _KINDS[node.op.name]
    kept, reduced = ([axis for axis in order if (axis in axes) == side] for side in (False, True))
    result = build.empty(x.dtype, [1 if i in axes else d for i, d in enumerate(x.shape)], order)
    x, y = (as_rows(build, view, kept, reduced) for view in (x, result))
    y, x = merged([y.broadcast(x.shape), x], keep=1)
    is_mean = node.op.name == "ReduceMean"
    divisor = [build.sized(FLOAT64, (), integers, (x.shape[-1],))] if is_mean else []
    _launch(build, kind, y.narrowed(-1, 0, 1), _partial_results(build, kind, x), *divisor)
    return reshaped(build, result, node.outputs[0].tensor.shape)


def _vectors_run_along(x: View) -> bool:
    is_long = not at_least(_SHORT_ROW, x.shape[-1])
    return (x.is_adjacent(-1) and is_long) or all(dim == 1 for dim in x.shape[:-1])


def _partial_results(build: Builder, kind: Kind, x: View) -> View:
    """Reduce a long last axis in chunks, so that few outputs make many tasks that fit the cache."""
    *kept, count = x.shape
    if is_along := _vectors_run_along(x):
        chunk, has_many_outputs = _CHUNK_ALONG, not at_least(_ENOUGH_ROWS, product(kept))
    else:
        chunk, has_many_outputs = _CHUNK_ACROSS, at_least(product(kept), _ENOUGH_COLUMNS)
    if not is_float(x.dtype) or at_least(2 * chunk, count) or has_many_outputs:
        return x
    whole, last = (count - 1) // chunk, len(kept)
    order = None if is_along else [*range(last - 1), last, last - 1]
    partials = build.empty(_ACCUMULATORS[kind], (*kept, whole + 1), order)
    *strides, step = x.strides
    # Interleaved chunks of dense rows join up into long rows.
    interleave = not is_along and step == strides[-1] * kept[-1]
    steps, place = ((step, step * whole), last - 1) if interleave else ((step * chunk, step), 0)
    chunks = x.restrided((*kept, whole, chunk), (*strides, *steps))
    targets = partials.restrided((*kept, whole, 1), (*partials.strides, 0))
    _launch(build, kind, targets.moved(last, place), chunks.moved(last, place))
    rest = x.narrowed(last, whole * chunk, count - whole * chunk)
    _launch(build, kind, partials.narrowed(last, whole, 1), rest)
    return _partial_results(build, kind, partials) if isinstance(count, int) else partials


def _launch(build: Builder, kind: Kind, result: View, x: View, *divisor: View) -> None:
    views = merged([view.broadcast(x.shape) for view in (result, x, *divisor)], keep=1)
    if not is_float(x.dtype) or _vectors_run_along(x):
        views = as_matrices(views, keep=1)
        make, band = (ReduceAlong, STREAMS) if is_float(x.dtype) else (ReduceIntegers, 1)
        launch_blockwise(build, make(layouts_of(views), kind), views, whole_rows=True, band=band)
    else:
        views = [view.moved(-2, -1) for view in views]
        launch_blockwise(build, ReduceAcross(layouts_of(views), kind), views, whole_columns=True)


class ReduceAlong(BlockMicrokernel):
    """A reduction of each row, `STREAMS` rows at a time. A third operand divides the result."""

    kind: Kind

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        def read(span: Span) -> list[Num]:
            return [x[span] for _, x, *_ in band]

        reducer, part = _REDUCERS[self.kind], (rows + (STREAMS - 1)) / STREAMS
        for top in code.range(0, part):
            band = [block.row((top + part * i).at_most(rows - 1)) for i in range(STREAMS)]
            totals = row_reduce(code, columns, read, reducer, _ACCUMULATORS[self.kind], STREAMS)
            for (y, _, *divisor), total in zip(band, totals, strict=True):
                y.fill((total / divisor[0].first() if divisor else total).astype(y.layout.dtype))


class ReduceAcross(BlockMicrokernel):
    """A reduction of each column, which reads along the rows. A third operand divides it."""

    kind: Kind

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        combine, identity = _REDUCERS[self.kind]
        dtype, width = _ACCUMULATORS[self.kind], MAX_WHOLE_COLUMNS
        memory, (y, _, *divisor) = code.stack(width * dtype.itemsize), block.row(0)
        are_apart = abs(block.row_strides[1]) >= _STREAM_BYTES
        unmasked = partial(replace, count=None)
        for left in code.range(0, columns, width):
            right, totals = columns.at_most(left + width), memory - left * dtype.itemsize
            spans = partial(code.spans, right, UNROLL * code.lanes, left)
            for span in spans():
                unmasked(span).store(code.number(identity, dtype), totals)
            done = code.number(0)
            for streams in (2 * STREAMS, STREAMS, 1):
                part = (rows - done) / streams
                step, gap = where(are_apart, streams, part.like(1)), where(are_apart, 1, part)
                for turn in code.range(0, part):
                    band = [block.row(done + turn * step + gap * i)[1] for i in range(streams)]
                    for span in spans():
                        new = reduce(combine, (row[span].astype(dtype) for row in band))
                        total = combine(unmasked(span).load(totals, dtype), new)
                        unmasked(span).store(total, totals)
                done += part * streams
            for span in spans():
                total = unmasked(span).load(totals, dtype)
                y[span] = (total / divisor[0].first() if divisor else total).astype(y.layout.dtype)


class ReduceIntegers(RowMicrokernel):
    """A reduction of each row of integers, such as masks and lengths. A sum wraps around."""

    kind: Kind

    def emit_row(self, code: Code, count: Num, y: Row, x: Row) -> None:
        (combine, _), limits = _REDUCERS[self.kind], np.iinfo(x.layout.dtype)
        reducer = combine, {"sum": 0, "max": limits.min, "min": limits.max}[self.kind]
        y.fill(row_reduce(code, count, lambda span: [x[span]], reducer, x.layout.dtype)[0])


@rule("interp::MinMax", accepts=is_float32, several_outputs=True)
def _min_max(build: Builder, node: Node) -> list[View]:
    x = build.view(node.operands[0])
    x = dense(build, x.transposed(build.order(x)))
    count = ceil_div(x.size, _CHUNK_ALONG)
    step = x.size // count
    # Chunks of one length cover any size, since it does no harm that they overlap.
    pairs = _row_ranges(build, x.restrided((count, x.size - (count - 1) * step), (4 * step, 4)))
    if count != 1:
        pairs = _row_ranges(build, reshaped(build, pairs, (1, 2 * count)))
    return [reshaped(build, pairs.narrowed(1, side, 1), ()) for side in (0, 1)]


def _row_ranges(build: Builder, x: View) -> View:
    pairs = build.empty(FLOAT32, (x.shape[0], 2))
    views = [*(pairs.narrowed(1, side, 1).broadcast(x.shape) for side in (0, 1)), x]
    launch_blockwise(build, MinMax(layouts_of(views)), views, whole_rows=True, writes=views[:2])
    return pairs


class MinMax(RowMicrokernel):
    """The minimum and the maximum of 0 and a row. Only the maximum's loop has to check for NaN."""

    def emit_row(self, code: Code, count: Num, least: Row, greatest: Row, x: Row) -> None:
        lanes = 4 * code.lanes
        lows, highs = (Variable(code.number(0, FLOAT32, lanes)) for _ in range(2))
        for span in code.spans(count, lanes):
            value = span.masked(x[span], 0)
            lows.value, highs.value = lows.value.at_most(value), maximum(highs.value, value)
        low, high = across_lanes(lows.value, Num.at_most), across_lanes(highs.value, maximum)
        least.fill(where(high.equals(high), low, high))
        greatest.fill(high)
