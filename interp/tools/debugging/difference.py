"""The error between two values, and the tolerance for it."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from interp.ir.dtypes import FLOAT32, FLOAT64, Array, in_numpy_dtype, is_narrow_float
from interp.ir.types import Data, show_shape, type_of
from interp.support.errors import InputError
from interp.tools.elements import Element, arrays_in, is_inexact

RTOL, ATOL = 1e-4, 1e-6
_ULPS = 4
"""The default tolerance for a narrow float, in units in the last place."""


@dataclass(frozen=True)
class Difference:
    """The element that departs most from the reference. Equal NaNs and infinities agree."""

    absolute: float = 0.0
    scale: float = 0.0
    """The largest finite magnitude in the reference."""
    rms: float = 0.0
    """The root mean square of all the differences, over that of the reference."""
    index: tuple[int, ...] = ()
    expected: Any = None
    found: Any = None
    epsilon: float | None = 0.0
    """The narrower dtype's machine epsilon, or 0 from 32 bits on. Integers have None."""
    problem: str = ""
    """Why the two could not be compared element by element."""

    @property
    def relative(self) -> float:
        """The error: the largest difference, over the reference's largest magnitude."""
        return self.absolute / (self.scale or 1.0)

    def __str__(self) -> str:
        if self.problem or not self.absolute:
            return self.problem or "equal"
        found, expected = (
            f"{x:.7g}" if isinstance(x, float) else repr(x) for x in (self.found, self.expected)
        )
        return f"{show_shape(self.index)} is {found}, not {expected}"


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    atol: float = ATOL

    def __post_init__(self) -> None:
        for name, bound in (("rtol", 0 if self.rtol is None else self.rtol), ("atol", self.atol)):
            if not (isinstance(bound, Real) and 0 <= bound < math.inf):
                raise InputError(f"{name} must be a finite number of 0 or more, but is {bound!r}")

    def limit(self, found: Difference) -> float:
        """Return the largest error allowed. It scales with the whole tensor, as sums may cancel."""
        if found.epsilon is None:
            return self.atol
        rtol = max(RTOL, _ULPS * found.epsilon) if self.rtol is None else self.rtol
        return self.atol + rtol * found.scale

    def is_exceeded_by(self, found: Difference) -> bool:
        return found.absolute > self.limit(found)


def incomparable(problem: str) -> Difference:
    return Difference(math.inf, rms=math.inf, problem=problem)


def are_equal(a: Data, b: Data) -> bool:
    return a is b or not difference(a, b).absolute


def difference(expected: Data, found: Data) -> Difference:
    a, b = arrays_in(expected), arrays_in(found)
    if [x.shape for x in a] != [x.shape for x in b]:
        return incomparable(f"is {_kind(found)}, not {_kind(expected)}")
    each = [(*_of_arrays(x, b[n]), n) for n, x in enumerate(a) if x.size]
    if not each:
        return Difference()
    worst, offset, number = max(each, key=lambda item: item[0].relative)
    return replace(worst, index=Element(number, offset).index_in(expected))


def _kind(data: Data) -> str:
    return f"{type_of(data)}{f' with {len(data)} items' if isinstance(data, list | dict) else ''}"


def _of_arrays(expected: Array, found: Array) -> tuple[Difference, int]:
    """Return the difference, and the flat index of the worst element."""
    epsilon = max(map(_epsilon, (expected, found))) if is_inexact(expected) else None
    a, b = (in_numpy_dtype(x).ravel() for x in (expected, found))
    if "U" in (a.dtype.kind, b.dtype.kind):
        errors, sizes = np.where(a.astype(str) == b.astype(str), 0.0, np.inf), np.zeros(1)
    else:
        errors, sizes = _errors(a, b)
    offset, scale = int(errors.argmax()), float(sizes.max())
    absolute = float(errors[offset])
    rms = _norm(errors, absolute) / (_norm(sizes, scale) or math.sqrt(errors.size))
    elements = a[offset].item(), b[offset].item()
    return Difference(absolute, scale, rms, (), *elements, epsilon), offset


def _errors(expected: Array, found: Array) -> tuple[Array, Array]:
    """Return the magnitudes of the differences, and of the reference's finite elements."""
    wide = np.result_type(expected, found, FLOAT32 if is_inexact(expected) else FLOAT64)
    a, b = expected.astype(wide, copy=False), found.astype(wide, copy=False)
    with np.errstate(all="ignore"):
        errors, sizes = np.abs(a - b), np.abs(a)
    if not is_inexact(expected):  # Large integers that differ may be the same float.
        return np.maximum(errors, expected != found), sizes
    if (odd := ~np.isfinite(errors)).any():
        agree = (a[odd] == b[odd]) | (np.isnan(a[odd]) & np.isnan(b[odd]))
        errors[odd], sizes[~np.isfinite(sizes)] = np.where(agree, 0, np.inf), 0
    return errors, sizes


def _norm(magnitudes: Array, largest: float) -> float:
    """Return the L2 norm, scaling first because the square of an attention mask overflows."""
    if not 0 < largest < math.inf:
        return largest
    return largest * float(np.linalg.norm(magnitudes / largest))


def _epsilon(array: Array) -> float:
    if not is_narrow_float(array.dtype):
        return 0.0
    import ml_dtypes

    limits: Any = ml_dtypes
    return float(limits.finfo(array.dtype).eps)
