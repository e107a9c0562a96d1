"""RNN, GRU and LSTM: one GEMM for the inputs of all time steps, and then the time loop."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.kernel import (
    Address,
    Int64s,
    Size,
    call,
    copy_bytes,
    helper,
    kernel,
    stack,
)
from interp.backends.cpu.elementwise.kernel import Grid, locate, zero_bytes
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.backends.cpu.gemm.kernel import partition
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel
from interp.backends.cpu.gemm.packing import PackedMatrix, pack_at_run_time, pack_constant
from interp.backends.cpu.gemm.tiling import GemmProblem, choose_nr, launch_gemm, matrix_rows
from interp.backends.cpu.indexing.gather import index_of, status_of
from interp.backends.cpu.rnn.cells import cell_microkernels
from interp.backends.cpu.target import MAX_MR
from interp.ir.dims import Dim, ceil_div, maximum, minimum, product
from interp.ir.dtypes import FLOAT32, INT32, INT64, DType
from interp.ir.graph import Node, Value
from interp.ops.nn.recurrence import Recurrence
from interp.program.calls import Call, derive, named
from interp.program.copies import dense, dense_indices, reshaped
from interp.program.expressions import Accumulator, Apply, Epilogue
from interp.program.tables import progression
from interp.program.view import View

_WEIGHTS_PER_TASK = 1 << 26
"""The weights that a task reads over its time steps: some milliseconds' work."""
_MAX_STEPS_PER_TASK = 4096
_Y, _HIDDEN, _CELL, _PROJECTED, _BIAS, _PEEPHOLES, _WEIGHTS = range(7)
"""The kernel's operands: the result, the two states, which change in place, `x @ Wᵀ` with its
bias, the recurrent bias, the peepholes and the packed `Rᵀ`."""


def _is_supported(node: Node) -> bool:
    x, *others = (value.tensor.dtype for value in node.operands)
    return x == FLOAT32 and all(dtype in (FLOAT32, INT32, INT64) for dtype in others)


