"""What a model does to its raw scores."""

from typing import Literal, TypeAlias

import numpy as np

from interp.ir.dtypes import FLOAT32, Array, DType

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
