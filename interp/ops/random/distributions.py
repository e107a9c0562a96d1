"""Samples of probability distributions."""

import numpy as np

from interp.ir.dtypes import FLOAT32, FLOAT64, INT32, Array, DType
from interp.ir.guards import require_at_least
from interp.ir.types import TensorType
from interp.ops.elementwise.cast import convert
from interp.ops.random.base import Random
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_integer, require_rank
from interp.support.errors import InputError


class Distribution(Random):
    def sample(self, shape: tuple[int, ...], dtype: DType) -> Array:
        raise NotImplementedError


class Normal(Distribution):
    mean: float = 0.0
    scale: float = 1.0

    def sample(self, shape: tuple[int, ...], dtype: DType) -> Array:
        if self.seed is None and dtype == FLOAT32:  # No stream has to be kept, and this is faster.
            drawn: Array = np.random.default_rng().standard_normal(shape, FLOAT32)
        else:
            drawn = self.generator().standard_normal(shape)
        return (drawn * self.scale + self.mean).astype(dtype, copy=False)


class Uniform(Distribution):
    low: float = 0.0
    high: float = 1.0

    def sample(self, shape: tuple[int, ...], dtype: DType) -> Array:
        drawn = self.generator().uniform(self.low, self.high, shape).astype(dtype)
        # Rounding to a narrower dtype can reach `high`, which the interval excludes.
        low, high = np.array([self.low, self.high]).astype(dtype)
        return np.where(drawn == high, np.nextafter(high, low), drawn)


class OfShape(Distribution):
    shape: tuple[int, ...]
    dtype: DType = FLOAT32

    def infer(self) -> TensorType:
        result = TensorType(self.dtype, self.shape)
        require_float(result, "the result")
        return result

    def eval(self) -> Array:
        return self.sample(self.shape, self.dtype)


class LikeInput(Distribution):
    dtype: DType | None = None

    def infer(self, x: TensorType) -> TensorType:
        result = x.with_dtype(x.dtype if self.dtype is None else self.dtype)
        require_float(result, "the result")
        return result

    def eval(self, x: Array) -> Array:
        return self.sample(x.shape, x.dtype if self.dtype is None else self.dtype)


@operator
class RandomNormal(Normal, OfShape):
    pass


@operator
class RandomNormalLike(Normal, LikeInput):
    pass


@operator
class RandomUniform(Uniform, OfShape):
    pass


@operator
class RandomUniformLike(Uniform, LikeInput):
    pass


@operator
class Bernoulli(Random):
    dtype: DType | None = None

    def infer(self, probs: TensorType) -> TensorType:
        require_float(probs, "the probabilities")
        return probs.with_dtype(probs.dtype if self.dtype is None else self.dtype)

    def eval(self, probs: Array) -> Array:
        wide = probs.astype(FLOAT64)
        if (outside := wide[~((wide >= 0) & (wide <= 1))]).size:
            raise InputError(f"the probability {outside[0]:g} is outside [0, 1]")
        drawn = self.generator().random_sample(probs.shape) < wide
        return convert(drawn, probs.dtype if self.dtype is None else self.dtype)


@operator
class Multinomial(Random):
    """Classes drawn from each row of unnormalised log-probabilities."""

    dtype: DType = INT32
    sample_size: int = 1

    def infer(self, logits: TensorType) -> TensorType:
        require_float(logits)
        require_rank(logits, 2, "the input")
        require_at_least(logits.shape[1], 1, "the number of classes")
        result = TensorType(self.dtype, (logits.shape[0], self.sample_size))
        require_integer(result, "the result")
        return result

    def eval(self, logits: Array) -> Array:
        wide = logits.astype(FLOAT64)
        peak = wide.max(axis=1, keepdims=True)
        if not np.isfinite(peak).all():
            raise InputError("a row of log-probabilities holds NaN or +inf, or nothing but -inf")
        totals = np.exp(wide - peak).cumsum(axis=1)
        drawn = self.generator().random_sample((len(wide), self.sample_size))
        # Complex numbers sort by their real part first, so one search serves all the rows.
        rows = np.arange(len(wide))[:, None]
        edges = rows + 1j * (totals / totals[:, -1:])
        found = np.searchsorted(edges.ravel(), rows + 1j * drawn, side="right")
        return (found - rows * wide.shape[1]).astype(self.dtype)
