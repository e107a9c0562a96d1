"""The microkernel that multiplies a tile of int8 activations by panels of quantised weights.

A block's products are summed exactly, in integers. The sum is then scaled and added to a float32
accumulator, block after block. So a row's result is the same in a tile of any height.
"""

from collections.abc import Iterator

from interp.backends.cpu.codegen.emit import Code, Microkernel, Variable
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.quantized import dot_products as dots
from interp.backends.cpu.quantized.dot_products import INT16, DotProduct
from interp.backends.cpu.quantized.nbits.activations import SCALE, START, SUM, record_bytes
from interp.backends.cpu.quantized.nbits.panels import Columns, PanelFormat
from interp.backends.cpu.target import Level, Processor
from interp.ir.dtypes import FLOAT32, INT32, UINT8, DType

_PREFETCH_DISTANCE = 4096
"""Panels follow each other in memory, so this reaches into the next panel and the next task."""
_EACH_BYTE = 0x0101_0101
_CODES_PER_INT16 = 32
"""How much of K adds up in a lane's two int16: each takes 16 products of at most 15 × 127."""

_Registers = list[list[Variable]]


class Int8Microkernel(Microkernel):
    """The product of up to `mr` rows and `n` columns, which it rounds up to whole panels.

    If `non_temporal` is positive, a single row's weights are kept out of the larger caches.
    """

    format: PanelFormat
    dot: DotProduct | None
    """The dot product of bytes. Without one, pairs of products are summed in int16."""
    mr: int

    @staticmethod
    def best_for(processor: Processor, format_: PanelFormat) -> "Int8Microkernel":
        kinds = dots.BYTES, dots.SIGNED_BYTES
        dot = next((each for each in kinds if each.is_supported(processor)), None)
        # The integer sums take 24 of 32 registers, or 8 of 16. The accumulators may spill.
        mr = 12 if processor.level.tile_vectors == 4 else 4
        return Int8Microkernel(format_, dot, mr)

    def dot_products(self, level: Level) -> tuple[str, ...]:
        return level.byte_dot_product if self.dot else ()

    def emit(
        self, code: Code, a: Num, m: Num, b: Num, blocks: Num, n: Num, c: Num, pitch: Num,
        non_temporal: Num,
    ) -> None:  # fmt: skip
        f, record = self.format, record_bytes(self.format.block_size)
        kinds = [(1, True), *((height, False) for height in sorted({self.mr, 4, 2, 1})[::-1])]
        is_streamed = m.equals(1) & (non_temporal > 0)
        for column in code.range(0, n, f.width):
            panel, done = b + column / f.width * blocks * f.block_bytes, Variable(code.number(0))
            for height, streams in kinds:
                stop = where(is_streamed, m, 0) if streams else m - (height - 1)
                for top in code.range(done.value, stop, height):
                    tile = _RegisterTile(code, self, height, streams)
                    for index in code.range(0, blocks):
                        tile.add_block(
                            a + (index * m + top) * record, panel + index * f.block_bytes
                        )
                    tile.store(c + top * pitch + 4 * column, pitch)
                    done.value = top + height


