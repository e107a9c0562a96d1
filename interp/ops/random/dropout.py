"""Dropout."""

from collections.abc import Sequence

import numpy as np

from interp.ir.dtypes import BOOL, Array
from interp.ir.graph import Value
from interp.ir.types import TensorType
from interp.ops.arrays import widen
from interp.ops.elementwise.base import is_all
from interp.ops.elementwise.cast import convert
from interp.ops.gradients import Outputs
from interp.ops.random.base import Random
from interp.ops.registry import operator
from interp.ops.rules import require_dtype, require_float, require_single
from interp.ops.tensor import Tensor, full, where
from interp.support.errors import InputError, UnsupportedError


@operator
class Dropout(Random):
    """The identity, unless it is told to train. The second result is the mask of kept elements."""

    def infer(
        self, x: TensorType, ratio: TensorType | None = None, training: TensorType | None = None
    ) -> tuple[TensorType, TensorType]:
        require_float(x)
        if ratio is not None:
            require_float(ratio, "the ratio")
            require_single(ratio, "the ratio")
        if training is not None:
            require_dtype(training, BOOL, "training_mode")
            require_single(training, "training_mode")
        return x, x.with_dtype(BOOL)

    def eval(
        self, x: Array, ratio: Array | None = None, training: Array | None = None
    ) -> tuple[Array, Array]:
        if training is None or not training.item():
            return x, np.ones(x.shape, BOOL)
        dropped = 0.5 if ratio is None else float(ratio.item())
        if not 0 <= dropped < 1:
            raise InputError(f"the ratio {dropped:g} is outside [0, 1)")
        kept = np.asarray(self.generator().random_sample(x.shape) >= dropped)
        return convert(widen(x) * kept / (1 - dropped), x.dtype), kept

    def grad(
        self, out: Outputs, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        # The ratio's gradient is that of the scale factor, for the mask that was drawn.
        if training is None or is_all(training.constant, False):
            return out.grad, None
        if len(out.values) < 2:
            raise UnsupportedError("Dropout has no gradient in training without its mask")
        dy, trains = out.grad.widened(), training.reshape()
        share = 1 - (dy.like(0.5) if ratio is None else ratio.reshape().astype(dy.dtype))
        dx = where(out.values[1], dy / where(trains, share, 1), 0)
        return dx, where(trains, dx * out.value.astype(dy.dtype), 0)

    def draws(self, inputs: Sequence[Value | None]) -> bool:
        training = inputs[2] if len(inputs) > 2 else None
        return training is not None and not is_all(training.constant, False)

    def simplify(
        self, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
    ) -> tuple[Tensor, Tensor] | None:
        keeps_all = ratio is not None and is_all(ratio.constant, 0)
        if keeps_all or training is None or is_all(training.constant, False):
            return x, full(x.shape, True, BOOL)
        return None
