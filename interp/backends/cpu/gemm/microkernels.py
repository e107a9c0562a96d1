"""Register tiles: a few rows of a product, across a block of columns.

A tile reads its rows through a table of addresses, `TILE_ROWS` for each tap. That serves matrices
and images alike, with no copy of either. Weights are packed as [panel, tap, depth, panel width].
"""

import operator
from dataclasses import dataclass, field

from interp.backends.cpu.codegen.emit import Code, Index, Microkernel, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.target import BYTES_PER_PREFETCH, TILE_ROWS
from interp.ir.dtypes import FLOAT32

_UNROLL = 4


@dataclass(frozen=True)
class GemmMicrokernel(Microkernel):
    """Writes `rows` × `columns` sums, rounded up to whole panels, or with `resume` adds to them.

    It always sums from 0, so that a chunk's small terms are not rounded to a large total.
    On the way it prefetches each panel's successor, `ahead` bytes on, in steps of `ahead_step`.
    """

    vectors: int
    height: int = field(default=TILE_ROWS, kw_only=True)
    """The most rows that it is called with."""

    def emit(
        self,
        code: Code,
        table: Num,
        taps: Num,
        depth: Num,
        rows: Num,
        columns: Num,
        weights: Num,
        panel_stride: Num,
        sums: Num,
        pitch: Num,
        resume: Num,
        ahead: Num,
        ahead_step: Num,
    ) -> None:
        width = self.vectors * code.lanes
        for height in range(self.height, 0, -1):
            with code.when(rows.equals(height)):
                for column in code.range(0, columns, width):
                    panel = weights + column / width * panel_stride
                    places = [sums + column * 4 + pitch * row for row in range(height)]
                    tile = _Registers(code, self, height, panel, panel + ahead, ahead_step)
                    for tap in code.range(0, taps):
                        tile.accumulate(
                            [code.word(table, tap * TILE_ROWS + r) for r in range(height)], depth
                        )
                    with code.when(resume > 0):
                        tile.add(places)
                    tile.store(places)

    def multiply_add(self, code: Code, x: Num, weight: Num, total: Num) -> Num:
        """With `add`, it is all the arithmetic, so a subclass may give words other meanings."""
        return x.fma(weight, total)

    def add(self, total: Num, earlier: Num) -> Num:
        return total + earlier


class _Registers:
    def __init__(
        self, code: Code, tile: GemmMicrokernel, rows: int, panel: Num, ahead: Num, step: Num
    ) -> None:
        self._code, self._tile, self._step, vectors = code, tile, step, tile.vectors
        self._offsets = [4 * code.lanes * vector for vector in range(vectors)]
        self._row_bytes = 4 * code.lanes * vectors
        self._weights, self._ahead = Variable(panel), Variable(ahead)
        zero = code.number(0, FLOAT32, code.lanes)
        self._sums = [[Variable(zero) for _ in range(vectors)] for _ in range(rows)]

    def add(self, places: list[Num]) -> None:
        for place, sums in zip(places, self._sums, strict=True):
            for offset, total in zip(self._offsets, sums, strict=True):
                earlier = self._code.load(place, FLOAT32, offset, self._code.lanes)
                total.value = self._tile.add(total.value, earlier)

    def store(self, places: list[Num]) -> None:
        for place, sums in zip(places, self._sums, strict=True):
            for offset, total in zip(self._offsets, sums, strict=True):
                self._code.store(total.value, place, offset)

    def accumulate(self, rows: list[Num], depth: Num) -> None:
        code, whole = self._code, (depth & -_UNROLL) * 4
        for offset in code.range(0, whole, 4 * _UNROLL):
            for _ in range(max(_UNROLL * self._row_bytes // BYTES_PER_PREFETCH, 1)):
                code.prefetch(self._ahead.value)
                self._ahead.value += self._step
            for k in range(_UNROLL):
                self._multiply(rows, offset + 4 * k, k)
            self._weights.value += _UNROLL * self._row_bytes
        for offset in code.range(whole, depth * 4, 4):
            self._multiply(rows, offset, 0)
            self._weights.value += self._row_bytes

    def _multiply(self, rows: list[Num], offset: Index, k: int) -> None:
        code, start = self._code, k * self._row_bytes
        weights = [
            code.load(self._weights.value, FLOAT32, start + i, code.lanes) for i in self._offsets
        ]
        for row, sums in zip(rows, self._sums, strict=True):
            x = code.load(row, FLOAT32, offset).splat(code.lanes)
            for weight, total in zip(weights, sums, strict=True):
                total.value = self._tile.multiply_add(code, x, weight, total.value)


@dataclass(frozen=True)
class NarrowTile(Microkernel):
    """For fewer columns than a vector has lanes: its vectors lie along the depth.

    It is called like a `GemmMicrokernel` with panels of one column.
    """

    def emit(
        self,
        code: Code,
        table: Num,
        taps: Num,
        depth: Num,
        rows: Num,
        columns: Num,
        weights: Num,
        panel_stride: Num,
        sums: Num,
        pitch: Num,
        resume: Num,
    ) -> None:
        spare_as_last = [(rows - 1).at_most(row) for row in range(TILE_ROWS)]
        for column in code.range(0, columns):
            totals = [Variable(code.number(0, FLOAT32, code.lanes)) for _ in spare_as_last]
            for tap in code.range(0, taps):
                lines = [code.word(table, tap * TILE_ROWS + row) for row in spare_as_last]
                for span in code.spans(depth):
                    weight = span.load(weights + column * panel_stride + tap * depth * 4, FLOAT32)
                    for line, total in zip(lines, totals, strict=True):
                        total.value = span.load(line, FLOAT32).fma(weight, total.value)
            for row, total in enumerate(totals):
                with code.when(rows > row):
                    place = sums + pitch * row + column * 4
                    earlier = where(resume > 0, code.load(place, FLOAT32), 0)
                    code.store(earlier + across_lanes(total.value, operator.add), place)