class _RegisterTile:
    """The accumulators of some rows and one panel."""

    def __init__(self, code: Code, owner: Int8Microkernel, height: int, non_temporal: bool) -> None:
        self._code, self._format, self._dot = code, owner.format, owner.dot
        self._height, self._non_temporal = height, non_temporal
        self._centers_codes = owner.dot == dots.SIGNED_BYTES and owner.format.bits == 8
        """Whether codes lose their middle, to fit a signed byte. Else `START` makes up for it."""
        self._accs = self._zeros(FLOAT32)

    def store(self, c: Num, pitch: Num) -> None:
        for i, row in enumerate(self._accs):
            for j, acc in enumerate(row):
                self._code.store(acc.value, c + pitch * i, 4 * self._code.lanes * j)

    def add_block(self, first_record: Num, block: Num) -> None:
        code, f, size = self._code, self._format, self._format.block_size
        records = [first_record + i * record_bytes(size) for i in range(self._height)]
        columns = [Columns(code, f, block, i, code.lanes) for i in range(0, f.width, code.lanes)]
        columns[0].prefetch_header(_PREFETCH_DISTANCE, non_temporal=self._non_temporal)
        sums = self._zeros(INT32)
        if not self._centers_codes:
            for record, row in zip(records, sums, strict=True):
                for each in row:
                    each.value = code.load(record, INT32, size + START)
        (self._add_dot_products if self._dot else self._add_pairs)(records, columns, sums)
        scales = [each.scales() for each in columns]
        zeros = [-each.zeros() for each in columns if f.zero_type]
        for record, row_sums, accs in zip(records, sums, self._accs, strict=True):
            a_scale, a_sum = (code.load(record, FLOAT32, size + at) for at in (SCALE, SUM))
            for j, acc in enumerate(accs):
                total = row_sums[j].value.astype(FLOAT32)
                total = zeros[j].fma(a_sum, total) if zeros else total
                acc.value = (total * scales[j]).fma(a_scale, acc.value)

    def _zeros(self, dtype: DType) -> _Registers:
        code, vectors = self._code, self._format.width // self._code.lanes
        zero = code.number(0, dtype, 4 * code.lanes // dtype.itemsize)
        return [[Variable(zero) for _ in range(vectors)] for _ in range(self._height)]

    def _add_dot_products(
        self, records: list[Num], columns: list[Columns], sums: _Registers
    ) -> None:
        assert self._dot
        for index in self._code.range(0, self._format.words):
            for a, b, each in self._operands(records, columns, sums, index):
                codes = (b.bits(UINT8) ^ 0x80).bits(INT32) if self._centers_codes else b
                each.value = self._dot.emit(each.value, codes, a, self._code.processor)

    def _add_pairs(self, records: list[Num], columns: list[Columns], sums: _Registers) -> None:
        """Sum in int16 as far as that is exact. A code of 8 bits is multiplied as two of 4."""
        code, f, processor = self._code, self._format, self._code.processor
        words = min(f.block_size, _CODES_PER_INT16) // f.codes_per_word
        for first in code.range(0, f.words, words):
            for shift in range(0, f.bits, 4):
                pairs = self._zeros(INT16)
                for index in code.range(first, first + words):
                    for a, b, each in self._operands(records, columns, pairs, index, shift):
                        each.value += dots.pair_products(b, a, processor)
                factor = code.number(1 << shift, INT16, 2 * code.lanes).bits(INT32)
                for row_sums, row_pairs in zip(sums, pairs, strict=True):
                    for each, pair in zip(row_sums, row_pairs, strict=True):
                        shorts = pair.value.bits(INT32)
                        each.value = dots.SHORTS.emit(each.value, shorts, factor, processor)

    def _operands(
        self,
        records: list[Num],
        columns: list[Columns],
        sums: _Registers,
        index: Num,
        shift: int = 0,
    ) -> Iterator[tuple[Num, Num, Variable]]:
        """Yield four bytes of A, codes of B's word `index`, and the sum that they belong to.

        Without a dot product, a code gives only its four bits from `shift` up.
        """
        code, f = self._code, self._format
        bits = f.bits if self._dot else min(f.bits, 4)
        mask = ((1 << bits) - 1) * _EACH_BYTE
        columns[0].prefetch_row(index, _PREFETCH_DISTANCE, non_temporal=self._non_temporal)
        words = [each.word(index) for each in columns]
        for field in range(8 // f.bits):
            codes = [x if bits == 8 else x >> (field * f.bits + shift) & mask for x in words]
            for record, row in zip(records, sums, strict=True):
                a = code.load(record, INT32, index * f.codes_per_word + 4 * field).splat(code.lanes)
                yield from ((a, b, each) for b, each in zip(codes, row, strict=True))
