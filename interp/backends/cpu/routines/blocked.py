"""A register tile whose weights stay codes of a few bits until they are multiplied."""

from dataclasses import dataclass

from interp.backends.cpu.codegen.emit import Code, Routine, Variable
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.target import TILE_ROWS
from interp.ir.dtypes import FLOAT32, INT32

PANEL_VECTORS = 4
"""A single row needs this many sums under way to keep the multipliers busy."""
_AHEAD = 2048
"""How many bytes before their use the weights are prefetched."""
_LINE = 64


@dataclass(frozen=True)
class BlockedTile(Routine):
    """It is called like a `ProductTile`, with a tap for each block of weights.

    A block's `depth` rows are its scales, any zero points, and then words of signed codes, in which
    the lowest field comes first.
    """

    bits: int
    has_zeros: bool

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
        width, zero = PANEL_VECTORS * code.lanes, code.number(0, FLOAT32, code.lanes)
        with code.when(resume.equals(0)):
            for row in code.range(0, rows):
                for column in code.range(0, (columns + (width - 1)) & -width, code.lanes):
                    code.store(zero, sums + pitch * row, column * 4)
        for height in range(TILE_ROWS, 0, -1):
            vectors = PANEL_VECTORS if height <= 2 else code.target.level.tile_vectors
            with code.when(rows.equals(height)):
                for column in code.range(0, columns, vectors * code.lanes):
                    panel = weights + column / width * panel_stride + (column & (width - 1)) * 4
                    places = [sums + column * 4 + pitch * row for row in range(height)]
                    for tap in code.range(0, taps):
                        inputs = [code.word(table, tap * TILE_ROWS + r) for r in range(height)]
                        block = panel + tap * depth * (4 * width)
                        self._add_block(code, inputs, block, depth, places, vectors)

    def _add_block(
        self, code: Code, inputs: list[Num], block: Num, depth: Num, places: list[Num], vectors: int
    ) -> None:
        """The block's products are summed first and scaled once."""
        lanes, per_word, header = code.lanes, 32 // self.bits, 1 + self.has_zeros
        offsets, row_bytes = range(0, 4 * lanes * vectors, 4 * lanes), 4 * lanes * PANEL_VECTORS
        totals = [[Variable(code.number(0, FLOAT32, lanes)) for _ in offsets] for _ in inputs]
        for word in code.range(0, depth - header):
            row = block + (word + header) * row_bytes
            for offset in offsets[:: max(_LINE // offsets.step, 1)]:
                code.prefetch(row, offset + _AHEAD)
            words = [Variable(code.load(row, INT32, offset, lanes)) for offset in offsets]
            for pair in code.range(0, per_word, 2):
                for k in (pair, pair + 1):
                    steps = [self._take_code(each) for each in words]
                    if self.has_zeros:
                        zeros = (code.load(block, FLOAT32, row_bytes + i, lanes) for i in offsets)
                        steps = [step - zero for step, zero in zip(steps, zeros, strict=True)]
                    for source, sums in zip(inputs, totals, strict=True):
                        x = code.load(source, FLOAT32, ((word + 1) * per_word - 1 - k) * 4)
                        for step, total in zip(steps, sums, strict=True):
                            total.value = step.times_plus(x, total.value)
        for place, sums in zip(places, totals, strict=True):
            for offset, total in zip(offsets, sums, strict=True):
                scale, before = (code.load(at, FLOAT32, offset, lanes) for at in (block, place))
                code.store(total.value.times_plus(scale, before), place, offset)

    def _take_code(self, word: Variable) -> Num:
        """The highest field, which the next one then replaces."""
        field = word.value >> (32 - self.bits)
        word.value <<= self.bits
        return field.astype(FLOAT32)
