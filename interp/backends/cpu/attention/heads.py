"""What the kernels of attention and of its gradient share."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import (
    Address,
    Int64s,
    Size,
    address,
    call,
    elements,
    helper,
    stack,
)
from interp.backends.cpu.elementwise.kernel import Grid

RESULT, QUERIES, KEYS, VALUES, STARTS, ENDS, MASK, VISIBLE, SINKS, STATISTICS, OWN = range(11)
"""The first operands of the grid, whose rows are queries and whose columns are keys.

A matrix's statistics are the peak of each query, and then the reciprocal of each one's total.
"""


class Heads(NamedTuple):
    """The vectors of the queries, keys or values, and the microkernel that finds their
    magnitude."""

    size: Size
    stride: Size
    step: Size
    """From one vector to the next."""
    magnitude: Address


@helper
def terms(words: Int64s) -> int:
    """Return the address of the words for the mask and the operands after it."""
    return int(address(words)) + 8 * MASK


@helper
def shift(grid: Grid, origins: Int64s, row: int, column: int, addresses: Int64s) -> None:
    """Do what `locate` does, from the addresses of a matrix, and without its divisions."""
    for i in range(grid.operands):
        addresses[i] = origins[i] + row * grid.row_strides[i] + column * grid.column_strides[i]


@helper
def keys_read(grid: Grid, at: Int64s, starts: int, queries: int) -> tuple[int, int]:
    """Return the span of some queries' ranges, which operand `starts` and the next one give."""
    first, last = grid.columns, 0
    start_step, end_step = grid.row_strides[starts], grid.row_strides[starts + 1]
    for row in range(queries if start_step or end_step else 1):
        start = max(elements(at[starts] + row * start_step, np.int64)[0], 0)
        end = min(elements(at[starts + 1] + row * end_step, np.int64)[0], grid.columns)
        if start < end:
            first, last = min(first, start), max(last, end)
    return first, last


@helper
def pack_ranges(grid: Grid, at: Int64s, queries: int, rows: int, pitch: int) -> None:
    """Write the starts and the ends of some queries as two rows of int32. Spare lanes get 0."""
    for side in range(2):
        row, step = elements(rows + side * pitch, np.int32), grid.row_strides[STARTS + side]
        for lane in range(pitch // 4):
            bound = elements(at[STARTS + side] + lane * step, np.int64)[0] if lane < queries else 0
            row[lane] = min(max(bound, 0), grid.columns)


@helper
def magnitude(heads: Heads, origin: int, count: int) -> float:
    """Return the greatest absolute value in `count` vectors, or NaN if they hold one."""
    bits = address(stack())
    sweep_pair(heads.magnitude, (bits, 0, 0), (origin, heads.step, heads.stride), count, heads.size)
    return float(elements(bits, np.float32)[0])


@helper
def clear(start: int, size: int) -> None:
    words = elements(start, np.int32)
    for i in range(size // 4):
        words[i] = 0


@helper
def sweep_pair(
    microkernel: int, y: tuple[int, int, int], x: tuple[int, int, int], rows: int, columns: int
) -> None:
    """Call a block microkernel on two operands: each an address, a row stride and a column
    stride."""
    words = stack()
    for i in range(3):
        words[2 * i], words[2 * i + 1] = y[i], x[i]
    call(microkernel, words, address(words) + 16, address(words) + 32, rows, columns)