@rule("RNN", "GRU", "LSTM", accepts=_is_supported, several_outputs=True)
def _recurrence(build: Builder, node: Node) -> list[View]:
    op, (x, w, r) = node.op_as(Recurrence), node.operands[:3]
    given_bias, lengths, *initial, peepholes = node.padded_inputs(8)[3:]
    steps, batch = x.tensor.shape[op.layout], x.tensor.shape[1 - op.layout]
    directions, width, hidden = r.tensor.shape
    shape = (directions, steps, batch, hidden)

    bias = _optional(build, given_bias, FLOAT32, (directions, 1, 1, 2 * width), 0)
    projected = _projection(build, build.view(x), w, bias.narrowed(-1, 0, width))
    weights = _pack_transposed(build, r, (directions, op.gates, hidden, hidden))
    # A time step's directions lie side by side, so that concatenating them is free.
    y = build.empty(FLOAT32, shape, [2, 1, 0, 3] if op.layout else [1, 2, 0, 3])
    states = [_state(build, op, s, (directions, batch, hidden)) for s in initial[: op.state_count]]
    operands = (
        y,
        *(reshaped(build, states[i], (directions, 1, batch, hidden)) for i in (0, -1)),
        projected.moved(1, 1 + op.layout),
        bias.narrowed(-1, width, width),
        _optional(build, peepholes, FLOAT32, (directions, 1, 1, 3 * hidden), 0),
        weights.view.narrowed(1, 0, 1),
    )
    # Threads that the directions leave idle take smaller tiles.
    threads = minimum(batch, build.target.threads // op.directions)
    row_blocks = maximum(ceil_div(batch, MAX_MR), threads)
    per_round = directions * row_blocks
    steps_per_task, tasks = derive(_rounds, 2, steps, op.gates * hidden * hidden, per_round)
    gate_stride = 4 * weights.nr * ceil_div(hidden, weights.nr)
    cells = [cell_microkernels(op, d, has_peepholes=bool(peepholes)) for d in range(op.directions)]
    arguments = RnnArguments(
        grid_of([view.narrowed(-1, 0, 1).broadcast(shape) for view in operands]),
        row_blocks,
        directions,
        steps_per_task,
        lengths=_optional(build, lengths, INT64, (batch,), steps),
        is_reversed=op.direction == "reverse",
        gemm=GemmMicrokernel(weights.nr // build.lanes),
        gates=op.gates,
        weight_stride=weights.view.strides[1],
        panel_stride=4 * weights.nr * hidden,
        gate_stride=gate_stride,
        pitch=op.gates * gate_stride + 64,  # A power of two would crowd a few cache sets.
        updates=[update for update, _ in cells],
        resets=[reset or 0 for _, reset in cells],
    )
    build.launch(
        recurrence,
        arguments,
        tasks,
        writes=[y, *states],
        reads=[*states, projected, weights.panels],
        scratch=MAX_MR * arguments.pitch,
        round=per_round,
        errors=(Call.of(_length_error, steps),),
    )
    return [view.moved(-2, 0) if op.layout else view for view in (y.moved(0, 1), *states)]


@named
def _length_error(steps: int, status: int) -> str:
    return f"the sequence length {index_of(status)} is outside [0, {steps}]"


@named
def _rounds(steps: int, weights: int, per_round: int) -> tuple[int, int]:
    """Return the time steps of a task, and the number of tasks."""
    steps_per_task = min(1 + _WEIGHTS_PER_TASK // (weights + 1), _MAX_STEPS_PER_TASK)
    return steps_per_task, per_round * max(-(-steps // steps_per_task), 1)


def _optional(
    build: Builder, value: Value | None, dtype: DType, shape: Sequence[Dim], default: Dim
) -> View:
    """Return an optional input as a dense view, which holds `default` if it is absent."""
    if value is None:
        return build.sized(dtype, shape, progression, product(shape), default, 0)
    view = (dense_indices if dtype == INT64 else dense)(build, build.view(value))
    return reshaped(build, view, shape)


def _state(build: Builder, op: Recurrence, initial: Value | None, shape: Sequence[Dim]) -> View:
    """Return a copy of an initial state for the loop to update, in the result's layout."""
    state = build.empty(FLOAT32, shape, [1, 0, 2] if op.layout else None)
    zero = build.constant(np.zeros((), FLOAT32))
    return build.compute(state, build.view(initial).moved(0, op.layout) if initial else zero)


def _pack_transposed(build: Builder, weights: Value, shape: tuple[Dim, ...]) -> PackedMatrix:
    """Pack weights of `shape`, which is [*outer, N, K], as the B of a GEMM."""
    nr = choose_nr(build, shape[-2])
    if weights.constant is not None:
        outer = len(shape) - 2
        order = [*range(outer), outer + 1, outer]
        return pack_constant(build, weights.constant, shape, order, outer, nr)
    packed = pack_at_run_time(build, reshaped(build, build.view(weights), shape).moved(-2, -1), nr)
    return packed._replace(view=packed.view.broadcast((*shape[:-2], 1, shape[-2])))


def _projection(build: Builder, x: View, w: Value, bias: View) -> View:
    """Return `x @ Wᵀ + bias`, as [directions, *x.shape[:2], gates × hidden]."""
    directions, width, k = w.tensor.shape
    rows = reshaped(build, x if x.is_adjacent(-1) else dense(build, x), (product(x.shape[:2]), k))
    problem = GemmProblem(
        a=rows,
        a_origins=rows.narrowed(0, 0, 1).narrowed(1, 0, 1),
        indirection=matrix_rows(rows.strides[0]),
        k=k,
        b=_pack_transposed(build, w, w.tensor.shape),
        shape=(directions, *x.shape[:2], width),
        order=range(4),
        arrange=lambda view: reshaped(build, view, (directions, rows.shape[0], width)),
    )
    epilogue = Epilogue(Apply("Add", FLOAT32, (Accumulator(FLOAT32), bias)))
    return launch_gemm(build, problem, epilogue, "matmul")


class RnnArguments(NamedTuple):
    grid: Grid
    """The operands from `_Y` to `_WEIGHTS`, as [directions, steps, batch, hidden]."""
    row_blocks: Size
    directions: Size
    steps_per_task: Size
    """The time steps of one round of tasks. A run can stop between rounds."""
    lengths: Int64s
    is_reversed: Size
    gemm: Address
    """The microkernel for `hidden @ Rᵀ`. Scratch memory holds its accumulators."""
    gates: Size
    weight_stride: Size  # From gate to gate.
    panel_stride: Size
    gate_stride: Size
    pitch: Size
    """With `gate_stride`, the strides of the accumulators, which are [rows, gates, hidden]."""
    updates: Int64s
    """For each direction, its cell."""
    resets: Int64s
    """For each direction, a `GruReset` or 0."""


@kernel
def recurrence(a: RnnArguments, task: int, scratch: int) -> int:
    """Run some time steps of one direction, for a block of the batch's sequences."""
    grid, at = a.grid, stack()
    round_, within = divmod(task, a.directions * a.row_blocks)
    direction, row_block = divmod(within, a.row_blocks)
    top, bottom = partition(grid.rows, a.row_blocks, row_block)
    steps, reset, last = grid.outer_extents[1], a.resets[direction], a.gates - 1
    for row in range(top, bottom):
        if not 0 <= a.lengths[row] <= steps:
            return status_of(a.lengths[row])
        if a.lengths[row] == 0:
            locate(grid, direction * steps, row, 0, at)
            zero_bytes(at[_HIDDEN], 4 * grid.columns)
            zero_bytes(at[_CELL], 4 * grid.columns)
    for count in range(round_ * a.steps_per_task, min((round_ + 1) * a.steps_per_task, steps)):
        step = steps - 1 - count if direction == 1 or a.is_reversed else count
        matrix = direction * steps + step
        locate(grid, matrix, top, 0, at)
        weights, state, stride = at[_WEIGHTS], at[_HIDDEN], grid.row_strides[_HIDDEN]
        for gate in range(a.gates):
            if reset and gate == last:
                for row in range(top, bottom):
                    locate(grid, matrix, row, 0, at)
                    _run_cell(a, reset, at, scratch + (row - top) * a.pitch)
                state, stride = scratch + (last - 1) * a.gate_stride, a.pitch
            _multiply(a, gate, state, stride, bottom - top, weights, scratch)
        for row in range(top, bottom):
            locate(grid, matrix, row, 0, at)
            if step < a.lengths[row]:
                _run_cell(a, a.updates[direction], at, scratch + (row - top) * a.pitch)
                copy_bytes(at[_Y], at[_HIDDEN], 4 * grid.columns)
            else:
                zero_bytes(at[_Y], 4 * grid.columns)
    return 0


@helper
def _multiply(
    a: RnnArguments, gate: int, state: int, stride: int, rows: int, weights: int, acc: int
) -> None:
    table, size = stack(), a.grid.columns
    for row in range(rows):
        table[row] = state + row * stride
    call(
        a.gemm, table, 1, size, rows, size, weights + gate * a.weight_stride, a.panel_stride,
        acc + gate * a.gate_stride, a.pitch, 0, 0, 0,
    )  # fmt: skip


@helper
def _run_cell(a: RnnArguments, microkernel: int, at: Int64s, acc: int) -> None:
    call(
        microkernel, a.grid.columns, acc, a.gate_stride,
        at[_PROJECTED], at[_BIAS], at[_PEEPHOLES], at[_HIDDEN], at[_CELL],
    )  # fmt: skip
