"""Attention for one query at a time, as in decoding. Vectors run along the keys and values."""

import math
import operator
from dataclasses import dataclass
from functools import reduce

from interp.backends.cpu.attention import softmax
from interp.backends.cpu.attention.operands import Operands, round_size
from interp.backends.cpu.attention.softmax import OVERFLOW_SCALE, is_finite, weight
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Code, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel
from interp.backends.cpu.elementwise.kernel import Blockwise, blockwise, ceil_div
from interp.backends.cpu.elementwise.tiling import layouts_of
from interp.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, DType
from interp.program.calls import derive, named
from interp.program.view import View

_MAX_HEAD_SIZE = 256
_MIN_TASK_WORK = 1 << 14  # Multiplications.
_SLOWDOWN = 8
"""The time of a multiplication here, relative to one in a panel of queries."""
_BLOCK_KEYS = 128
"""The keys that are summed in float32. The sums of such blocks are added in float64."""


def max_queries(build: Builder, o: Operands) -> int:
    """Return the most queries that a run takes singly: none unless rows are short and dense."""
    for x in (o.q, o.k, o.v):
        if not (
            isinstance(size := x.shape[-1], int) and size <= _MAX_HEAD_SIZE and x.is_adjacent(-1)
        ):
            return 0
    return build.lanes // 4


def launch(build: Builder, o: Operands, y: View, limit: int) -> None:
    """Add the step, which has no tasks in runs with more than `limit` queries."""
    grid = o.grid(y, o.mask, o.visible, o.sinks, o.scalars)
    key_size, value_size = o.k.shape[-1], o.v.shape[-1]
    assert isinstance(key_size, int)
    assert isinstance(value_size, int)
    sizes = grid.matrices, grid.rows, grid.columns * (key_size + value_size)
    tasks, matrices, per_round = derive(_tiling, 3, *sizes, limit, build.target.threads)
    microkernel = SingleQuery(layouts_of(grid.origins), key_size, value_size, o.options)
    arguments, reads = Blockwise(grid, microkernel, matrices, grid.rows, grid.columns), o[:3]
    build.launch(
        blockwise, arguments, tasks, name=microkernel.name, round=per_round, reads=reads, writes=[y]
    )


@named
def _tiling(matrices: int, queries: int, work: int, limit: int, threads: int) -> tuple[int, ...]:
    """Return the tasks, the matrices of each and the tasks of a round. `work` is one query's."""
    each = ceil_div(_MIN_TASK_WORK, queries * work)
    per_round = round_size(_SLOWDOWN * each * queries * work, threads)
    return ceil_div(matrices, each) * (queries <= limit), each, per_round


