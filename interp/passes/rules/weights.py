"""Constant scales and shifts, folded into the weights of a convolution or a product.

That is what becomes of a BatchNormalization. A chain of them is folded one link at a time.
"""

import numpy as np

from interp.ir.dtypes import Array
from interp.ir.folding import lasting
from interp.ops.spatial.conv import Conv, ConvTranspose
from interp.ops.tensor import Tensor
from interp.passes.patterns import Absent, Constant, Match, Op, Pattern, Var
from interp.passes.rewrite import WIDE_FLOATS, Declined, rule
from interp.passes.rules.forms import broadcasts_to

X, WEIGHTS, BIAS = Var(), Constant(), Constant()
FACTOR, DIVISOR, ADDEND, SUBTRAHEND = Constant(), Constant(), Constant(), Constant()
CONVOLUTION = Op(Conv, X, WEIGHTS, BIAS | Absent()) | Op(ConvTranspose, X, WEIGHTS, BIAS | Absent())
PRODUCT = X @ WEIGHTS
_UNEVEN = Declined("the constant is not one finite number for each channel")
_OVERFLOWS = Declined("the scaled weights would overflow")


def _scaled(y: Pattern) -> Pattern:
    return y * FACTOR | y / DIVISOR


def _shifted(y: Pattern) -> Pattern:
    return y + ADDEND | y - SUBTRAHEND


@rule(_scaled(CONVOLUTION), WIDE_FLOATS)
def scale_convolution(match: Match) -> Tensor | Declined:
    op, w = match.node(CONVOLUTION).op, match.array(WEIGHTS)
    scale = _per_channel(_scale(match), match[CONVOLUTION], 1)
    if scale is None:
        return _UNEVEN
    if isinstance(op, ConvTranspose):
        by_group = scale.reshape(op.group, w.shape[1])
        by_filter = np.repeat(by_group, len(w) // op.group, axis=0)
    else:
        by_filter = scale[:, None]
    by_filter = by_filter.reshape(*by_filter.shape, *[1] * (w.ndim - 2))
    scaled = _scaled_parameters(match, by_filter, scale)
    return _OVERFLOWS if scaled is None else op(match[X], *scaled)


@rule(_shifted(CONVOLUTION), WIDE_FLOATS)
def shift_convolution(match: Match) -> Tensor | Declined:
    bias = _shifted_bias(match, match[CONVOLUTION], 1)
    return _UNEVEN if bias is None else match.node(CONVOLUTION).op(match[X], match[WEIGHTS], bias)


OF_SCALED = Op(Conv, _scaled(X) | _scaled(X) + ADDEND, WEIGHTS, BIAS | Absent())


@rule(OF_SCALED, WIDE_FLOATS)
def scale_input(match: Match) -> Tensor | Declined:
    """A shift stays where it is: padding is not shifted, and large sums might cancel."""
    op, x, w = match.op(OF_SCALED), match[X], match.array(WEIGHTS)
    fits = x.rank == w.ndim and x.shape[1] == op.group * w.shape[1]
    scale = _per_channel(_scale(match), x, 1) if fits else None
    if scale is None:
        return _UNEVEN
    by_channel = np.repeat(scale.reshape(op.group, -1), len(w) // op.group, axis=0)
    try:
        with np.errstate(all="raise"):
            # The reciprocal refuses a scale of 0, which turns infinity into NaN.
            inverse = (1 / scale).reshape(-1, *[1] * (w.ndim - 2))
            scaled = lasting(w * by_channel.reshape(*by_channel.shape, *[1] * (w.ndim - 2)))
            if ADDEND in match:
                x = x + match.array(ADDEND) * (inverse if _scale(match).size > 1 else inverse[0])
    except FloatingPointError:
        return Declined("the scale is too large or too small")
    return op(x, scaled, match.get(BIAS))


@rule(_scaled(PRODUCT | PRODUCT + BIAS), WIDE_FLOATS)
def scale_product(match: Match) -> Tensor | None:
    scale = _per_channel(_scale(match), match[PRODUCT], -1) if match[WEIGHTS].rank > 1 else None
    if scale is None or (scaled := _scaled_parameters(match, scale, scale)) is None:
        return None
    y = match[X] @ scaled[0]
    return y + scaled[1] if BIAS in match else y


@rule(_shifted(PRODUCT + BIAS), WIDE_FLOATS)
def shift_product(match: Match) -> Tensor | None:
    bias = _shifted_bias(match, match[PRODUCT], -1) if match[WEIGHTS].rank > 1 else None
    return None if bias is None else match[X] @ match[WEIGHTS] + bias


def _scale(match: Match) -> Array:
    with np.errstate(all="ignore"):
        return match.array(FACTOR) if FACTOR in match else 1 / match.array(DIVISOR)


def _per_channel(constant: Array, y: Tensor, axis: int) -> Array | None:
    """One number for each position along `axis` of `y`, if the constant is that, and finite."""
    channels, line = y.shape[axis], [1] * y.rank
    assert isinstance(channels, int)  # They are those of constant weights.
    line[axis] = channels
    if not broadcasts_to(constant.shape, line) or not np.isfinite(constant).all():
        return None
    return np.broadcast_to(constant.ravel(), channels).copy()


def _scaled_parameters(match: Match, for_weights: Array, for_bias: Array) -> list[Array] | None:
    """The weights and any bias, scaled. None if that overflows, which the result need not."""
    try:
        with np.errstate(all="ignore", over="raise"):
            bias = [match.array(BIAS) * for_bias] if BIAS in match else []
            return [lasting(match.array(WEIGHTS) * for_weights), *bias]
    except FloatingPointError:
        return None


def _shifted_bias(match: Match, y: Tensor, axis: int) -> Array | None:
    shift = match.array(ADDEND) if ADDEND in match else -match.array(SUBTRAHEND)
    bias = _per_channel(shift, y, axis)
    if bias is None or BIAS not in match:
        return bias
    with np.errstate(all="ignore"):
        bias = bias + match.array(BIAS)
    return bias if np.isfinite(bias).all() else None
