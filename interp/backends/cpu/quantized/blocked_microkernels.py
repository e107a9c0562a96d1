"""Microkernels that read weights as codes of a few bits.

A panel is `PANEL_VECTORS` vectors wide, and a run of blocks. A block's rows are its scales, any
zero points, and then words of signed codes, in which the lowest field comes first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from interp.backends.cpu.codegen.emit import Code, Microkernel, Variable
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.quantized.dots import fields_of
from interp.ir.dtypes import FLOAT32, INT32

PANEL_VECTORS = 4
"""A single row needs this many sums under way to keep the multipliers busy."""
CODE_TILE_ROWS = 4
_AHEAD = 2048
"""How many bytes before their use the weights are prefetched."""
_LINE = 64


@dataclass(frozen=True)
class BlockReader(Microkernel):
    bits: int
    has_zeros: bool

    def blocks(self, code: Code, first: Num, count: Num, length: Num) -> Iterator[tuple[Num, Num]]:
        """Where each block of `length` codes starts along the depth, and its address."""
        rows = 1 + self.has_zeros + length / (32 // self.bits)
        for index in code.range(0, count):
            yield index * length, first + index * rows * _row_bytes(code)

    def steps(
        self, code: Code, block: Num, length: Num, offsets: Sequence[int]
    ) -> Iterator[tuple[Num, list[Num]]]:
        """Each position in a block, and its codes less their zero points at these offsets."""
        lanes, per_word, row_bytes = code.lanes, 32 // self.bits, _row_bytes(code)
        for word in code.range(0, length / per_word):
            row = block + (word + (1 + self.has_zeros)) * row_bytes
            for offset in offsets[:: max(_LINE // (4 * lanes), 1)]:
                code.prefetch(row, offset + _AHEAD)
            fields = [fields_of(code.load(row, INT32, i, lanes), INT32, self.bits) for i in offsets]
            for k in range(per_word):
                steps = [each[k].astype(FLOAT32) for each in fields]
                if self.has_zeros:
                    zeros = (code.load(block, FLOAT32, row_bytes + i, lanes) for i in offsets)
                    steps = [step - zero for step, zero in zip(steps, zeros, strict=True)]
                yield word * per_word + k, steps


def _row_bytes(code: Code) -> int:
    return 4 * code.lanes * PANEL_VECTORS


def _offsets(code: Code, vectors: int) -> range:
    return range(0, 4 * code.lanes * vectors, 4 * code.lanes)


@dataclass(frozen=True)
class CodeTile(BlockReader):
    """Writes the products of up to `CODE_TILE_ROWS` rows with one panel, unpacked in registers."""

    def emit(
        self,
        code: Code,
        panel: Num,
        blocks: Num,
        length: Num,
        x: Num,
        stride: Num,
        rows: Num,
        sums: Num,
        pitch: Num,
    ) -> None:
        for height in range(CODE_TILE_ROWS, 0, -1):
            vectors = PANEL_VECTORS if height <= 2 else code.processor.level.tile_vectors
            offsets = _offsets(code, vectors)
            with code.when(rows.equals(height)):
                for column in code.range(0, _row_bytes(code), offsets.stop):
                    places = [sums + column + pitch * row for row in range(height)]
                    for place in places:
                        code.store(code.number(0, FLOAT32, vectors * code.lanes), place)
                    for start, block in self.blocks(code, panel + column, blocks, length):
                        inputs = [x + stride * row + 4 * start for row in range(height)]
                        self._add_block(code, inputs, block, length, places, offsets)

    def _add_block(
        self, code: Code, inputs: list[Num], block: Num, length: Num, places: list[Num], at: range
    ) -> None:
        """The block's products are summed first and scaled once."""
        totals = [[Variable(code.number(0, FLOAT32, code.lanes)) for _ in at] for _ in inputs]
        for k, steps in self.steps(code, block, length, at):
            for row, sums in zip(inputs, totals, strict=True):
                x = code.load(row, FLOAT32, 4 * k)
                for step, total in zip(steps, sums, strict=True):
                    total.value = step.fma(x, total.value)
        for place, sums in zip(places, totals, strict=True):
            for offset, total in zip(at, sums, strict=True):
                scale, before = (code.load(p, FLOAT32, offset, code.lanes) for p in (block, place))
                code.store(total.value.fma(scale, before), place, offset)


@dataclass(frozen=True)
class Unpacking(BlockReader):
    """Writes some blocks of a panel as the float32 panels of the level's widest tile."""

    def emit(self, code: Code, panel: Num, blocks: Num, length: Num, floats: Num) -> None:
        offsets = _offsets(code, code.processor.level.tile_vectors)
        for column in code.range(0, _row_bytes(code), offsets.stop):
            first = floats + column * blocks * length
            for start, block in self.blocks(code, panel + column, blocks, length):
                scales = [code.load(block, FLOAT32, offset, code.lanes) for offset in offsets]
                for k, steps in self.steps(code, block, length, offsets):
                    for offset, step, scale in zip(offsets, steps, scales, strict=True):
                        code.store(step * scale, first + (start + k) * offsets.stop, offset)
