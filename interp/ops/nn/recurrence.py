"""What RNN, GRU and LSTM share: directions, layouts, lengths and the loop over time."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Generic, Literal, NamedTuple

import numpy as np

from interp.ir.dtypes import INT64, Array
from interp.ir.guards import require_equal
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, in_float32, require_within
from interp.ops.blas import matmul
from interp.ops.control.tracing import Numbers, deferred, scanned
from interp.ops.layout.gather import ReverseSequence
from interp.ops.layout.sizes import arange
from interp.ops.nn.gate_activations import Activation, read_activations
from interp.ops.operator import Operator
from interp.ops.rules import require_float, require_integer, require_rank, require_shape, same_dtype
from interp.ops.tensor import Tensor, as_tensor, concat, full, where
from interp.support.errors import ModelError


class Cell(NamedTuple, Generic[Numbers]):
    """The parameters of one direction that act inside the loop."""

    weights: Numbers
    """R transposed: [hidden, gates * hidden]."""
    bias: Numbers
    """The bias of R: [gates * hidden]."""
    peepholes: Numbers | None
    activations: Sequence[Activation]


class RecurrenceAttributes(Operator):
    activations: tuple[str, ...] = ()
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()
    clip: float | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None


class Recurrence(RecurrenceAttributes):
    """A recurrent layer, which outputs the hidden state of every step and the last of each state.

    Outputs beyond the length of a sequence are 0, and so is the last state of an empty one.
    """

    gates: ClassVar[int]
    state_count: ClassVar[int] = 1
    default_activations: ClassVar[tuple[str, ...]]

    layout: Literal[0, 1] = 0

    def step(
        self, projected: Numbers, states: Sequence[Numbers], cell: Cell[Numbers]
    ) -> list[Numbers]:
        """Return the next states, the hidden one first, from one time step's `x @ Wᵀ + Wb`."""
        raise NotImplementedError

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def runs_backwards(self, direction: int) -> bool:
        return direction == 1 or self.direction == "reverse"

    def activations_of(self, direction: int) -> list[Activation]:
        """Return one direction's activations. A one-way layer may list both directions'."""
        count = len(self.default_activations)
        names = self.activations or self.default_activations * 2
        if len(names) not in (count * self.directions, count * 2):
            raise ModelError(f"needs {count * self.directions} activations, but has {len(names)}")
        activations = read_activations(names, self.activation_alpha, self.activation_beta)
        return activations[direction * count : (direction + 1) * count]

    def infer(
        self,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        bias: TensorType | None = None,
        lengths: TensorType | None = None,
        initial_h: TensorType | None = None,
    ) -> list[TensorType]:
        self.activations_of(0)
        if self.clip is not None and not self.clip > 0:
            raise ModelError(f"needs clip to be above 0, not {self.clip}")
        require_float(x)
        same_dtype(x, w, r, bias, initial_h)
        require_rank(x, 3, "X")
        require_rank(r, 3, "R")
        steps, batch = x.shape[self.layout], x.shape[1 - self.layout]
        directions, hidden = self.directions, r.shape[2]
        if self.hidden_size is not None:
            hidden = require_equal(hidden, self.hidden_size, "the last size of R and hidden_size")
        require_shape(w, (directions, self.gates * hidden, x.shape[2]), "W")
        require_shape(r, (directions, self.gates * hidden, hidden), "R")
        if bias is not None:
            require_shape(bias, (directions, 2 * self.gates * hidden), "B")
        if lengths is not None:
            require_integer(lengths, "sequence_lens")
            require_shape(lengths, [batch], "sequence_lens")
        state = (batch, directions, hidden) if self.layout else (directions, batch, hidden)
        if initial_h is not None:
            require_shape(initial_h, state, "initial_h")
        y = (batch, steps, directions, hidden) if self.layout else (steps, *state)
        return [x.with_shape(y), x.with_shape(state)]

    @in_float32
    def eval(
        self,
        x: Array,
        w: Array,
        r: Array,
        bias: Array | None = None,
        lengths: Array | None = None,
        initial_h: Array | None = None,
        initial_c: Array | None = None,
        peepholes: Array | None = None,
    ) -> tuple[Array, ...]:
        xp, x = array_module(x), x.swapaxes(0, self.layout)
        (steps, batch, size), (directions, width, hidden) = x.shape, r.shape
        if lengths is None:
            lengths = xp.full(batch, steps)
        else:
            require_within(lengths, 0, steps, "the sequence length")
        bias = xp.zeros((directions, 2 * width), x.dtype) if bias is None else bias
        zeros = xp.zeros((directions, batch, hidden), x.dtype)
        initial = (initial_h, initial_c)[: self.state_count]
        starts = [zeros if state is None else state.swapaxes(0, self.layout) for state in initial]
        rows, passes = x.reshape(steps * batch, size), []
        for d in range(directions):
            projected = (matmul(rows, w[d].T) + bias[d, :width]).reshape(steps, batch, width)
            peephole = None if peepholes is None else peepholes[d]
            cell = Cell(r[d].T, bias[d, width:], peephole, self.activations_of(d))
            passes.append(self._scan(d, projected, [s[d] for s in starts], lengths, cell))
        y, *last = (np.stack(parts, -3) for parts in zip(*passes, strict=True))
        return tuple(np.moveaxis(z, -2, 0) if self.layout else z for z in (y, *last))

    def _scan(
        self, d: int, projected: Array, states: list[Array], lengths: Array, cell: Cell[Array]
    ) -> list[Array]:
        """Run direction `d`'s loop over `projected`, [steps, batch, gates * hidden].

        Return all hidden states, [steps, batch, hidden], and the last of each state.
        """
        steps, lengths = len(projected), lengths[:, None]
        y = array_module(projected).zeros((steps, *states[0].shape), projected.dtype)
        shortest = int(lengths.min()) if lengths.size else steps
        for t in reversed(range(steps)) if self.runs_backwards(d) else range(steps):
            updated = self.step(projected[t], states, cell)
            if t < shortest:
                y[t], states = updated[0], updated
            else:
                y[t] = np.where(t < lengths, updated[0], 0)
                pairs = zip(updated, states, strict=True)
                states = [np.where(t < lengths, new, old) for new, old in pairs]
        return [y, *(np.where(lengths > 0, state, 0) for state in states)]

    def decompose(self, *inputs: Tensor | None) -> list[Tensor]:
        """Build a Scan for each direction, with the same `step`."""
        x, w, r, bias, lengths, *initial, peepholes = (*inputs, *[None] * 5)[:8]
        mask = None if lengths is None else deferred(self._step_mask, x, lengths)[0]
        passes = []
        for d in range(self.directions):
            (projected,) = deferred(partial(self._projected, d), x, w, bias, mask)
            start = partial(self._initial_state, d)
            starts = [deferred(start, x, r, state)[0] for state in initial[: self.state_count]]
            count = 2 if peepholes is None else 3
            cell = deferred(partial(_parameters, d), r, bias, peepholes, outputs=count)
            step, backwards = partial(self._scan_body, d), self.runs_backwards(d)
            *last, y = scanned(step, starts, [projected, mask], cell, backwards=backwards)
            passes += [y, *last]
        return deferred(self._stack_directions, x, lengths, *passes, outputs=1 + self.state_count)

    def _step_mask(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return which steps are not padding, as [steps, batch, 1]."""
        steps, lengths = x.shape[self.layout], lengths.astype(INT64)
        times = arange(steps).unsqueeze(1).broadcast_to(steps, *lengths.shape)
        # ReverseSequence changes nothing here, but checks the lengths.
        return (ReverseSequence()(times, lengths) < lengths).unsqueeze(2)

    def _projected(
        self, d: int, x: Tensor, w: Tensor, bias: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        x = x.widened().swapaxes(0, self.layout)
        if mask is not None:  # Padding may hold anything, and 0 times NaN would reach W's gradient.
            x = where(mask, x, 0)
        projected = x @ w.widened()[d].transpose()
        return projected if bias is None else projected + bias.widened()[d, : w.shape[1]]

    def _initial_state(self, d: int, x: Tensor, r: Tensor, initial: Tensor | None) -> Tensor:
        if initial is None:
            return full((x.shape[1 - self.layout], r.shape[2]), 0, x.widened().dtype)
        return initial.widened().take(d, self.layout)

    def _scan_body(self, d: int, *inputs: Any) -> list[Tensor]:
        states = inputs[: self.state_count]
        projected, mask, weights, bias, peepholes, *_ = (*inputs[self.state_count :], None)
        cell = Cell(weights, bias, peepholes, self.activations_of(d))
        updated: list[Tensor] = self.step(projected, states, cell)
        if mask is None:
            return [*updated, updated[0]]
        pairs = zip([*updated, updated[0]], [*states, 0], strict=True)
        return [where(mask, new, old) for new, old in pairs]

    def _stack_directions(self, x: Tensor, lengths: Tensor | None, *passes: Tensor) -> list[Tensor]:
        count = 1 + self.state_count
        y, *last = (concat([p.unsqueeze(-3) for p in passes[i::count]], -3) for i in range(count))
        has_run = (as_tensor([y.shape[0]]) if lengths is None else lengths).unsqueeze(1) > 0
        last = [where(has_run, state, 0).swapaxes(0, self.layout) for state in last]
        return [z.astype(x.dtype) for z in (y.transpose(2, 0, 1, 3) if self.layout else y, *last)]


def _parameters(d: int, r: Tensor, bias: Tensor | None, peepholes: Tensor | None) -> list[Tensor]:
    weights, width = r.widened()[d].transpose(), r.shape[1]
    bias = full([width], 0, weights.dtype) if bias is None else bias.widened()[d, width:]
    return [weights, bias] if peepholes is None else [weights, bias, peepholes.widened()[d]]
