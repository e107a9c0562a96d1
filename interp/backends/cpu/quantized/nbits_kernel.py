"""The kernel and microkernels for floats times block-quantised weights.

A panel of B is `PANEL_VECTORS` vectors wide, and a sequence of blocks along K. A block's rows are
its scales, any zero points, and then its signed codes, which fill each lane from the lowest bit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from interp.backends.cpu.codegen.emit import Code, Microkernel, Variable
from interp.backends.cpu.codegen.kernel import Address, Size, call, helper, kernel, stack
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate
from interp.backends.cpu.gemm.kernel import BLOCKS_PER_FLUSH, add_totals, flush_to_totals, partition
from interp.backends.cpu.quantized.dot_products import unpack_lanes
from interp.backends.cpu.target import MAX_MR
from interp.ir.dtypes import FLOAT32, INT32

PANEL_VECTORS = 4
"""The accumulators that a single row needs to keep the multipliers busy."""
KC = 256
"""How much of K is dequantised at a time."""
K_PER_FLUSH = BLOCKS_PER_FLUSH * KC
_GEMV_ROWS = 4
_PREFETCH_DISTANCE, _CACHE_LINE = 2048, 64


class NBitsArguments(NamedTuple):
    grid: Grid
    """The result, the accumulators and the epilogue's other operands; then A and B."""
    blocks: Size
    block_size: Size
    block_bytes: Size
    panel_width: Size
    nr: Size
    """The width of the dequantised panels, which `gemm` reads."""
    m_blocks: Size
    nc: Size
    gemv: Address
    dequantize: Address
    gemm: Address
    epilogue: Address


@kernel
def nbits_gemm(p: NBitsArguments, task: int, scratch: int) -> int:
    """Compute a block of C. A GEMV dequantises B in registers, and a GEMM into scratch memory."""
    grid, addresses = p.grid, stack()
    n_block, m_block = divmod(task, p.m_blocks)
    top, bottom = partition(grid.rows, p.m_blocks, m_block)
    left, m = n_block * p.nc, bottom - top
    n = min(p.nc, grid.columns - left)
    locate(grid, 0, top, left, addresses)
    a, b = addresses[grid.operands - 2], addresses[grid.operands - 1]
    stride, pitch = grid.row_strides[grid.operands - 2], grid.row_strides[1]
    acc = scratch + 4 * KC * p.nc
    totals, per_flush, done = acc + m * pitch, K_PER_FLUSH // p.block_size, 0
    while done < p.blocks:
        if done:
            flush_to_totals(acc, totals, pitch, m, n, done == per_flush)
        blocks = min(per_flush, p.blocks - done)
        if grid.rows <= _GEMV_ROWS:
            for index in range(ceil_div(n, p.panel_width)):
                panel, c = b + index * p.blocks * p.block_bytes, acc + 4 * index * p.panel_width
                call(p.gemv, panel, blocks, p.block_size, a, stride, m, c, pitch)
        else:
            _dequantize_and_multiply(p, b, blocks, a, m, n, scratch, acc)
        a, b, done = a + 4 * K_PER_FLUSH, b + per_flush * p.block_bytes, done + per_flush
    if p.blocks > per_flush:
        add_totals(acc, totals, pitch, m, n)
    addresses[1] = acc
    call(p.epilogue, addresses, grid.row_strides, grid.column_strides, m, n)
    return 0


