"""What a model does to its raw scores."""

import math
from typing import Literal, TypeAlias

import numpy as np

from interp.ir.dtypes import FLOAT32, Array, DType
from interp.ops.elementwise.functions import Exp, Expm1, Sqrt
from interp.ops.gradients import Outputs
from interp.ops.tensor import Tensor, where

PostTransform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
"""In the order of TreeEnsemble's codes."""

_NEGLIGIBLE = 1e-7
_WINITZKI = 0.147


def transformed(scores: Array, transform: PostTransform, dtype: DType = FLOAT32) -> Array:
    """`scores` has a row for each example."""
    match transform:
        case "SOFTMAX":
            scores = _softmax(scores, np.True_)
        case "SOFTMAX_ZERO":
            scores = _softmax(scores, abs(scores) > _NEGLIGIBLE)
        case "LOGISTIC":
            scores = logistic(scores)
        case "PROBIT":
            scores = _probit(scores)
    return scores.astype(dtype, copy=False)


def raw_gradient(out: Outputs, transform: PostTransform, *, two_sided: bool = False) -> Tensor:
    """That of the scores that `transformed`, after `both_sides` or not, made the last result of."""
    y, dy = out.values[-1], out.grads[-1]
    match transform:
        case "SOFTMAX" | "SOFTMAX_ZERO":
            dy = y * (dy - (dy * y).sum(1, keepdims=True))
        case "LOGISTIC":
            dy = dy * y * (1 - y)
        case "PROBIT":
            dy = dy * _probit_slope(y)
    return dy.narrow(1, 1, 2) - dy.narrow(1, 0, 1) if two_sided else dy


def both_sides(margin: Array) -> Array:
    """The scores of two classes, from the column that speaks for the second."""
    return np.concatenate([-margin, margin], axis=1)


def logistic(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def _softmax(scores: Array, counted: Array | np.bool_) -> Array:
    highest = scores.max(axis=1, keepdims=True, where=counted, initial=-np.inf)
    weights = np.where(counted, np.exp(scores - highest), 0)
    total = weights.sum(axis=1, keepdims=True)
    return weights / np.where(total == 0, 1, total)


def _probit(p: Array) -> Array:
    """With Winitzki's inverse of erf, good to 0.2%. Models are validated against exactly this."""
    x = 2 * p.astype(np.float64) - 1
    log = np.log1p(-x * x)
    middle = 2 / (np.pi * _WINITZKI) + log / 2
    return np.sign(x) * np.sqrt(2 * (np.sqrt(middle * middle - log / _WINITZKI) - middle))


def _probit_slope(y: Tensor) -> Tensor:
    """From the result. With u = y² / 2, `_probit` is the inverse of (2p - 1)² = 1 - exp(-u r)."""
    u = where(abs(y) < 1e-10, 1e-20, y * y) / 2
    below = 1 + _WINITZKI * u
    r = 1 + (4 / math.pi - 1) / below
    rise = r - u * (r - 1) * _WINITZKI / below
    return Sqrt()(-8 * Expm1()(-u * r) / u) * Exp()(u * r) / rise
