"""RNN, GRU and LSTM: what each does in one time step."""

from collections.abc import Sequence

from interp.ir.types import TensorType
from interp.ops.blas import matmul
from interp.ops.control.tracing import Numbers
from interp.ops.nn.recurrence import Cell, Recurrence
from interp.ops.registry import operator
from interp.ops.rules import require_shape, same_dtype


def _by_gate(x: Numbers, gates: int) -> list[Numbers]:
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
    """The gates are in the order update, reset, candidate."""

    gates = 3
    default_activations = ("Sigmoid", "Tanh")

    linear_before_reset: bool = False

    def step(
        self, projected: Numbers, states: Sequence[Numbers], cell: Cell[Numbers]
    ) -> list[Numbers]:
        (f, g), (hidden,) = cell.activations, states
        split = 2 * hidden.shape[1]
        gated = projected[:, :split] + matmul(hidden, cell.weights[:, :split]) + cell.bias[:split]
        update, reset = _by_gate(f(gated, self.clip), 2)
        weights, bias = cell.weights[:, split:], cell.bias[split:]
        if self.linear_before_reset:
            recalled = reset * (matmul(hidden, weights) + bias)
        else:
            recalled = matmul(reset * hidden, weights) + bias
        candidate = g(projected[:, split:] + recalled, self.clip)
        return [(1 - update) * candidate + update * hidden]


@operator
class LSTM(Recurrence):
    """The gates are in the order input, output, forget, candidate.

    `clip` bounds what enters those four, and not the cell's memory, as in ONNX Runtime.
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
        (f, g, h), (hidden, memory) = cell.activations, states
        sums = _by_gate(projected + matmul(hidden, cell.weights) + cell.bias, 4)

        def gate(index: int, seen: Numbers) -> Numbers:
            if cell.peepholes is None:
                return f(sums[index], self.clip)
            return f(sums[index] + _by_gate(cell.peepholes, 3)[index] * seen, self.clip)

        admitted = gate(0, memory)
        retained = 1 - admitted if self.input_forget else gate(2, memory)
        memory = retained * memory + admitted * g(sums[3], self.clip)
        return [gate(1, memory) * h(memory), memory]
