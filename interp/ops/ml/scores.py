"""The post-transforms that turn a model's raw scores into its outputs."""

import math
from typing import Literal, TypeAlias

import numpy as np

from interp.ir.dtypes import FLOAT32, Array, DType
from interp.ops.elementwise.functions import Exp, Expm1, Sqrt
from interp.ops.gradients import Outputs
from interp.ops.tensor import Tensor, where

PostTransform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
"""The transforms, in the order of TreeEnsemble's codes."""

_NEGLIGIBLE = 1e-7
_WINITZKI = 0.147


def transformed(scores: Array, transform: PostTransform, dtype: DType = FLOAT32) -> Array:
    """Apply a post-transform to `scores`, which has a row for each example."""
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


def raw_gradient(out: Outputs, transform: PostTransform, *, is_binary: bool = False) -> Tensor:
    """Return the raw scores' gradient. If `is_binary`, they went through `binary_scores`."""
    y, dy = out.values[-1], out.grads[-1]
    match transform:
        case "SOFTMAX" | "SOFTMAX_ZERO":
            dy = y * (dy - (dy * y).sum(1, keepdims=True))
        case "LOGISTIC":
            dy = dy * y * (1 - y)
        case "PROBIT":
            dy = dy * _probit_slope(y)
    return dy.narrow(1, 1, 2) - dy.narrow(1, 0, 1) if is_binary else dy


def binary_scores(margin: Array) -> Array:
    """Return the scores of two classes, from the column that scores the second."""
    return np.concatenate([-margin, margin], axis=1)


def logistic(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def _softmax(scores: Array, counted: Array | np.bool_) -> Array:
    highest = scores.max(axis=1, keepdims=True, where=counted, initial=-np.inf)
    weights = np.where(counted, np.exp(scores - highest), 0)
    total = weights.sum(axis=1, keepdims=True)
    return weights / np.where(total == 0, 1, total)


def _probit(p: Array) -> Array:
    """Return the probit by Winitzki's inverse of erf (good to 0.2%), as models expect."""
    x = 2 * p.astype(np.float64) - 1
    log = np.log1p(-x * x)
    middle = 2 / (np.pi * _WINITZKI) + log / 2
    return np.sign(x) * np.sqrt(2 * (np.sqrt(middle * middle - log / _WINITZKI) - middle))


def _probit_slope(y: Tensor) -> Tensor:
    """Return the derivative of `_probit`, from its result `y`.

    With u = y² / 2, `_probit` is the inverse of (2p - 1)² = 1 - exp(-u r).
    """
    u = where(abs(y) < 1e-10, 1e-20, y * y) / 2
    below = 1 + _WINITZKI * u
    r = 1 + (4 / math.pi - 1) / below
    rise = r - u * (r - 1) * _WINITZKI / below
    return Sqrt()(-8 * Expm1()(-u * r) / u) * Exp()(u * r) / rise
