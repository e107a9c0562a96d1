"""The kernel, microkernels and tiling for floats times block-quantised weights.

They read two panels at a time, for the four accumulators that keep the multipliers busy in one row.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Code, Microkernel, Variable
from interp.backends.cpu.codegen.kernel import Address, Size, call, helper, kernel, stack
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.epilogue import fuse_epilogue
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.backends.cpu.gemm.kernel import BLOCKS_PER_FLUSH, add_totals, flush_to_totals, partition
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel
from interp.backends.cpu.gemm.tiling import wanted_tasks
from interp.backends.cpu.quantized.dot_gemm import padded
from interp.backends.cpu.quantized.nbits.panels import (
    MAX_BLOCK,
    PANEL_VECTORS,
    Columns,
    PanelFormat,
    Panels,
)
from interp.backends.cpu.target import MAX_MR
from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32
from interp.program.calls import derive, named
from interp.program.copies import reshaped
from interp.program.expressions import Epilogue
from interp.program.view import View

_KC = MAX_BLOCK
"""How much of K is dequantised at a time."""
_K_PER_FLUSH = BLOCKS_PER_FLUSH * _KC
_GEMV_ROWS, _MAX_GEMV_M = 4, 16
"""The rows of one GEMV, and the most for which several beat dequantising into memory."""
_MAX_MC, _MAX_NC = 192, 128
_PITCH = 4 * (_MAX_NC + 16)


def launch_float_gemm(build: Builder, a: View, b: Panels, epilogue: Epilogue) -> View:
    """Add the step that multiplies `a`, [*outer, K], by `b`."""
    f, m, shape = b.format, product(a.shape[:-1]), (*a.shape[:-1], b.n)
    a, vectors = reshaped(build, a, (m, b.k)), build.processor.level.tile_vectors
    if b.k % f.block_size or not a.is_adjacent(1):
        a = padded(build, a, a.shape, [(0, 0), (0, -b.k % f.block_size)])
    arrange = partial(reshaped, build, shape=(m, b.n))
    fused = fuse_epilogue(build, epilogue, shape, range(len(shape)), _PITCH, arrange)
    sizes = m, b.n, b.k, 2 * f.width, build.target.threads
    tasks, scratch, m_blocks, n_blocks = derive(_blocking, 4, *sizes)
    arguments = FloatArguments(
        grid=grid_of(fused.views),
        a=a,
        a_stride=a.strides[0],
        b=b.view,
        blocks=b.blocks,
        block_size=f.block_size,
        block_bytes=f.block_bytes,
        pair_width=2 * f.width,
        nr=vectors * build.lanes,
        m_blocks=m_blocks,
        n_blocks=n_blocks,
        gemv=NBitsGemv(f),
        dequantize=Dequantizer(f),
        gemm=GemmMicrokernel(vectors),
        epilogue=fused.microkernel,
    )
    name = f"matmul of {f.bits}-bit weights"
    return fused.launch(
        build, nbits_gemm, arguments, [a, b.view], tasks=tasks, scratch=scratch, name=name
    )


@named
@lru_cache(maxsize=256)
def _blocking(m: int, n: int, k: int, pair_width: int, threads: int) -> tuple[int, ...]:
    """Return the number of tasks, each thread's scratch bytes, and the blocks of M and of N."""
    m_blocks, pairs = ceil_div(m, _MAX_MC), ceil_div(n, pair_width)
    # Each block of M dequantises B again, so only N is split for the threads' sake.
    wanted = min(ceil_div(wanted_tasks(m * n * k, threads), m_blocks), pairs)
    n_blocks = max(ceil_div(n, _MAX_NC), wanted)
    acc_bytes = ceil_div(m, m_blocks) * _PITCH
    total_bytes = 2 * acc_bytes if k > _K_PER_FLUSH else 0
    return m_blocks * n_blocks, 4 * _KC * _MAX_NC + acc_bytes + total_bytes, m_blocks, n_blocks


class FloatArguments(NamedTuple):
    grid: Grid
    """The result, the accumulators and the epilogue's other operands."""
    a: Address
    a_stride: Size
    b: Address
    blocks: Size
    block_size: Size
    block_bytes: Size
    pair_width: Size
    nr: Size
    """The width of the dequantised panels, which `gemm` reads."""
    m_blocks: Size
    n_blocks: Size
    gemv: Address
    dequantize: Address
    gemm: Address
    epilogue: Address


