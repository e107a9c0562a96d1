"""One time step of one sequence in RNN, GRU and LSTM, once the products are known."""

from collections.abc import Callable
from dataclasses import dataclass

from interp.backends.cpu.codegen.emit import Code, Microkernel, Span
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.elementwise.functions import exp, log1p, sigmoid, tanh
from interp.ir.dtypes import FLOAT32
from interp.ops.nn.gate_activations import Activation

_ACTIVATIONS: dict[str, Callable[..., Num]] = {
    "relu": lambda x: x.at_least(0),
    "tanh": tanh,
    "sigmoid": sigmoid,
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "leakyrelu": lambda x, alpha: where(x < 0, alpha * x, x),
    "thresholdedrelu": lambda x, alpha: where(x < alpha, 0, x),
    "scaledtanh": lambda x, alpha, beta: alpha * tanh(beta * x),
    "hardsigmoid": lambda x, alpha, beta: (alpha * x + beta).at_least(0).at_most(1),
    "elu": lambda x, alpha: where(x < 0, alpha * (exp(x) - 1), x),
    "softsign": lambda x: x / (1 + abs(x)),
    "softplus": lambda x: x.at_least(0) + log1p(exp(-abs(x))),
}


@dataclass(frozen=True)
class _Units:
    """A vector's worth of hidden units in a row that has a part for each gate."""

    span: Span
    address: Num
    pitch: Num

    def __getitem__(self, gate: int) -> Num:
        return self.span.load(self.address + self.pitch * gate, FLOAT32)

    def __setitem__(self, gate: int, value: Num) -> None:
        self.span.store(value, self.address + self.pitch * gate)


@dataclass(frozen=True)
class _Cell:
    sums: _Units
    projected: _Units
    bias: _Units
    peepholes: _Units
    hidden: _Units
    memory: _Units

    def recalled(self, gate: int) -> Num:
        return self.sums[gate] + self.bias[gate]

    def total(self, gate: int) -> Num:
        return self.projected[gate] + self.recalled(gate)


@dataclass(frozen=True)
class Gates(Microkernel):
    activations: tuple[Activation, ...]
    clip: float | None

    def emit(
        self,
        code: Code,
        size: Num,
        sums: Num,
        gate_pitch: Num,
        projected: Num,
        bias: Num,
        peepholes: Num,
        hidden: Num,
        memory: Num,
    ) -> None:
        for span in code.spans(size):
            rows = (_Units(span, x, size * 4) for x in (projected, bias, peepholes, hidden, memory))
            self.step(_Cell(_Units(span, sums, gate_pitch), *rows))

    def step(self, cell: _Cell) -> None:
        raise NotImplementedError

    def activated(self, index: int, x: Num, *, clipped: bool = True) -> Num:
        name, parameters = self.activations[index]
        if clipped and self.clip is not None:
            x = x.at_least(-self.clip).at_most(self.clip)
        return _ACTIVATIONS[name](x, *parameters)


@dataclass(frozen=True)
class RnnGates(Gates):
    def step(self, cell: _Cell) -> None:
        cell.hidden[0] = self.activated(0, cell.total(0))


@dataclass(frozen=True)
class GruReset(Gates):
    """Replaces the reset gate's sums by what is left of the hidden state."""

    def step(self, cell: _Cell) -> None:
        cell.sums[1] = self.activated(0, cell.total(1)) * cell.hidden[0]


@dataclass(frozen=True)
class GruGates(Gates):
    linear_before_reset: bool
    """If not, `GruReset` comes before the candidate's product."""

    def step(self, cell: _Cell) -> None:
        update, recalled = self.activated(0, cell.total(0)), cell.recalled(2)
        if self.linear_before_reset:
            recalled *= self.activated(0, cell.total(1))
        candidate = self.activated(1, cell.projected[2] + recalled)
        cell.hidden[0] = (1 - update) * candidate + update * cell.hidden[0]


@dataclass(frozen=True)
class LstmGates(Gates):
    input_forget: bool
    has_peepholes: bool

    def step(self, cell: _Cell) -> None:
        def gate(index: int, seen: Num) -> Num:
            total = cell.total(index)
            if self.has_peepholes:
                total += cell.peepholes[index] * seen
            return self.activated(0, total)

        memory = cell.memory[0]
        admitted = gate(0, memory)
        retained = 1 - admitted if self.input_forget else gate(2, memory)
        cell.memory[0] = memory = retained * memory + admitted * self.activated(1, cell.total(3))
        cell.hidden[0] = gate(1, memory) * self.activated(2, memory, clipped=False)
