"""The cells of RNN, GRU and LSTM: the elementwise part of one time step of one sequence."""

from collections.abc import Callable
from dataclasses import dataclass

from interp.backends.cpu.codegen.emit import Code, Microkernel, Span
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.elementwise.functions import exp, log1p, sigmoid, tanh
from interp.ir.dtypes import FLOAT32
from interp.ops.nn.cells import GRU, LSTM
from interp.ops.nn.gate_activations import Activation
from interp.ops.nn.recurrence import Recurrence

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
class _ByGate:
    """One vector of hidden units from each gate's part of a row, indexed by gate."""

    span: Span
    address: Num
    stride: Num

    def __getitem__(self, gate: int) -> Num:
        return self.span.load(self.address + self.stride * gate, FLOAT32)

    def __setitem__(self, gate: int, value: Num) -> None:
        self.span.store(value, self.address + self.stride * gate)


@dataclass(frozen=True)
class _Operands:
    acc: _ByGate
    projected: _ByGate
    bias: _ByGate
    peepholes: _ByGate
    hidden: _ByGate
    cell: _ByGate

    def recurrent(self, gate: int) -> Num:
        return self.acc[gate] + self.bias[gate]

    def preactivation(self, gate: int) -> Num:
        return self.projected[gate] + self.recurrent(gate)


class Gates(Microkernel):
    """The base of the cells. `acc` is `hidden @ Rᵀ`, and `projected` is `x @ Wᵀ` and its bias."""

    activations: tuple[Activation, ...]
    clip: float | None

    def emit(
        self,
        code: Code,
        size: Num,
        acc: Num,
        gate_stride: Num,
        projected: Num,
        bias: Num,
        peepholes: Num,
        hidden: Num,
        cell: Num,
    ) -> None:
        for span in code.spans(size):
            rows = (_ByGate(span, x, size * 4) for x in (projected, bias, peepholes, hidden, cell))
            self.emit_step(_Operands(_ByGate(span, acc, gate_stride), *rows))

    def emit_step(self, v: _Operands) -> None:
        raise NotImplementedError

    def activated(self, index: int, x: Num, *, clipped: bool = True) -> Num:
        name, parameters = self.activations[index]
        if clipped and self.clip is not None:
            x = x.at_least(-self.clip).at_most(self.clip)
        return _ACTIVATIONS[name](x, *parameters)


class RnnGates(Gates):
    def emit_step(self, v: _Operands) -> None:
        v.hidden[0] = self.activated(0, v.preactivation(0))


class GruReset(Gates):
    """`reset * hidden`, the A of the candidate's GEMM. It overwrites the reset gate's `acc`."""

    def emit_step(self, v: _Operands) -> None:
        v.acc[1] = self.activated(0, v.preactivation(1)) * v.hidden[0]


class GruGates(Gates):
    linear_before_reset: bool
    """Whether the reset follows the candidate's GEMM, so that no `GruReset` runs."""

    def emit_step(self, v: _Operands) -> None:
        update, recurrent = self.activated(0, v.preactivation(0)), v.recurrent(2)
        if self.linear_before_reset:
            recurrent *= self.activated(0, v.preactivation(1))
        candidate = self.activated(1, v.projected[2] + recurrent)
        v.hidden[0] = (1 - update) * candidate + update * v.hidden[0]


class LstmGates(Gates):
    input_forget: bool
    has_peepholes: bool

    def emit_step(self, v: _Operands) -> None:
        def gate(index: int, cell: Num) -> Num:
            x = v.preactivation(index)
            if self.has_peepholes:
                x += v.peepholes[index] * cell
            return self.activated(0, x)

        cell = v.cell[0]
        input_gate = gate(0, cell)
        forget_gate = 1 - input_gate if self.input_forget else gate(2, cell)
        v.cell[0] = cell = forget_gate * cell + input_gate * self.activated(1, v.preactivation(3))
        v.hidden[0] = gate(1, cell) * self.activated(2, cell, clipped=False)


def cell_microkernels(
    op: Recurrence, direction: int, *, has_peepholes: bool
) -> tuple[Gates, Gates | None]:
    """Return a direction's cell, and its `GruReset` if it needs one."""
    common = tuple(op.activations_of(direction)), op.clip
    if isinstance(op, LSTM):
        return LstmGates(*common, op.input_forget, has_peepholes), None
    if isinstance(op, GRU):
        is_linear = op.linear_before_reset
        return GruGates(*common, is_linear), None if is_linear else GruReset(*common)
    return RnnGates(*common), None
