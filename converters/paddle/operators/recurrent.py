"""Stacks of recurrent layers."""

from typing import Literal, NamedTuple

from interp.ir.dtypes import INT32
from interp.ops.layout.gather import Gather
from interp.ops.layout.reshape import Reshape
from interp.ops.nn.cells import GRU, LSTM, RNN
from interp.ops.nn.recurrence import Recurrence
from interp.ops.tensor import Tensor, apply, concat, where
from interp.support.errors import ModelError, UnsupportedError

from ..registry import desc, pir


class _Cell(NamedTuple):
    op: Recurrence
    gates: tuple[int, ...]
    """The position in Paddle's weights of each gate, in the IR's order of gates."""


_CELLS = {
    "LSTM": _Cell(LSTM(), (0, 3, 1, 2)),
    "GRU": _Cell(GRU(linear_before_reset=True), (1, 0, 2)),
    "RNN_TANH": _Cell(RNN(), (0,)),
    "RNN_RELU": _Cell(RNN(activations=("Relu", "Relu")), (0,)),
}


@desc(
    "rnn",
    outputs="Out DropoutState State",
    x="Input",
    states="PreState",
    weights="WeightList",
    lengths="SequenceLength",
    ignore="input_size seed",
)
@pir("rnn", inputs="x states weights lengths _", ignore="input_size seed")
def rnn(
    x: Tensor,
    states: list[Tensor],
    weights: list[Tensor],
    lengths: Tensor | None = None,
    *,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"],
    hidden_size: int,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
) -> tuple[Tensor, None, list[Tensor]]:
    # Time is axis 0. `weights` has two matrices for each layer and direction, then two biases.
    cell, directions = _CELLS[mode], 1 + is_bidirec
    if dropout_prob and num_layers > 1 and not is_test:
        raise UnsupportedError("drops values between its layers, as in training")
    if len(weights) != 4 * num_layers * directions or len(states) != cell.op.state_count:
        raise ModelError(
            f"needs {4 * num_layers * directions} weights and {cell.op.state_count} states, "
            f"but has {len(weights)} and {len(states)}"
        )
    op = cell.op.replace(
        hidden_size=hidden_size,
        direction="bidirectional" if is_bidirec else "forward",
        activations=cell.op.activations[:directions],
    )
    rows = [gate * hidden_size + row for gate in cell.gates for row in range(hidden_size)]
    ordered = [Gather()(weight, rows).unsqueeze(0) for weight in weights]
    lengths = None if lengths is None else lengths.astype(INT32)
    finals = []
    for first in range(0, num_layers * directions, directions):
        w, r = _pair(ordered, first, directions)
        bias = concat(_pair(ordered[len(ordered) // 2 :], first, directions), 1)
        starts = [state.narrow(0, first, first + directions) for state in states]
        y, *ends = apply(op, x, w, r, bias, lengths, *starts)
        if lengths is not None:  # An empty sequence keeps its first state.
            ends = [
                where(lengths.unsqueeze(1) > 0, *pair) for pair in zip(ends, starts, strict=True)
            ]
        x = Reshape()(y.transpose(0, 2, 1, 3), [0, 0, directions * hidden_size])
        finals.append(ends)
    return x, None, [concat(layers, 0) for layers in zip(*finals, strict=True)]


def _pair(tensors: list[Tensor], first: int, directions: int) -> list[Tensor]:
    """Return one layer's tensors for the input and for the state, each stacked by direction."""
    own = tensors[2 * first : 2 * (first + directions)]
    return [concat(own[::2], 0), concat(own[1::2], 0)]
