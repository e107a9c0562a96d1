"""What RNN, GRU and LSTM share: directions, layouts, lengths and the loop over time."""

from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from interp.ir.conditions import require_equal
from interp.ir.dtypes import Array
from interp.ir.errors import InputError, ModelError
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, in_float32
from interp.ops.nn.gate_activations import Activation, read_activations
from interp.ops.operator import Operator
from interp.ops.rules import (
    require_float,
    require_integer,
    require_rank,
    require_shape,
    same_dtype,
)


class Cell(NamedTuple):
    """The parameters of one direction that act inside the loop."""

    weights: Array
    """R transposed: [hidden, gates * hidden]."""
    bias: Array
    """The bias of R: [gates * hidden]."""
    peepholes: Array | None
    activations: Sequence[Activation]


class Recurrence(Operator):
    """Gives the hidden state of every step, and the last of each state.

    Outputs beyond the length of a sequence are 0, and so is the last state of an empty one.
    """

    gates: ClassVar[int]
    state_count: ClassVar[int] = 1
    default_activations: ClassVar[tuple[str, ...]]

    activations: tuple[str, ...] = ()
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()
    clip: float | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None
    layout: Literal[0, 1] = 0

    def step(self, projected: Array, states: Sequence[Array], cell: Cell) -> list[Array]:
        """The next states, the hidden one first, from one time step's `x @ Wᵀ + Wb`."""
        raise NotImplementedError

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def activations_of(self, direction: int) -> list[Activation]:
        """A single direction may list those of two, as the default in RNN's schema does."""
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
        lengths = xp.full(batch, steps) if lengths is None else _checked_lengths(lengths, steps)
        bias = xp.zeros((directions, 2 * width), x.dtype) if bias is None else bias
        zeros = xp.zeros((directions, batch, hidden), x.dtype)
        initial = (initial_h, initial_c)[: self.state_count]
        starts = [zeros if state is None else state.swapaxes(0, self.layout) for state in initial]
        rows, passes = x.reshape(steps * batch, size), []
        for d in range(directions):
            projected = (rows @ w[d].T + bias[d, :width]).reshape(steps, batch, width)
            peephole = None if peepholes is None else peepholes[d]
            cell = Cell(r[d].T, bias[d, width:], peephole, self.activations_of(d))
            backwards = d == 1 or self.direction == "reverse"
            passes.append(self.scan(projected, [s[d] for s in starts], lengths, cell, backwards))
        y, *last = (np.stack(parts, -3) for parts in zip(*passes, strict=True))
        return tuple(np.moveaxis(z, -2, 0) if self.layout else z for z in (y, *last))

    def scan(
        self, projected: Array, states: list[Array], lengths: Array, cell: Cell, backwards: bool
    ) -> list[Array]:
        """One direction's loop over `projected`, [steps, batch, gates * hidden].

        It gives all hidden states, [steps, batch, hidden], and the last of each state.
        """
        steps, lengths = len(projected), lengths[:, None]
        y = array_module(projected).zeros((steps, *states[0].shape), projected.dtype)
        shortest = int(lengths.min(initial=steps))
        for t in reversed(range(steps)) if backwards else range(steps):
            following = self.step(projected[t], states, cell)
            if t < shortest:
                y[t], states = following[0], following
            else:
                y[t] = np.where(t < lengths, following[0], 0)
                pairs = zip(following, states, strict=True)
                states = [np.where(t < lengths, new, old) for new, old in pairs]
        return [y, *(np.where(lengths > 0, state, 0) for state in states)]


def _checked_lengths(lengths: Array, steps: int) -> Array:
    if (outside := (lengths < 0) | (lengths > steps)).any():
        raise InputError(f"the sequence length {lengths[outside][0]} is outside [0, {steps}]")
    return lengths
