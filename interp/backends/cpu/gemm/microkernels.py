"""GEMM microkernels, which multiply up to MR rows of A by a block of B's panels.

`table` is the indirection buffer: the addresses of A's rows, `MAX_MR` for each tap. `b` is
packed as [panel, tap, K, NR]. `c` has `pitch` bytes from row to row, and is overwritten unless
`accumulate` is positive.
"""

import operator
from dataclasses import field

from interp.backends.cpu.codegen.emit import Code, Index, Microkernel, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.target import BYTES_PER_PREFETCH, MAX_MR, STREAMS
from interp.ir.dtypes import FLOAT32

GEMV_ROWS = 3
_UNROLL = 4


class GemmMicrokernel(Microkernel):
    """The MR × NR microkernel, where NR is `vectors` vectors. It rounds `n` up to whole panels.

    Its registers always start from 0, so that a block's small terms are not rounded to a large
    total. It prefetches the next block of B, `ahead` bytes on, in steps of `ahead_step`.
    A subclass changes the element type by overriding `multiply_add` and `add`.
    """

    vectors: int
    mr: int = field(default=MAX_MR, kw_only=True)

    def emit(
        self, code: Code, table: Num, taps: Num, k: Num, m: Num, n: Num, b: Num, panel_stride: Num,
        c: Num, pitch: Num, accumulate: Num, ahead: Num, ahead_step: Num,
    ) -> None:  # fmt: skip
        nr = self.vectors * code.lanes
        for rows in range(self.mr, 0, -1):
            with code.when(m.equals(rows)):
                for column in code.range(0, n, nr):
                    panel = b + column / nr * panel_stride
                    c_rows = [c + column * 4 + pitch * row for row in range(rows)]
                    tile = _RegisterTile(code, self, rows, panel, panel + ahead, ahead_step)
                    for tap in code.range(0, taps):
                        a_rows = [code.word(table, tap * MAX_MR + r) for r in range(rows)]
                        tile.multiply(a_rows, k)
                    with code.when(accumulate > 0):
                        tile.add(c_rows)
                    tile.store(c_rows)

    def multiply_add(self, code: Code, a: Num, b: Num, acc: Num) -> Num:
        return a.fma(b, acc)

    def add(self, acc: Num, earlier: Num) -> Num:
        return acc + earlier


