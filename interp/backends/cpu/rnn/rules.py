"""RNN, GRU and LSTM: one product for the inputs of all time steps, and then the loop."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel
from interp.backends.cpu.gemm.packing import PackedMatrix, pack_at_run_time, pack_constant
from interp.backends.cpu.gemm.tiling import GemmProblem, choose_nr, launch_gemm, matrix_rows
from interp.backends.cpu.indexing.gather_kernel import index_of
from interp.backends.cpu.rnn.kernel import Recall, Unrolling, recurrence
from interp.backends.cpu.rnn.microkernels import Gates, GruGates, GruReset, LstmGates, RnnGates
from interp.backends.cpu.target import TILE_ROWS
from interp.ir.dims import Dim, ceil_div, maximum, minimum, product
from interp.ir.dtypes import FLOAT32, INT32, INT64, DType
from interp.ir.graph import Node, Value
from interp.ops.nn.cells import GRU, LSTM
from interp.ops.nn.recurrence import Recurrence
from interp.program.calls import Call, derive, named
from interp.program.copies import dense, dense_indices, reshaped
from interp.program.expressions import Accumulator, Apply, Epilogue
from interp.program.tables import progression
from interp.program.view import View

_WEIGHTS_PER_TASK = 1 << 26
"""A task multiplies its rows by about this many weights, which takes some milliseconds."""
_MOST_STEPS_PER_TASK = 4096


def _is_supported(node: Node) -> bool:
    x, *others = (value.tensor.dtype for value in node.operands)
    return x == FLOAT32 and all(dtype in (FLOAT32, INT32, INT64) for dtype in others)


@rule("RNN", "GRU", "LSTM", accepts=_is_supported, several_outputs=True)
def _recurrence(build: Builder, node: Node) -> list[View]:
    """A step's directions are laid out side by side, so that joining them is free."""
    op, (x, w, r) = node.op_as(Recurrence), node.operands[:3]
    given_bias, lengths, *initial, peepholes = (*node.inputs[3:], *[None] * 5)[:5]
    steps, batch = x.tensor.shape[op.layout], x.tensor.shape[1 - op.layout]
    directions, width, hidden = r.tensor.shape
    shape = (directions, steps, batch, hidden)

    bias = _filled(build, given_bias, FLOAT32, (directions, 1, 1, 2 * width), 0)
    projected = _projection(build, build.view(x), w, bias.narrowed(-1, 0, width))
    weights = _transposed_weights(build, r, (directions, op.gates, hidden, hidden))
    y = build.empty(FLOAT32, shape, [2, 1, 0, 3] if op.layout else [1, 2, 0, 3])
    states = [
        _state(build, op, value, (directions, batch, hidden)) for value in initial[: op.state_count]
    ]
    operands = (
        y,
        *(reshaped(build, states[i], (directions, 1, batch, hidden)) for i in (0, -1)),
        projected.moved(1, 1 + op.layout),
        bias.narrowed(-1, width, width),
        _filled(build, peepholes, FLOAT32, (directions, 1, 1, 3 * hidden), 0),
        weights.view.narrowed(1, 0, 1),
    )
    # Threads that the directions leave idle take smaller tiles.
    row_blocks = maximum(
        ceil_div(batch, TILE_ROWS), minimum(batch, build.target.threads // op.directions)
    )
    lanes = directions * row_blocks
    round_steps, tasks = derive(_rounds, 2, steps, op.gates * hidden * hidden, lanes)
    recall = _recall(build, weights, op.gates, hidden)
    microkernels = [
        _microkernels(op, d, has_peepholes=bool(peepholes)) for d in range(op.directions)
    ]
    arguments = Unrolling(
        grid_of([view.narrowed(-1, 0, 1).broadcast(shape) for view in operands]),
        row_blocks,
        directions,
        round_steps,
        _filled(build, lengths, INT64, (batch,), steps),
        op.direction == "reverse",
        recall,
        updates=[update for update, _ in microkernels],
        resets=[reset or 0 for _, reset in microkernels],
    )
    fields: dict[str, Any] = {"writes": [y, *states], "reads": [*states, projected, weights.panels]}
    fields |= {"scratch": TILE_ROWS * recall.row_pitch, "round": lanes}
    build.launch(recurrence, arguments, tasks, errors=(Call.of(_length_error, steps),), **fields)
    return [view.moved(-2, 0) if op.layout else view for view in (y.moved(0, 1), *states)]


@named
def _length_error(steps: int, status: int) -> str:
    return f"the sequence length {index_of(status)} is outside [0, {steps}]"


@named
def _rounds(steps: int, weights: int, lanes: int) -> tuple[int, int]:
    """Return the time steps of a task, and the number of tasks."""
    round_steps = min(1 + _WEIGHTS_PER_TASK // (weights + 1), _MOST_STEPS_PER_TASK)
    return round_steps, lanes * max(-(-steps // round_steps), 1)


def _filled(
    build: Builder, value: Value | None, dtype: DType, shape: Sequence[Dim], default: Dim
) -> View:
    """An optional input, without gaps."""
    if value is None:
        return build.sized(dtype, shape, progression, product(shape), default, 0)
    view = (dense_indices if dtype == INT64 else dense)(build, build.view(value))
    return reshaped(build, view, shape)


def _state(build: Builder, op: Recurrence, initial: Value | None, shape: Sequence[Dim]) -> View:
    """A copy for the loop to change, as [directions, batch, hidden], in the result's layout."""
    state = build.empty(FLOAT32, shape, [1, 0, 2] if op.layout else None)
    zero = build.constant(np.zeros((), FLOAT32))
    return build.compute(state, build.view(initial).moved(0, op.layout) if initial else zero)


def _transposed_weights(build: Builder, weights: Value, shape: tuple[Dim, ...]) -> PackedMatrix:
    """`shape` is [*outer, columns, depth]."""
    width = choose_nr(build, shape[-2])
    if weights.constant is not None:
        outer = len(shape) - 2
        order = [*range(outer), outer + 1, outer]
        return pack_constant(build, weights.constant, shape, order, outer, width)
    packed = pack_at_run_time(
        build, reshaped(build, build.view(weights), shape).moved(-2, -1), width
    )
    return packed._replace(view=packed.view.broadcast((*shape[:-2], 1, shape[-2])))


def _projection(build: Builder, x: View, w: Value, bias: View) -> View:
    """`x @ Wᵀ + bias`, as [directions, *x.shape[:2], gates × hidden]."""
    directions, width, depth = w.tensor.shape
    rows = reshaped(
        build, x if x.is_adjacent(-1) else dense(build, x), (x.shape[0] * x.shape[1], depth)
    )
    weights = _transposed_weights(build, w, w.tensor.shape)
    contraction = GemmProblem(
        a=rows,
        a_origins=rows.narrowed(0, 0, 1).narrowed(1, 0, 1),
        indirection=matrix_rows(rows.strides[0]),
        k=depth,
        b=weights,
        shape=(directions, *x.shape[:2], width),
        order=range(4),
        arrange=lambda view: reshaped(build, view, (directions, rows.shape[0], width)),
    )
    epilogue = Epilogue(Apply("Add", FLOAT32, (Accumulator(FLOAT32), bias)))
    return launch_gemm(build, contraction, epilogue, "matmul")


def _recall(build: Builder, weights: PackedMatrix, gates: int, hidden: Dim) -> Recall:
    gate_pitch = 4 * weights.nr * ceil_div(hidden, weights.nr)
    return Recall(
        GemmMicrokernel(weights.nr // build.lanes),
        gates,
        gate_stride=weights.view.strides[1],
        panel_stride=4 * weights.nr * hidden,
        gate_pitch=gate_pitch,
        row_pitch=gates * gate_pitch + 64,  # A power of two would crowd a few cache sets.
    )


def _microkernels(
    op: Recurrence, direction: int, *, has_peepholes: bool
) -> tuple[Gates, Gates | None]:
    """One direction's update, and its reset if it has one."""
    common = tuple(op.activations_of(direction)), op.clip
    if isinstance(op, LSTM):
        return LstmGates(*common, op.input_forget, has_peepholes), None
    if isinstance(op, GRU):
        is_linear = op.linear_before_reset
        return GruGates(*common, is_linear), None if is_linear else GruReset(*common)
    return RnnGates(*common), None
