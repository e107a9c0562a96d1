"""The microkernel that multiplies a tile of int8 activations by panels of quantised weights.

A block's products are summed exactly, in integers. The sum is then scaled and added to a float32
accumulator, block after block. So a row's result is the same in a tile of any height.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from interp.backends.cpu.codegen.emit import Code, Microkernel, Variable
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.quantized import dot_products as dots
from interp.backends.cpu.quantized.dot_products import INT16, DotProduct
from interp.backends.cpu.quantized.nbits.activations import SCALE, START, SUM, record_bytes
from interp.backends.cpu.quantized.nbits.panels import Columns, PanelFormat
from interp.backends.cpu.target import Level, Processor
from interp.ir.dtypes import FLOAT32, INT32, UINT8

_PREFETCH_DISTANCE = 4096
_EACH_BYTE = 0x0101_0101
_CODES_PER_INT16 = 32
"""How much of K adds up in a lane's two int16: each takes 16 products of at most 15 × 127."""

_Tile = list[list[Variable]]


@dataclass(frozen=True)
class Int8Microkernel(Microkernel):
    """The product of up to `mr` rows and `n` columns, which it rounds up to whole panels."""

    format: PanelFormat
    dot: DotProduct | None
    """The dot product of bytes. Without one, pairs of products are summed in int16."""
    mr: int

    @staticmethod
    def best_for(processor: Processor, format_: PanelFormat) -> "Int8Microkernel":
        kinds = dots.BYTES, dots.SIGNED_BYTES
        dot = next((each for each in kinds if each.is_supported(processor)), None)
        # The integer sums take as many registers as a float32 tile, but for those that unpack.
        mr = 12 if processor.level.tile_vectors == 4 else 4
        return Int8Microkernel(format_, dot, mr)

    def dot_products(self, level: Level) -> tuple[str, ...]:
        return level.byte_dot_product if self.dot else ()

    def emit(
        self, code: Code, a: Num, m: Num, b: Num, blocks: Num, n: Num, c: Num, pitch: Num
    ) -> None:
        f, record = self.format, record_bytes(self.format.block_size)
        for column in code.range(0, n, f.width):
            panel, done = b + column / f.width * blocks * f.block_bytes, Variable(code.number(0))
            for height in sorted({self.mr, 4, 2, 1}, reverse=True):
                for top in code.range(done.value, m - (height - 1), height):
                    accs = self._tile(code, height, code.number(0, FLOAT32, code.lanes))
                    for index in code.range(0, blocks):
                        first, block = a + (index * m + top) * record, panel + index * f.block_bytes
                        self._add_block(
                            code, [first + i * record for i in range(height)], block, accs
                        )
                    for i, row in enumerate(accs):
                        for j, acc in enumerate(row):
                            code.store(
                                acc.value, c + (top + i) * pitch + 4 * column, 4 * j * code.lanes
                            )
                    done.value = top + height

    def _tile(self, code: Code, height: int, initial: Num) -> _Tile:
        vectors = self.format.width // code.lanes
        return [[Variable(initial) for _ in range(vectors)] for _ in range(height)]

    def _add_block(self, code: Code, records: list[Num], block: Num, accs: _Tile) -> None:
        f, size = self.format, self.format.block_size
        columns = [Columns(code, f, block, i, code.lanes) for i in range(0, f.width, code.lanes)]
        columns[0].prefetch_header(_PREFETCH_DISTANCE)
        sums = self._tile(code, len(records), code.number(0, INT32, code.lanes))
        if not self._centers_codes:
            for record, row in zip(records, sums, strict=True):
                for each in row:
                    each.value = code.load(record, INT32, size + START)
        (self._add_dot_products if self.dot else self._add_pairs)(code, records, columns, sums)
        scales = [each.scales() for each in columns]
        zeros = [-each.zeros() for each in columns if f.zero_type]
        for record, row_sums, row_accs in zip(records, sums, accs, strict=True):
            a_scale, a_sum = (code.load(record, FLOAT32, size + at) for at in (SCALE, SUM))
            for j, acc in enumerate(row_accs):
                total = row_sums[j].value.astype(FLOAT32)
                total = zeros[j].fma(a_sum, total) if zeros else total
                acc.value = (total * scales[j]).fma(a_scale, acc.value)

    @property
    def _centers_codes(self) -> bool:
        """Whether codes lose their middle, to fit a signed byte. Else `START` makes up for it."""
        return self.dot == dots.SIGNED_BYTES and self.format.bits == 8

    def _add_dot_products(
        self, code: Code, records: list[Num], columns: list[Columns], sums: _Tile
    ) -> None:
        assert self.dot
        for index in code.range(0, self.format.words):
            for a, b, each in self._operands(code, records, columns, sums, index, self.format.bits):
                codes = (b.bits(UINT8) ^ 0x80).bits(INT32) if self._centers_codes else b
                each.value = self.dot.emit(each.value, codes, a, code.processor)

    def _add_pairs(
        self, code: Code, records: list[Num], columns: list[Columns], sums: _Tile
    ) -> None:
        """Sum in int16 as far as that is exact. A code of 8 bits is multiplied as two of 4."""
        f = self.format
        words = min(f.block_size, _CODES_PER_INT16) // f.codes_per_word
        for first in code.range(0, f.words, words):
            for shift in range(0, f.bits, 4):
                pairs = self._tile(code, len(records), code.number(0, INT16, 2 * code.lanes))
                for index in code.range(first, first + words):
                    operands = self._operands(
                        code, records, columns, pairs, index, min(f.bits, 4), shift
                    )
                    for a, b, each in operands:
                        each.value += dots.pair_products(b, a, code.processor)
                for row_sums, row_pairs in zip(sums, pairs, strict=True):
                    for each, pair in zip(row_sums, row_pairs, strict=True):
                        x, factor = pair.value.bits(INT32), pair.value.like(1 << shift).bits(INT32)
                        each.value = dots.SHORTS.emit(each.value, x, factor, code.processor)

    def _operands(
        self, code: Code, records: list[Num], columns: list[Columns], tile: _Tile, index: Num,
        bits: int, shift: int = 0,
    ) -> Iterator[tuple[Num, Num, Variable]]:  # fmt: skip
        """Yield four bytes of A, those of B's word `index`, and the sum that they belong to.

        B's bytes are `bits` of each code, from the bit `shift` up.
        """
        f = self.format
        columns[0].prefetch_row(index, _PREFETCH_DISTANCE)
        words = [each.word(index) for each in columns]
        for field in range(8 // f.bits):
            mask = ((1 << bits) - 1) * _EACH_BYTE
            codes = [x if bits == 8 else x >> (field * f.bits + shift) & mask for x in words]
            for record, row in zip(records, tile, strict=True):
                a = code.load(record, INT32, index * f.codes_per_word + 4 * field).splat(code.lanes)
                yield from ((a, b, each) for b, each in zip(codes, row, strict=True))
