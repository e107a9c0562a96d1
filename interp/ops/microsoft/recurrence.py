"""The LSTM that ONNX Runtime's dynamic quantiser writes."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar, Literal, cast

import numpy as np

from interp.ir.dtypes import Array
from interp.ops.control.tracing import Numbers, deferred
from interp.ops.elementwise.arithmetic import Max, Min
from interp.ops.elementwise.functions import Round
from interp.ops.microsoft.base import Contrib
from interp.ops.nn.cells import LSTM
from interp.ops.nn.recurrence import Cell
from interp.ops.quantization.linear import centered
from interp.ops.quantization.products import require_bytes
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_rank, require_shape
from interp.ops.tensor import Tensor, apply, where
from interp.support.errors import ModelError


def _rounded(x: Numbers, axes: tuple[int, ...] | None) -> Numbers:
    """The nearest of 256 levels that span 0 and the range of `x` over `axes`, or over all."""
    if isinstance(x, Tensor):
        least = Min()(x.min(axes, keepdims=True), x.like(0))
        most = Max()(x.max(axes, keepdims=True), x.like(0))
        scale = where(most.equals(least), 1, (most - least) / 255)
        first = Round()(least / scale)
        return Min()(Max()(Round()(x / scale), first), first + 255) * scale
    low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
    step = (high - low) / 255
    step[step == 0] = 1
    start = np.rint(low / step)
    return cast(Array, np.clip(np.rint(x / step), start, start + 255) * step)


def _dequantized(codes: Tensor, scale: Tensor, zero: Tensor, name: str) -> Tensor:
    """From [directions, inputs, gates * hidden] to the layout of ONNX's LSTM."""
    require_bytes(codes, name)
    require_rank(codes.type, 3, name)
    directions, _, width = codes.shape
    shape = (directions,) if scale.rank == 1 else (directions, width)
    require_shape(scale.type, shape, f"the scale of {name}")
    require_shape(zero.type, shape, f"the zero point of {name}")
    added = range(scale.rank, 3)
    steps = centered(codes.swapaxes(1, 2), zero.unsqueeze(*added))
    return steps.astype(scale.dtype) * scale.unsqueeze(*added)


def _factors(axes: tuple[int, ...] | None, *inputs: Tensor | None) -> list[Tensor]:
    """X, W and R in floats. LSTM's eight inputs come first, then the scales and zero points."""
    given = [x for x in (*inputs[:3], *inputs[8:]) if x is not None]
    if len(given) != 7:
        raise ModelError("needs X, and W and R with a scale and a zero point each")
    x, w, r, w_scale, w_zero, r_scale, r_zero = given
    w, r = _dequantized(w, w_scale, w_zero, "W"), _dequantized(r, r_scale, r_zero, "R")
    require_float(x.type, "X")
    return [_rounded(x, axes), w, r]


@operator
class RoundingLSTM(LSTM):
    """An LSTM whose weights see the hidden state in 8 bits."""

    domain = "interp"
    range_axes: ClassVar[tuple[int, ...] | None] = None

    def step(
        self, projected: Numbers, states: Sequence[Numbers], cell: Cell[Numbers]
    ) -> list[Numbers]:
        hidden, memory = states
        return super().step(projected, [_rounded(hidden, self.range_axes), memory], cell)


class PerRowRoundingLSTM(RoundingLSTM):
    range_axes = (1,)


@operator
class DynamicQuantizeLSTM(Contrib):
    """The input is quantised as a whole, and the hidden state anew at each step."""

    range_axes: ClassVar[tuple[int, ...] | None] = None
    lstm: ClassVar[type[RoundingLSTM]] = RoundingLSTM

    activations: tuple[str, ...] = ()
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()
    clip: float | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None
    input_forget: bool = False

    def expand(self, *inputs: Tensor | None) -> list[Tensor]:
        return apply(self._lstm(), *_factors(self.range_axes, *inputs), *inputs[3:8])

    def decompose(self, *inputs: Tensor | None) -> list[Tensor]:
        factors = deferred(partial(_factors, self.range_axes), *inputs, outputs=3)
        return self._lstm().decompose(*factors, *inputs[3:8])

    def _lstm(self) -> RoundingLSTM:
        return self.lstm(**self.set_attributes())


class PerRowQuantizeLSTM(DynamicQuantizeLSTM):
    """DynamicQuantizeLSTM with ranges of its own for each sequence, as a batch job needs."""

    domain = "interp"
    range_axes = (0, 2)
    lstm = PerRowRoundingLSTM
