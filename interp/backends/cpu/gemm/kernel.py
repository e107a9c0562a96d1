"""The GEMM kernel: the loops around the microkernel, and its indirection buffer."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import (
    Address,
    Int64s,
    Size,
    call,
    elements,
    helper,
    kernel,
    stack,
)
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate
from interp.backends.cpu.target import BYTES_PER_PREFETCH, MAX_MR

BLOCKS_PER_FLUSH = 32
"""How many blocks of K add up in float32. Longer sums are flushed to totals in float64."""


class WindowAxis(NamedTuple):
    count: Size
    step: Size
    """The operator's stride."""
    start: Size
    """The position of the very first tap, which padding makes negative."""
    size: Size
    reach: Size
    """The distance from a window's first tap to its last."""
    stride: Size
    """The bytes from one position to the next."""


class Indirection(NamedTuple):
    """Where the rows of A lie. They are numbered through images, then z, y and x."""

    is_matrix: Size
    """Whether row `r` is simply `r * image_stride` bytes on."""
    image_stride: Size
    z: WindowAxis
    y: WindowAxis
    x: WindowAxis
    taps: Size
    tap_offsets: Int64s
    tap_positions: Int64s
    """The z, y and x of each tap within the window."""
    padding: Address
    """The row that taps outside the image read."""


class Blocking(NamedTuple):
    """Cache blocking. A task is a block of M by `nc` columns, and reads B in blocks of K."""

    m_blocks: Size
    nc: Size
    taps: Size
    kc: Size
    """The length of a block of K, for each of its `taps` taps."""
    epilogue_rows: Size
    """The fewest rows in a call of the epilogue, except a task's last."""
    totals_offset: Size
    """The bytes from the accumulators to their float64 totals, or 0 if there are none."""


class GemmArguments(NamedTuple):
    grid: Grid
    """The result, the accumulators and the epilogue's other operands; then A and B."""
    indirection: Indirection
    k: Size
    mr: Size
    nr: Size
    blocking: Blocking
    microkernel: Address
    epilogue: Address


@kernel
def gemm(p: GemmArguments, task: int, scratch: int) -> int:
    """Compute one block of C. Each block of B stays in L2 while the tiles pass over it.

    The accumulators go to scratch memory, where the epilogue reads them while they are in L1.
    """
    grid, block, a_rows, addresses = p.grid, p.blocking, p.indirection, stack()
    task, n_block = divmod(task, ceil_div(grid.columns, block.nc))
    matrix, m_block = divmod(task, block.m_blocks)
    top, bottom = partition(grid.rows, block.m_blocks, m_block)
    left = n_block * block.nc
    n, tiles = min(block.nc, grid.columns - left), ceil_div(bottom - top, p.mr)
    height, taller = divmod(bottom - top, tiles)
    locate(grid, matrix, 0, left, addresses)
    a, b = addresses[grid.operands - 2], addresses[grid.operands - 1]

    table, acc = elements(scratch, np.int64), scratch + indirection_bytes(block.taps)
    pitch, row_bytes, whole_k = grid.row_strides[1], 4 * p.nr, a_rows.taps * p.k
    panel_stride = whole_k * row_bytes
    splits_k = block.taps * block.kc < whole_k
    ahead_step = prefetch_step(tiles)
    done, k_block, totals = 0, 0, acc + block.totals_offset
    while done < whole_k:
        tap, k = divmod(done, p.k)
        taps, kc = min(block.taps, a_rows.taps - tap), min(block.kc, p.k - k)
        b_block, length = b + done * row_bytes, taps * kc
        is_last = done + length == whole_k
        flushes, unflushed = 0, k_block
        if block.totals_offset:
            flushes, unflushed = divmod(k_block, BLOCKS_PER_FLUSH)
        if flushes and not unflushed:
            flush_to_totals(acc, totals, pitch, bottom - top, n, flushes == 1)
        to_next_block = length * row_bytes
        if is_last:  # The next task has the next columns, or the first ones for further rows.
            wraps = left + n == grid.columns and bottom < grid.rows
            to_next_block = ceil_div(-left if wraps else n, p.nr) * panel_stride - done * row_bytes
        row, finished, shiftable = top, top, 0
        for tile in range(tiles):
            m = height + (tile < taller)
            if m <= shiftable:
                _shift_indirection(a_rows, height + (tile <= taller), taps, table)
                shiftable -= m
            else:
                shiftable = fill_indirection(a_rows, a + 4 * k, row, m, tap, taps, table)
            strip = acc + (finished - top) * pitch * splits_k
            ahead = to_next_block + tile * length * row_bytes // BYTES_PER_PREFETCH * ahead_step
            call(
                p.microkernel,
                table, taps, kc, m, n, b_block, panel_stride,
                strip + (row - finished) * pitch, pitch, unflushed, ahead, ahead_step,
            )  # fmt: skip
            row += m
            if is_last and (row - finished >= block.epilogue_rows or row == bottom):
                locate(grid, matrix, finished, left, addresses)
                if flushes:
                    add_totals(strip, totals + 2 * (strip - acc), pitch, row - finished, n)
                addresses[1], m, finished = strip, row - finished, row
                call(p.epilogue, addresses, grid.row_strides, grid.column_strides, m, n)
        done, k_block = done + length, k_block + 1
    return 0


