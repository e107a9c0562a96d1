"""`Grid`, by which kernels locate their operands, and the kernel that only calls a microkernel."""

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
    kernel,
    stack,
)


class Grid(NamedTuple):
    """Operands of one shape, [*outer, rows, columns]. Strides are in bytes."""

    operands: Size
    origins: Int64s
    outer_rank: Size
    outer_extents: Int64s
    outer_strides: Int64s  # [axis, operand]
    row_strides: Int64s
    column_strides: Int64s
    matrices: Size
    rows: Size
    columns: Size


@helper
def locate(grid: Grid, matrix: int, row: int, column: int, addresses: Int64s) -> None:
    """Put the address of each operand's element into `addresses`."""
    for i in range(grid.operands):
        addresses[i] = grid.origins[i] + row * grid.row_strides[i] + column * grid.column_strides[i]
    for axis in range(grid.outer_rank - 1, -1, -1):
        matrix, index = divmod(matrix, grid.outer_extents[axis])
        for i in range(grid.operands):
            addresses[i] += index * grid.outer_strides[axis * grid.operands + i]


@helper
def zero_bytes(start: int, size: int) -> None:
    """Clear `size` bytes, which are a multiple of 4."""
    values = elements(start, np.float32)
    for i in range(size // 4):
        values[i] = 0


@helper
def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


class Blockwise(NamedTuple):
    """A microkernel, and the blocks of `matrices` × `rows` × `columns` that are its tasks."""

    grid: Grid
    microkernel: Address
    matrices: Size
    rows: Size
    columns: Size
    streaming: Address = 0
    """A stand-in for `microkernel` with non-temporal stores, or 0."""
    pairs: Size = 1
    """The number of merged copies. Their operands come in pairs, which take turns on a block."""
    pairs_per_call: Size = 1
    """The pairs that one call copies. The last call repeats some, if it would have too few."""


@kernel
def blockwise(s: Blockwise, task: int, scratch: int) -> int:
    grid, addresses, microkernel = s.grid, stack(), s.streaming or s.microkernel
    task, column_block = divmod(task, ceil_div(grid.columns, s.columns))
    matrix_block, row_block = divmod(task, ceil_div(grid.rows, s.rows))
    first, row, column = matrix_block * s.matrices, row_block * s.rows, column_block * s.columns
    rows, columns = min(s.rows, grid.rows - row), min(s.columns, grid.columns - column)
    for matrix in range(first, min(first + s.matrices, grid.matrices)):
        locate(grid, matrix, row, column, addresses)
        for turn in range(ceil_div(s.pairs, s.pairs_per_call)):
            pair = min(turn * s.pairs_per_call, s.pairs - s.pairs_per_call)
            origins = address(addresses) + 16 * pair
            call(microkernel, origins, grid.row_strides, grid.column_strides, rows, columns)
    return 0