@dataclass(frozen=True)
class SingleQuery(BlockMicrokernel):
    """The operands are the grid's up to SINKS, and then the scalars."""

    opt_level = 1
    key_size: int
    value_size: int
    options: softmax.ScoreOptions

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        """Attend with each query, and again with scaled values if a result is not finite."""
        parts = _parts(code, self.value_size)
        for row in code.range(0, rows):
            y = block.origins[0] + row * block.row_strides[0]
            needs_repair = Variable(code.number(True, BOOL))
            for attempt in code.range(0, 2):
                with code.when(needs_repair.value):
                    scale = where(attempt > 0, OVERFLOW_SCALE, code.number(1, FLOAT32))
                    row_sum, *accs = self._accumulate(code, block, row, columns, scale)
                    factor = self.options.reciprocal(across_lanes(row_sum, operator.add))
                    factor *= where(attempt > 0, 1 / OVERFLOW_SCALE, scale)
                    results = [each * factor for each in accs]
                    for part, result in zip(parts, results, strict=True):
                        old = part.load(y, FLOAT32)
                        stays = (is_finite(old) | ~result.equals(result)) & (attempt > 0)
                        part.store(where(stays, old, result), y)
                    are_finite = reduce(operator.and_, map(is_finite, results)).astype(INT32)
                    needs_repair.value = across_lanes(are_finite, operator.and_).equals(0)

    def _accumulate(
        self, code: Code, block: Block, row: Num, columns: Num, scale: Num
    ) -> list[Num]:
        """Return the running sum's lanes, and the accumulators of the values times `scale`."""
        options, (key_stride, value_stride) = self.options, block.column_strides[2:4]
        key_parts, value_parts = _parts(code, self.key_size), _parts(code, self.value_size)
        q, k, v = (block.origins[i] + row * block.row_strides[i] for i in range(1, 4))
        starts, ends, mask, visible, sinks, _ = block.row(row)[4:]
        score_mod = softmax.ScoreMod(code, options, block.origins[-1])
        query = [part.load(q, FLOAT32) for part in key_parts]
        first, last = softmax.key_range(starts, ends, columns)
        row_max = Variable(code.number(softmax.INITIAL_MAX, FLOAT32))
        row_sum, *accs = _zeros(code, FLOAT32, 1 + len(value_parts))
        if options.has_sinks:
            row_max.value = row_max.value.at_least(sinks.first())
            share = where(first < last, weight(sinks.first(), row_max.value), 0)
            row_sum.value = share / code.lanes
        is_long, running = last - first > _BLOCK_KEYS, _zeros(code, FLOAT64, 1 + len(accs))
        for start in code.range(first, last, _BLOCK_KEYS):
            block_max = row_max.value
            for span in code.spans(last.at_most(start + _BLOCK_KEYS), start=start):
                qk = _qk(span, query, key_parts, k, key_stride)
                scores = span.masked(score_mod(qk, mask[span], visible[span]), -math.inf)
                old_max = row_max.value
                highest = across_lanes(old_max.at_least(scores), Num.at_least)
                new_max = softmax.next_max(old_max, highest)
                with code.when(new_max > old_max):
                    row_max.value, rescale = new_max, options.rescale(old_max, new_max)
                    for each in (row_sum, *accs):
                        each.value *= rescale
                weights = weight(scores, row_max.value)
                row_sum.value += weights
                _pv(span, options.without_nan(weights) * scale, value_parts, v, value_stride, accs)
            with code.when(is_long):
                rescale = options.rescale(block_max, row_max.value).astype(FLOAT64)
                for whole, part in zip(running, (row_sum, *accs), strict=True):
                    whole.value = whole.value.fma(rescale, part.value.astype(FLOAT64))
                    part.value = where(start + _BLOCK_KEYS < last, 0, whole.value.astype(FLOAT32))
        return [each.value for each in (row_sum, *accs)]


def _zeros(code: Code, dtype: DType, count: int) -> list[Variable]:
    return [Variable(code.number(0, dtype, code.lanes)) for _ in range(count)]


def _parts(code: Code, size: int) -> list[Span]:
    """Split a row of `size` elements into vectors."""
    return [
        Span(code, code.number(start), code.lanes, code.number(left) if left < code.lanes else None)
        for start, left in ((start, size - start) for start in range(0, size, code.lanes))
    ]


def _qk(span: Span, query: list[Num], parts: list[Span], keys: Num, stride: Num) -> Num:
    """Return the query's dot product with each key of the span. Unused lanes repeat the last."""
    code = span.code
    dots = Variable(code.number(0, FLOAT32, span.lanes))
    for lane in code.range(0, span.lanes):
        index = span.start + (lane if span.count is None else lane.at_most(span.count - 1))
        key = [part.load(keys + index * stride, FLOAT32) for part in parts]
        halves = [_dot(query[side::2], key[side::2]) for side in range(min(len(parts), 2))]
        qk = across_lanes(reduce(operator.add, halves), operator.add)
        dots.value = _shifted(dots.value, qk)
    return dots.value


def _dot(left: list[Num], right: list[Num]) -> Num:
    total = left[0] * right[0]
    for a, b in zip(left[1:], right[1:], strict=True):
        total = a.fma(b, total)
    return total


def _pv(
    span: Span, weights: Num, parts: list[Span], values: Num, stride: Num, accs: list[Variable]
) -> None:
    waiting = Variable(weights)
    for lane in span.code.range(0, span.lanes if span.count is None else span.count):
        share, place = waiting.value.lane(0), values + (span.start + lane) * stride
        for part, acc in zip(parts, accs, strict=True):
            acc.value = part.load(place, FLOAT32).fma(share, acc.value)
        waiting.value = _shifted(waiting.value, share)


def _shifted(vector: Num, last: Num) -> Num:
    """Return `vector` without its first lane, and with `last` appended."""
    return vector.shuffle(last.splat(vector.lanes), [*range(1, vector.lanes + 1)])