@helper
def partition(total: int, parts: int, index: int) -> tuple[int, int]:
    """Return the bounds of one of the nearly equal parts of `range(total)`."""
    return total * index // parts, total * (index + 1) // parts


@helper
def prefetch_step(tiles: int) -> int:
    """Return the step with which `tiles` tiles share the prefetching of the next block evenly."""
    return min(ceil_div(BYTES_PER_PREFETCH, tiles), 64)


@helper
def flush_to_totals(acc: int, totals: int, pitch: int, m: int, n: int, is_first: bool) -> None:
    """Add float32 accumulators to their float64 totals, whose rows lie twice `pitch` apart."""
    for row in range(m):
        part = elements(acc + row * pitch, np.float32)
        total = elements(totals + 2 * row * pitch, np.float64)
        for i in range(n):
            total[i] = part[i] + (0.0 if is_first else total[i])


@helper
def add_totals(acc: int, totals: int, pitch: int, m: int, n: int) -> None:
    """Add the float64 totals to the last blocks' accumulators."""
    for row in range(m):
        part = elements(acc + row * pitch, np.float32)
        total = elements(totals + 2 * row * pitch, np.float64)
        for i in range(n):
            part[i] += total[i]


@helper
def indirection_bytes(taps: int) -> int:
    return ceil_div(taps * MAX_MR, 8) * 64


@helper
def fill_indirection(
    w: Indirection, origin: int, row: int, rows: int, first_tap: int, taps: int, table: Int64s
) -> int:
    """Fill the indirection buffer, [taps, MAX_MR]. Only the first `rows` of a tap are valid.

    Return how many of the following rows `_shift_indirection` can reach.
    """
    if w.is_matrix:
        for r in range(MAX_MR):
            table[r] = origin + (row + min(r, rows - 1)) * w.image_stride
        return 1 << 62
    line, column = divmod(row, w.x.count)
    r, x, is_shiftable = 0, 0, column + rows <= w.x.count
    while r < rows:
        plane, y = divmod(line, w.y.count)
        image, z = divmod(plane, w.z.count)
        z, y = w.z.start + z * w.z.step, w.y.start + y * w.y.step
        base = origin + image * w.image_stride + z * w.z.stride + y * w.y.stride
        line_inside = _is_inside(w.z, z, z + w.z.reach) and _is_inside(w.y, y, y + w.y.reach)
        while r < rows and column < w.x.count:
            x = w.x.start + column * w.x.step
            for tap in range(taps):
                table[tap * MAX_MR + r] = base + x * w.x.stride + w.tap_offsets[first_tap + tap]
            if not (line_inside and _is_inside(w.x, x, x + w.x.reach)):
                is_shiftable = False
                for tap in range(taps):
                    if not _is_tap_inside(w, first_tap + tap, z, y, x):
                        table[tap * MAX_MR + r] = w.padding
            r, column = r + 1, column + 1
        if is_shiftable:
            return min((w.x.size - 1 - w.x.reach - x) // w.x.step, w.x.count - column)
        line, column = line + 1, 0
    return 0


@helper
def _shift_indirection(w: Indirection, rows: int, taps: int, table: Int64s) -> None:
    """Advance the indirection buffer by `rows` rows, which is cheaper than filling it again."""
    distance = rows * (w.image_stride if w.is_matrix else w.x.step * w.x.stride)
    for tap in range(taps):
        for r in range(MAX_MR):
            table[tap * MAX_MR + r] += distance


@helper
def _is_inside(axis: WindowAxis, first: int, last: int) -> bool:
    return first >= 0 and last < axis.size


@helper
def _is_tap_inside(w: Indirection, tap: int, z: int, y: int, x: int) -> bool:
    at = w.tap_positions
    z, y, x = z + at[3 * tap], y + at[3 * tap + 1], x + at[3 * tap + 2]
    return _is_inside(w.z, z, z) and _is_inside(w.y, y, y) and _is_inside(w.x, x, x)
