"""The time loop of RNN, GRU and LSTM, for one direction and a tile of sequences."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import (
    Address,
    Int64s,
    Size,
    call,
    copy_bytes,
    elements,
    helper,
    kernel,
    stack,
)
from interp.backends.cpu.elementwise.kernel import Grid, locate
from interp.backends.cpu.gemm.kernel import partition
from interp.backends.cpu.indexing.gather_kernel import status_of

_Y, _HIDDEN, _MEMORY, _PROJECTED, _BIAS, _PEEPHOLES, _WEIGHTS = range(7)


class Recall(NamedTuple):
    """The product of the hidden state and each gate's weights. Its sums are in scratch memory."""

    tile: Address
    gates: Size
    gate_stride: Size
    """The bytes from one gate's packed weights to the next's."""
    panel_stride: Size
    gate_pitch: Size
    row_pitch: Size


class Unrolling(NamedTuple):
    grid: Grid
    """As [directions, steps, batch, hidden]: the result, the two states, which change in place, the
    projected input, the recurrent bias, the peepholes and the packed weights."""
    row_blocks: Size
    directions: Size
    round_steps: Size
    """The time steps of one task. The next round of tasks goes on, so that a run can stop."""
    lengths: Int64s
    is_reversed: Size
    recall: Recall
    updates: Int64s
    """For each direction, the microkernel that computes the next states."""
    resets: Int64s
    """For each direction 0, or a microkernel that puts in place of the last gate but one what the
    last
    gate multiplies instead of the hidden state."""


@kernel
def recurrence(u: Unrolling, task: int, scratch: int) -> int:
    grid, recall, at = u.grid, u.recall, stack()
    round_, within = divmod(task, u.directions * u.row_blocks)
    direction, row_block = divmod(within, u.row_blocks)
    top, bottom = partition(grid.rows, u.row_blocks, row_block)
    steps, reset, last = grid.outer_extents[1], u.resets[direction], recall.gates - 1
    for row in range(top, bottom):
        if not 0 <= u.lengths[row] <= steps:
            return status_of(u.lengths[row])
        if u.lengths[row] == 0:
            locate(grid, direction * steps, row, 0, at)
            _clear(at[_HIDDEN], grid.columns)
            _clear(at[_MEMORY], grid.columns)
    for count in range(round_ * u.round_steps, min((round_ + 1) * u.round_steps, steps)):
        step = steps - 1 - count if direction == 1 or u.is_reversed else count
        matrix = direction * steps + step
        locate(grid, matrix, top, 0, at)
        weights, state, pitch = at[_WEIGHTS], at[_HIDDEN], grid.row_strides[_HIDDEN]
        for gate in range(recall.gates):
            if reset and gate == last:
                for row in range(top, bottom):
                    locate(grid, matrix, row, 0, at)
                    _apply(u, reset, at, scratch + (row - top) * recall.row_pitch)
                state, pitch = scratch + (last - 1) * recall.gate_pitch, recall.row_pitch
            _multiply(u, gate, state, pitch, bottom - top, weights, scratch)
        for row in range(top, bottom):
            locate(grid, matrix, row, 0, at)
            if step < u.lengths[row]:
                _apply(u, u.updates[direction], at, scratch + (row - top) * recall.row_pitch)
                copy_bytes(at[_Y], at[_HIDDEN], 4 * grid.columns)
            else:
                _clear(at[_Y], grid.columns)
    return 0


@helper
def _multiply(
    u: Unrolling, gate: int, state: int, pitch: int, rows: int, weights: int, sums: int
) -> None:
    table, r, size = stack(), u.recall, u.grid.columns
    for row in range(rows):
        table[row] = state + row * pitch
    call(
        r.tile,
        table, 1, size, rows, size, weights + gate * r.gate_stride, r.panel_stride,
        sums + gate * r.gate_pitch, r.row_pitch, 0, 0, 0,
    )  # fmt: skip


@helper
def _apply(u: Unrolling, microkernel: int, at: Int64s, sums: int) -> None:
    call(
        microkernel,
        u.grid.columns, sums, u.recall.gate_pitch,
        at[_PROJECTED], at[_BIAS], at[_PEEPHOLES], at[_HIDDEN], at[_MEMORY],
    )  # fmt: skip


@helper
def _clear(address: int, count: int) -> None:
    row = elements(address, np.float32)
    for i in range(count):
        row[i] = 0
