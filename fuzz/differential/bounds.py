"""Intervals: for each element of a value, the numbers that a run may give it."""

from dataclasses import dataclass
from typing import Any, Self

import ml_dtypes
import numpy as np

from interp.ir.dtypes import BOOL, FLOAT32, FLOAT64, Array, DType, is_float

_finfo: Any = ml_dtypes.finfo


@dataclass(frozen=True)
class Bounds:
    """The ends are float64. Both are NaN where the element must be NaN.

    An element is *pinned* if it has one possible number, and *free* if it may be anything, NaN
    included. The ends of a free element are the two infinities.
    """

    low: Array
    high: Array
    dtype: DType

    @classmethod
    def exactly(cls, x: Array) -> Self:
        ends = x.astype(FLOAT64)
        return cls(ends, ends, x.dtype)

    @property
    def pinned(self) -> Array:
        return ~(self.low < self.high)

    @property
    def is_pinned(self) -> bool:
        return self.low is self.high or bool(self.pinned.all())

    @property
    def free(self) -> Array:
        return (self.low == -np.inf) & (self.high == np.inf)

    def holds(self, x: Array) -> Array:
        """Tell for each element whether it lies within. The two zeros count as one number."""
        x = x.astype(FLOAT64)
        is_due_nan = np.isnan(x) & np.isnan(self.low)
        return ((self.low <= x) & (x <= self.high)) | is_due_nan | self.free

    def freed(self, where: Array) -> "Bounds":
        low, high = (0, 1) if self.dtype == BOOL else (-np.inf, np.inf)
        return self.replaced(where, low, high)

    def replaced(self, where: Array, low: Array | float, high: Array | float) -> "Bounds":
        return Bounds(np.where(where, low, self.low), np.where(where, high, self.high), self.dtype)

    def widened(self, relative: Array | float, absolute: Array | float = 0) -> "Bounds":
        """Move the finite ends outward, but not past 0."""
        low, high = (
            np.where(np.isfinite(end), end + side * (abs(end) * relative + absolute), end)
            for end, side in ((self.low, -1), (self.high, 1))
        )
        low = np.where(self.low >= 0, np.maximum(low, 0), low)
        return Bounds(low, np.where(self.high < 0, np.minimum(high, 0), high), self.dtype)

    def rounded(self, dtype: DType) -> "Bounds":
        """Round both ends as a result is rounded. That keeps their order, so they stay bounds."""
        if not is_float(dtype):
            return Bounds(self.low, self.high, dtype)
        wide = computed_in(dtype)
        low, high = (x.astype(wide).astype(dtype).astype(FLOAT64) for x in (self.low, self.high))
        return Bounds(low, high, dtype)


def computed_in(dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def ulp(dtype: DType) -> float:
    """Return the distance from 1 to the next number."""
    return float(_finfo(dtype).eps)


def tiniest(dtype: DType) -> float:
    return float(_finfo(dtype).smallest_subnormal)


def greatest(dtype: DType) -> float:
    return float(_finfo(dtype).max)