@helper
def _dequantize_and_multiply(
    p: NBitsArguments, b: int, count: int, a: int, m: int, n: int, floats: int, acc: int
) -> None:
    table, pitch, tiles = stack(), p.grid.row_strides[1], ceil_div(m, MAX_MR)
    stride, done = p.grid.row_strides[p.grid.operands - 2], 0
    while done < count:
        blocks = min(KC // p.block_size, count - done)
        k = blocks * p.block_size
        for index in range(ceil_div(n, p.panel_width)):
            panel = b + (index * p.blocks + done) * p.block_bytes
            call(p.dequantize, panel, blocks, p.block_size, floats + 4 * k * index * p.panel_width)
        for tile in range(tiles):
            first, last = partition(m, tiles, tile)
            for row in range(first, last):
                table[row - first] = a + row * stride + 4 * done * p.block_size
            c = acc + first * pitch
            call(p.gemm, table, 1, k, last - first, n, floats, 4 * k * p.nr, c, pitch, done, 0, 0)
        done += blocks


@dataclass(frozen=True)
class _PanelReader(Microkernel):
    bits: int
    has_zeros: bool

    def blocks(self, code: Code, first: Num, count: Num, size: Num) -> Iterator[tuple[Num, Num]]:
        """Loop over blocks of `size` codes, and yield each one's start along K and its address."""
        rows = 1 + self.has_zeros + size / (32 // self.bits)
        for index in code.range(0, count):
            yield index * size, first + index * rows * _row_bytes(code)

    def centered(
        self, code: Code, block: Num, size: Num, offsets: Sequence[int]
    ) -> Iterator[tuple[Num, list[Num]]]:
        """Loop over a block, and yield each k with the codes at `offsets`, less zero points."""
        lanes, per_lane, row_bytes = code.lanes, 32 // self.bits, _row_bytes(code)
        for index in code.range(0, size / per_lane):
            row = block + (index + (1 + self.has_zeros)) * row_bytes
            for offset in offsets[:: max(_CACHE_LINE // (4 * lanes), 1)]:
                code.prefetch(row, offset + _PREFETCH_DISTANCE)
            packed = (code.load(row, INT32, offset, lanes) for offset in offsets)
            codes = [unpack_lanes(vector, INT32, self.bits) for vector in packed]
            for k in range(per_lane):
                weights = [each[k].astype(FLOAT32) for each in codes]
                if self.has_zeros:
                    zeros = (code.load(block, FLOAT32, row_bytes + i, lanes) for i in offsets)
                    weights = [w - zero for w, zero in zip(weights, zeros, strict=True)]
                yield index * per_lane + k, weights


def _row_bytes(code: Code) -> int:
    return 4 * code.lanes * PANEL_VECTORS


def _offsets(code: Code, vectors: int) -> range:
    return range(0, 4 * code.lanes * vectors, 4 * code.lanes)


@dataclass(frozen=True)
class NBitsGemv(_PanelReader):
    """The GEMV of up to `_GEMV_ROWS` rows and one panel."""

    def emit(
        self, code: Code, panel: Num, blocks: Num, size: Num, a: Num, a_stride: Num, m: Num,
        c: Num, pitch: Num,
    ) -> None:  # fmt: skip
        for rows in range(_GEMV_ROWS, 0, -1):
            vectors = PANEL_VECTORS if rows <= 2 else code.processor.level.tile_vectors
            offsets = _offsets(code, vectors)
            with code.when(m.equals(rows)):
                for column in code.range(0, _row_bytes(code), offsets.stop):
                    c_rows = [c + column + pitch * row for row in range(rows)]
                    for c_row in c_rows:
                        code.store(code.number(0, FLOAT32, vectors * code.lanes), c_row)
                    for start, block in self.blocks(code, panel + column, blocks, size):
                        a_rows = [a + a_stride * row + 4 * start for row in range(rows)]
                        self._add_block(code, a_rows, block, size, c_rows, offsets)

    def _add_block(
        self, code: Code, a_rows: list[Num], block: Num, size: Num, c_rows: list[Num], at: range
    ) -> None:
        """Sum a block's products first, and then scale them once."""
        tile = [[Variable(code.number(0, FLOAT32, code.lanes)) for _ in at] for _ in a_rows]
        for k, weights in self.centered(code, block, size, at):
            for row, accs in zip(a_rows, tile, strict=True):
                a = code.load(row, FLOAT32, 4 * k)
                for weight, acc in zip(weights, accs, strict=True):
                    acc.value = weight.fma(a, acc.value)
        for row, accs in zip(c_rows, tile, strict=True):
            for offset, acc in zip(at, accs, strict=True):
                scale, earlier = (code.load(p, FLOAT32, offset, code.lanes) for p in (block, row))
                code.store(acc.value.fma(scale, earlier), row, offset)


@dataclass(frozen=True)
class Dequantizer(_PanelReader):
    """The microkernel that writes blocks of a panel as float32 panels of the widest NR."""

    def emit(self, code: Code, panel: Num, blocks: Num, size: Num, floats: Num) -> None:
        offsets = _offsets(code, code.processor.level.tile_vectors)
        for column in code.range(0, _row_bytes(code), offsets.stop):
            first = floats + column * blocks * size
            for start, block in self.blocks(code, panel + column, blocks, size):
                scales = [code.load(block, FLOAT32, offset, code.lanes) for offset in offsets]
                for k, weights in self.centered(code, block, size, offsets):
                    for offset, weight, scale in zip(offsets, weights, scales, strict=True):
                        code.store(weight * scale, first + (start + k) * offsets.stop, offset)
