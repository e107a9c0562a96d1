"""Rounding the rows of A to int8 in blocks along K, in the layout that the int8 GEMM reads.

The rows are cut into tiles, which lie as [block, row, record]. A record is one block's codes and
then the words that `SCALE`, `START` and `SUM` describe. The codes that meet one word of weights
are in the order in which its bytes are unpacked: first those for the lowest field of each byte.
"""

import operator
from typing import NamedTuple

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Code, Microkernel, Variable, across_lanes
from interp.backends.cpu.codegen.kernel import Address, Size, call, kernel
from interp.backends.cpu.codegen.numbers import Num, where
from interp.ir.dims import ceil_div
from interp.ir.dtypes import FLOAT32, INT8, INT32, UINT8
from interp.ops.microsoft.block_quantized import MAX_INT8, MIN_INT8_PEAK
from interp.program.view import View

SCALE, START, SUM = 0, 4, 8
"""The offsets, after a record's codes, of their scale, of their sum times minus the weights' middle
code in int32, and of their sum in float32."""
_ROUNDER = 1.5 * 2**23
"""Adding this rounds a small float to a whole number, which the sum's low bits then hold."""


def record_bytes(block_size: int) -> int:
    return block_size + SUM + 4


def quantize_rows(build: Builder, a: View, bits: int, block_size: int, mr: int) -> View:
    """Add the step that rounds `a`, [M, K], for weights of `bits`, in tiles of `mr` rows."""
    m, k = a.shape
    result = build.empty(UINT8, (m, ceil_div(k, block_size) * record_bytes(block_size)))
    microkernel = BlockQuantizer(bits, block_size)
    arguments = _Arguments(result, result.shape[1], a, a.strides[0], m, k, mr, microkernel)
    build.launch(quantize_tile, arguments, ceil_div(m, mr), writes=[result], name="round to int8")
    return result


class _Arguments(NamedTuple):
    result: Address
    row_bytes: Size
    a: Address
    a_stride: Size
    m: Size
    k: Size
    mr: Size
    microkernel: Address


@kernel
def quantize_tile(p: _Arguments, task: int, scratch: int) -> int:
    top = task * p.mr
    a, tile = p.a + top * p.a_stride, p.result + top * p.row_bytes
    call(p.microkernel, a, p.a_stride, min(p.mr, p.m - top), p.k, tile)
    return 0


class BlockQuantizer(Microkernel):
    """The microkernel that writes a tile. `RoundToInt8Blocks` is its definition."""

    bits: int
    block_size: int

    def emit(self, code: Code, a: Num, a_stride: Num, m: Num, k: Num, tile: Num) -> None:
        size, record = self.block_size, record_bytes(self.block_size)
        whole, last = k & -size, code.stack(4 * size)
        for index in code.range(0, m):
            row = a + index * a_stride
            with code.when(whole < k):
                for offset in code.range(0, 4 * size, 4 * code.lanes):
                    code.store(code.number(0, FLOAT32, code.lanes), last, offset)
                for span in code.spans(k - whole):
                    span.store(span.load(row + 4 * whole, FLOAT32), last)
            for block in code.range(0, (k + (size - 1)) / size):
                floats = where(block * size < whole, row + block * (4 * size), last)
                self._block(code, floats, tile + (block * m + index) * record)

    def _block(self, code: Code, floats: Num, record: Num) -> None:
        size, per_byte = self.block_size, 8 // self.bits
        lanes = min(size, max(2 * code.lanes, 16))
        # As integers, magnitudes keep their order, and NaN is the greatest.
        peaks = Variable(code.number(0, INT32, lanes))
        for start in code.range(0, size, lanes):
            magnitudes = code.load(floats, INT32, 4 * start, lanes) & 0x7FFF_FFFF
            peaks.value = peaks.value.at_least(magnitudes)
        peak = across_lanes(peaks.value, Num.at_least).bits(FLOAT32)
        factor = where(peak >= MIN_INT8_PEAK, MAX_INT8 / peak, 0)
        order = [
            word + byte * per_byte + field
            for word in range(0, lanes, 4 * per_byte)
            for field in range(per_byte)
            for byte in range(4)
        ]
        sums = Variable(code.number(0, INT32, lanes))
        for start in code.range(0, size, lanes):
            rounded = code.load(floats, FLOAT32, 4 * start, lanes) * factor + _ROUNDER
            codes = rounded.bits(INT32) - rounded.like(_ROUNDER).bits(INT32)
            sums.value += codes
            narrow = codes.astype(INT8)
            code.store(narrow.shuffle(narrow, order), record, start)
        total = across_lanes(sums.value, operator.add)
        # The codes of a block with an infinity mean nothing, so its scale is NaN too.
        code.store(peak.fma(0, peak / MAX_INT8), record, size + SCALE)
        code.store(total * -(1 << (self.bits - 1)), record, size + START)
        code.store(total.astype(FLOAT32), record, size + SUM)
