"""RNN, GRU and LSTM: one time step of each."""

from collections.abc import Sequence

from interp.ir.types import TensorType
from interp.ops.blas import matmul
from interp.ops.control.tracing import Numbers
from interp.ops.nn.recurrence import Cell, Recurrence
from interp.ops.registry import operator
from interp.ops.rules import require_shape, same_dtype


def _split_gates(x: Numbers, gates: int) -> list[Numbers]:
    hidden = x.shape[-1] // gates
    return [x[..., gate * hidden : (gate + 1) * hidden] for gate in range(gates)]


@operator
class RNN(Recurrence):
    gates = 1
    default_activations = ("Tanh",)

    def step(
        self, projected: Numbers, states: Sequence[Numbers], cell: Cell[Numbers]
    ) -> list[Numbers]:
        (f,), (hidden,) = cell.activations, states
        return [f(projected + matmul(hidden, cell.weights) + cell.bias, self.clip)]


@operator
class GRU(Recurrence):
    """A gated recurrent unit, with its gates in the order update, reset, candidate."""

    gates = 3
    default_activations = ("Sigmoid", "Tanh")

    linear_before_reset: bool = False

    def step(
        self, projected: Numbers, states: Sequence[Numbers], cell: Cell[Numbers]
    ) -> list[Numbers]:
        (f, g), (hidden,) = cell.activations, states
        split = 2 * hidden.shape[1]
        gated = projected[:, :split] + matmul(hidden, cell.weights[:, :split]) + cell.bias[:split]
        update, reset = _split_gates(f(gated, self.clip), 2)
        weights, bias = cell.weights[:, split:], cell.bias[split:]
        if self.linear_before_reset:
            recurrent = reset * (matmul(hidden, weights) + bias)
        else:
            recurrent = matmul(reset * hidden, weights) + bias
        candidate = g(projected[:, split:] + recurrent, self.clip)
        return [(1 - update) * candidate + update * hidden]


@operator
class LSTM(Recurrence):
    """A long short-term memory, with its gates in the order input, output, forget, candidate.

    `clip` bounds the inputs of those four but not the cell state, as in ONNX Runtime.
    """

    gates = 4
    state_count = 2
    default_activations = ("Sigmoid", "Tanh", "Tanh")

    input_forget: bool = False

    def infer(
        self,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        bias: TensorType | None = None,
        lengths: TensorType | None = None,
        initial_h: TensorType | None = None,
        initial_c: TensorType | None = None,
        peepholes: TensorType | None = None,
    ) -> list[TensorType]:
        y, state = super().infer(x, w, r, bias, lengths, initial_h)
        same_dtype(x, initial_c, peepholes)
        if initial_c is not None:
            require_shape(initial_c, state.shape, "initial_c")
        if peepholes is not None:
            require_shape(peepholes, (self.directions, 3 * r.shape[2]), "P")
        return [y, state, state]

    def step(
        self, projected: Numbers, states: Sequence[Numbers], cell: Cell[Numbers]
    ) -> list[Numbers]:
        (f, g, h), (hidden, c) = cell.activations, states
        inputs = _split_gates(projected + matmul(hidden, cell.weights) + cell.bias, 4)

        def gate(index: int, peeped: Numbers) -> Numbers:
            if cell.peepholes is None:
                return f(inputs[index], self.clip)
            return f(inputs[index] + _split_gates(cell.peepholes, 3)[index] * peeped, self.clip)

        input_gate = gate(0, c)
        forget_gate = 1 - input_gate if self.input_forget else gate(2, c)
        c = forget_gate * c + input_gate * g(inputs[3], self.clip)
        return [gate(1, c) * h(c), c]