@kernel
def nbits_gemm(p: FloatArguments, task: int, scratch: int) -> int:
    """Compute a block of C. A GEMV dequantises B in registers, and a GEMM into scratch memory."""
    grid, addresses, panel_bytes = p.grid, stack(), p.blocks * p.block_bytes
    n_block, m_block = divmod(task, p.m_blocks)
    top, bottom = partition(grid.rows, p.m_blocks, m_block)
    first, last = partition(ceil_div(grid.columns, p.pair_width), p.n_blocks, n_block)
    left, m = first * p.pair_width, bottom - top
    n = min(last * p.pair_width, grid.columns) - left
    a, b = p.a + top * p.a_stride, p.b + 2 * first * panel_bytes
    acc = scratch + 4 * _KC * _MAX_NC
    totals, per_flush, done = acc + m * _PITCH, _K_PER_FLUSH // p.block_size, 0
    while done < p.blocks:
        if done:
            flush_to_totals(acc, totals, _PITCH, m, n, done == per_flush)
        blocks = min(per_flush, p.blocks - done)
        if grid.rows <= _MAX_GEMV_M:
            for index in range(last - first):
                pair, c = b + 2 * index * panel_bytes, acc + 4 * index * p.pair_width
                for row in range(0, m, _GEMV_ROWS):
                    rows = min(m - row, _GEMV_ROWS)
                    a_row, c_row = a + row * p.a_stride, c + row * _PITCH
                    call(p.gemv, pair, panel_bytes, blocks, a_row, p.a_stride, rows, c_row, _PITCH)
        else:
            _dequantize_and_multiply(p, b, blocks, a, m, n, scratch, acc)
        a, b, done = a + 4 * _K_PER_FLUSH, b + per_flush * p.block_bytes, done + per_flush
    if p.blocks > per_flush:
        add_totals(acc, totals, _PITCH, m, n)
    locate(grid, 0, top, left, addresses)
    addresses[1] = acc
    call(p.epilogue, addresses, grid.row_strides, grid.column_strides, m, n)
    return 0


