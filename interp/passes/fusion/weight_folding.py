"""Rewrites that fold a constant scale or shift into the weights of a convolution or a GEMM.

That is what becomes of a BatchNormalization. A chain of them is folded one link at a time.

Folding changes how sums round, so it is only for weights whose sums round anyway. The bias goes
through the graph's own operations, so a window of zeros gives what it gives as written.
"""

from collections.abc import Callable
from functools import wraps

import numpy as np

from interp.ir.dtypes import Array
from interp.ops.spatial.conv import Conv, ConvTranspose
from interp.ops.tensor import Tensor
from interp.passes.editing import broadcasts_to
from interp.passes.fusion.patterns import Absent, Constant, Match, Op, Pattern, Var
from interp.passes.fusion.rewrite import WIDE_FLOATS, Declined, rewrite
from interp.support.folding import maybe_spill

X, WEIGHTS, BIAS = Var(), Constant(), Constant()
FACTOR, DIVISOR, ADDEND, SUBTRAHEND = Constant(), Constant(), Constant(), Constant()
CONVOLUTION = Op(Conv, X, WEIGHTS, BIAS | Absent()) | Op(ConvTranspose, X, WEIGHTS, BIAS | Absent())
MATMUL = X @ WEIGHTS

_MAX_BIAS_RATIO = 2.0**16
"""The greatest ratio of bias to weights. Adding a larger bias rounds the sums off."""


def _in_range(fold: Callable[[Match], Tensor]) -> Callable[[Match], Tensor]:
    """Make `fold` decline where a parameter overflows or underflows."""

    @wraps(fold)
    def checked(match: Match) -> Tensor:
        try:
            with np.errstate(all="raise"):
                return fold(match)
        except FloatingPointError:
            raise Declined("the weights or the bias would overflow or underflow") from None

    return checked


def _scaled(y: Pattern) -> Pattern:
    return y * FACTOR | y / DIVISOR


def _shifted(y: Pattern) -> Pattern:
    return y + ADDEND | y - SUBTRAHEND


@rewrite(_scaled(CONVOLUTION), WIDE_FLOATS)
@_in_range
def scale_convolution(match: Match) -> Tensor:
    op, w = match.node(CONVOLUTION).op, match.array(WEIGHTS)
    scale = _scale(match, match[CONVOLUTION], 1)
    if isinstance(op, ConvTranspose):
        by_group = scale.reshape(op.group, w.shape[1])
        by_filter = np.repeat(by_group, len(w) // op.group, axis=0)
    else:
        by_filter = scale[:, None]
    by_filter = by_filter.reshape(*by_filter.shape, *[1] * (w.ndim - 2))
    weights = _scaled_weights(match, by_filter, _filter_axis(match))
    return op(match[X], weights, _scaled_bias(match, scale))


@rewrite(_shifted(CONVOLUTION), WIDE_FLOATS)
@_in_range
def shift_convolution(match: Match) -> Tensor:
    bias = _shifted_bias(match, match[CONVOLUTION], 1, _filter_axis(match))
    return match.node(CONVOLUTION).op(match[X], match[WEIGHTS], bias)


@rewrite(_scaled(MATMUL | MATMUL + BIAS), WIDE_FLOATS)
@_in_range
def scale_product(match: Match) -> Tensor:
    scale = _scale(match, _gemm_result(match), -1)
    y, bias = match[X] @ _scaled_weights(match, scale, -1), _scaled_bias(match, scale)
    return y if bias is None else y + bias


@rewrite(_shifted(MATMUL + BIAS), WIDE_FLOATS)
@_in_range
def shift_product(match: Match) -> Tensor:
    bias = _shifted_bias(match, _gemm_result(match), -1, -1)
    return match[X] @ match[WEIGHTS] + bias


def _filter_axis(match: Match) -> int:
    return 1 if isinstance(match.node(CONVOLUTION).op, ConvTranspose) else 0


def _gemm_result(match: Match) -> Tensor:
    if match[WEIGHTS].rank < 2:
        raise Declined("the weights are a vector")
    return match[MATMUL]


def _scale(match: Match, y: Tensor, axis: int) -> Array:
    return _per_channel(match.array(FACTOR if FACTOR in match else DIVISOR), y, axis)


def _rescaled(match: Match, parameter: Array, scale: Array) -> Array:
    """Multiply or divide, as the graph does. Using the reciprocal would round twice."""
    return parameter * scale if FACTOR in match else parameter / scale


def _per_channel(constant: Array, y: Tensor, axis: int) -> Array:
    """Return the constant as one finite number for each position along `axis` of `y`."""
    channels, line = y.shape[axis], [1] * y.rank
    assert isinstance(channels, int)  # They are those of constant weights.
    line[axis] = channels
    if not broadcasts_to(constant.shape, line) or not np.isfinite(constant).all():
        raise Declined("the constant is not one finite number for each channel")
    return np.broadcast_to(constant.ravel(), channels).copy()


def _require_inexact_sums(w: Array, filter_axis: int) -> None:
    """Decline weights of which a filter is mostly short numbers, such as 1, -2 or 0.25.

    A number is short if it is whole or its last byte is 0. Such a filter sums masks and whole
    numbers exactly, whereas trained weights use all their digits.
    """
    others = tuple(axis for axis in range(w.ndim) if axis != filter_axis % w.ndim)
    last_bytes = w.view(f"u{w.itemsize}").astype(np.uint8)
    long = np.count_nonzero((last_bytes != 0) & (np.rint(w) != w), others)
    if (2 * long < np.count_nonzero(w, others)).any():
        raise Declined("the sums may be exact as they are written")


def _scaled_weights(match: Match, scale: Array, filter_axis: int) -> Array:
    w = match.array(WEIGHTS)
    _require_inexact_sums(w, filter_axis)
    if not scale.all():
        raise Declined("a scale of 0 would hide sums that overflow")
    return maybe_spill(_rescaled(match, w, scale))


def _scaled_bias(match: Match, scale: Array) -> Array | None:
    return _rescaled(match, match.array(BIAS), scale) if BIAS in match else None


def _shifted_bias(match: Match, y: Tensor, axis: int, filter_axis: int) -> Array:
    """Return the bias plus the shift. Without a bias, the shift is added just as it is written."""
    addend = match.array(ADDEND) if ADDEND in match else -match.array(SUBTRAHEND)
    shift = _per_channel(addend, y, axis)
    if BIAS not in match:
        return shift
    w, bias = match.array(WEIGHTS), match.array(BIAS)
    _require_inexact_sums(w, filter_axis)
    if not float(abs(bias).max(initial=0)) <= _MAX_BIAS_RATIO * float(abs(w).max(initial=0)):
        raise Declined("the bias rounds the sums off")
    return bias + shift