class _RegisterTile:
    """The accumulators of one tile, and its position in a panel of B."""

    def __init__(
        self, code: Code, owner: GemmMicrokernel, rows: int, panel: Num, ahead: Num, step: Num
    ) -> None:
        self._code, self._owner, self._step = code, owner, step
        self._row_bytes = 4 * code.lanes * owner.vectors
        self._offsets = range(0, self._row_bytes, 4 * code.lanes)
        self._b, self._ahead = Variable(panel), Variable(ahead)
        zero = code.number(0, FLOAT32, code.lanes)
        self._accs = [[Variable(zero) for _ in self._offsets] for _ in range(rows)]

    def add(self, c_rows: list[Num]) -> None:
        for row, accs in zip(c_rows, self._accs, strict=True):
            for offset, acc in zip(self._offsets, accs, strict=True):
                earlier = self._code.load(row, FLOAT32, offset, self._code.lanes)
                acc.value = self._owner.add(acc.value, earlier)

    def store(self, c_rows: list[Num]) -> None:
        for row, accs in zip(c_rows, self._accs, strict=True):
            for offset, acc in zip(self._offsets, accs, strict=True):
                self._code.store(acc.value, row, offset)

    def multiply(self, a_rows: list[Num], k: Num) -> None:
        """Accumulate `k` elements of each row of A times the next `k` rows of the panel."""
        code, unrolled = self._code, (k & -_UNROLL) * 4
        for offset in code.range(0, unrolled, 4 * _UNROLL):
            for _ in range(max(_UNROLL * self._row_bytes // BYTES_PER_PREFETCH, 1)):
                code.prefetch(self._ahead.value)
                self._ahead.value += self._step
            for i in range(_UNROLL):
                self._rank1_update(a_rows, offset + 4 * i, i * self._row_bytes)
            self._b.value += _UNROLL * self._row_bytes
        for offset in code.range(unrolled, k * 4, 4):
            self._rank1_update(a_rows, offset, 0)
            self._b.value += self._row_bytes

    def _rank1_update(self, a_rows: list[Num], a_offset: Index, b_offset: int) -> None:
        code = self._code
        b_row = [code.load(self._b.value, FLOAT32, b_offset + i, code.lanes) for i in self._offsets]
        for row, accs in zip(a_rows, self._accs, strict=True):
            a = code.load(row, FLOAT32, a_offset).splat(code.lanes)
            for b, acc in zip(b_row, accs, strict=True):
                acc.value = self._owner.multiply_add(code, a, b, acc.value)


class GemvMicrokernel(Microkernel):
    """The microkernel for one tap and up to `GEMV_ROWS` rows, which is bound by reading B.

    It reads several parts of a panel at once: the processor's own prefetching then keeps memory
    busier than prefetch instructions can.
    """

    nr: int

    def emit(
        self, code: Code, table: Num, taps: Num, k: Num, m: Num, n: Num, b: Num, panel_stride: Num,
        c: Num, pitch: Num, accumulate: Num,
    ) -> None:  # fmt: skip
        for rows in range(1, GEMV_ROWS + 1):
            with code.when(m.equals(rows)):
                a_rows = [code.word(table, row) for row in range(rows)]
                for column in code.range(0, n, self.nr):
                    c_rows = [c + column * 4 + pitch * row for row in range(rows)]
                    accs = [Variable(code.number(0, FLOAT32, self.nr)) for _ in c_rows]
                    self._multiply(code, a_rows, b + column / self.nr * panel_stride, k, accs)
                    with code.when(accumulate > 0):
                        for acc, row in zip(accs, c_rows, strict=True):
                            acc.value += code.load(row, FLOAT32, 0, self.nr)
                    for acc, row in zip(accs, c_rows, strict=True):
                        code.store(acc.value, row)

    def _multiply(
        self, code: Code, a_rows: list[Num], panel: Num, k: Num, accs: list[Variable]
    ) -> None:
        part = k / STREAMS
        for start, stop, streams in ((0, part, STREAMS), (part * STREAMS, k, 1)):
            for first in code.range(start, stop):
                for i in (first + part * stream for stream in range(streams)):
                    b = code.load(panel, FLOAT32, i * (4 * self.nr), self.nr)
                    for row, acc in zip(a_rows, accs, strict=True):
                        acc.value = b.fma(code.load(row, FLOAT32, i * 4), acc.value)


class NarrowMicrokernel(Microkernel):
    """The microkernel for an N below a vector's lanes. NR is 1, and its vectors lie along K."""

    def emit(
        self, code: Code, table: Num, taps: Num, k: Num, m: Num, n: Num, b: Num, panel_stride: Num,
        c: Num, pitch: Num, accumulate: Num,
    ) -> None:  # fmt: skip
        clamped_rows = [(m - 1).at_most(row) for row in range(MAX_MR)]
        for column in code.range(0, n):
            accs = [Variable(code.number(0, FLOAT32, code.lanes)) for _ in clamped_rows]
            for tap in code.range(0, taps):
                a_rows = [code.word(table, tap * MAX_MR + row) for row in clamped_rows]
                for span in code.spans(k):
                    weights = span.load(b + column * panel_stride + tap * k * 4, FLOAT32)
                    for a_row, acc in zip(a_rows, accs, strict=True):
                        acc.value = span.load(a_row, FLOAT32).fma(weights, acc.value)
            for row, acc in enumerate(accs):
                with code.when(m > row):
                    place = c + pitch * row + column * 4
                    earlier = where(accumulate > 0, code.load(place, FLOAT32), 0)
                    code.store(earlier + across_lanes(acc.value, operator.add), place)