@helper
def _dequantize_and_multiply(
    p: FloatArguments, b: int, count: int, a: int, m: int, n: int, floats: int, acc: int
) -> None:
    table, tiles, panel_bytes, done = stack(), ceil_div(m, MAX_MR), p.blocks * p.block_bytes, 0
    while done < count:
        blocks = min(_KC // p.block_size, count - done)
        k = blocks * p.block_size
        for index in range(ceil_div(n, p.pair_width)):
            pair = b + 2 * index * panel_bytes + done * p.block_bytes
            call(p.dequantize, pair, panel_bytes, blocks, floats + 4 * k * index * p.pair_width)
        for tile in range(tiles):
            first, last = partition(m, tiles, tile)
            for row in range(first, last):
                table[row - first] = a + row * p.a_stride + 4 * done * p.block_size
            c = acc + first * _PITCH
            call(p.gemm, table, 1, k, last - first, n, floats, 4 * k * p.nr, c, _PITCH, done, 0, 0)
        done += blocks


class _PairReader(Microkernel):
    format: PanelFormat

    def strips(
        self, code: Code, pair: Num, panel_bytes: Num, vectors: int
    ) -> Iterator[tuple[Num, list[Num]]]:
        """Loop over a pair, `vectors` at a time. Yield the first column and the panels."""
        count = vectors // PANEL_VECTORS
        for first in code.range(0, 2, count):
            panels = [pair + (first + i) * panel_bytes for i in range(count)]
            yield first * self.format.width, panels

    def blocks(
        self, code: Code, panels: list[Num], count: Num
    ) -> Iterator[tuple[Num, list[Columns]]]:
        """Loop over blocks, and yield each one's start along K and its vectors of columns."""
        f, lanes = self.format, code.lanes
        for index in code.range(0, count):
            blocks = [panel + index * f.block_bytes for panel in panels]
            firsts = range(0, f.width, lanes)
            yield (
                index * f.block_size,
                [Columns(code, f, x, i, lanes) for x in blocks for i in firsts],
            )

    def centered(
        self, code: Code, columns: list[Columns], panel_bytes: Num
    ) -> Iterator[tuple[Num, list[Num]]]:
        """Loop over a block, and yield each k with the codes of `columns`, less zero points.

        The same block of the next pair is prefetched meanwhile.
        """
        f, ahead = self.format, 2 * panel_bytes
        for each in columns[::PANEL_VECTORS]:
            each.prefetch_header(ahead)
        for index in code.range(0, f.words):
            for each in columns[::PANEL_VECTORS]:
                each.prefetch_row(index, ahead)
            words = [each.word(index) for each in columns]
            for k in range(f.codes_per_word):
                weights = [self._centered_code(word, k * f.bits) for word in words]
                if f.zero_type:
                    weights = [w - each.zeros() for w, each in zip(weights, columns, strict=True)]
                yield index * f.codes_per_word + k, weights

    def _centered_code(self, word: Num, place: int) -> Num:
        """Return the code from the bit `place` up, less the middle code.

        It needs no shift or conversion: under the right exponent it is a float's units as it lies.
        """
        f, in_half = self.format, place % 16
        power = 2.0 ** (23 - in_half)
        field = word >> (place - in_half) & ((2 * f.middle - 1) << in_half)
        return (field | (150 - in_half) << 23).bits(FLOAT32) - (power + f.middle)


class NBitsGemv(_PairReader):
    """The GEMV of up to `_GEMV_ROWS` rows and one pair of panels."""

    def emit(
        self, code: Code, pair: Num, panel_bytes: Num, blocks: Num, a: Num, a_stride: Num, m: Num,
        c: Num, pitch: Num,
    ) -> None:  # fmt: skip
        for rows in range(_GEMV_ROWS, 0, -1):
            vectors = 2 * PANEL_VECTORS if rows <= 2 else code.processor.level.tile_vectors
            with code.when(m.equals(rows)):
                for column, panels in self.strips(code, pair, panel_bytes, vectors):
                    c_rows = [c + 4 * column + pitch * row for row in range(rows)]
                    for c_row in c_rows:
                        code.store(code.number(0, FLOAT32, vectors * code.lanes), c_row)
                    for start, columns in self.blocks(code, panels, blocks):
                        a_rows = [a + a_stride * row + 4 * start for row in range(rows)]
                        self._add_block(code, a_rows, columns, panel_bytes, c_rows)

    def _add_block(
        self,
        code: Code,
        a_rows: list[Num],
        columns: list[Columns],
        panel_bytes: Num,
        c_rows: list[Num],
    ) -> None:
        """Sum a block's products first, and then scale them once."""
        tile = [[Variable(code.number(0, FLOAT32, code.lanes)) for _ in columns] for _ in a_rows]
        for k, weights in self.centered(code, columns, panel_bytes):
            for row, accs in zip(a_rows, tile, strict=True):
                a = code.load(row, FLOAT32, 4 * k)
                for weight, acc in zip(weights, accs, strict=True):
                    acc.value = weight.fma(a, acc.value)
        for j, each in enumerate(columns):
            scales, offset = each.scales(), 4 * code.lanes * j
            for row, accs in zip(c_rows, tile, strict=True):
                earlier = code.load(row, FLOAT32, offset, code.lanes)
                code.store(accs[j].value.fma(scales, earlier), row, offset)


class Dequantizer(_PairReader):
    """The microkernel that writes blocks of a pair as float32 panels of the widest NR."""

    def emit(self, code: Code, pair: Num, panel_bytes: Num, blocks: Num, floats: Num) -> None:
        vectors, vector_bytes = code.processor.level.tile_vectors, 4 * code.lanes
        for column, panels in self.strips(code, pair, panel_bytes, vectors):
            first = floats + column * blocks * (4 * self.format.block_size)
            for start, columns in self.blocks(code, panels, blocks):
                scales = [each.scales() for each in columns]
                for k, weights in self.centered(code, columns, panel_bytes):
                    row = first + (start + k) * (vectors * vector_bytes)
                    for j, (weight, scale) in enumerate(zip(weights, scales, strict=True)):
                        code.store(weight * scale, row, j * vector_bytes)
