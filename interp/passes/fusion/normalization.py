"""Rewrites of spelled-out LayerNormalization and RMSNormalization.

The bare normalisation is recognised first, with a scale of 1. It then absorbs the scale and the
bias that follow it, each if it can.
"""

import math
from collections.abc import Sequence

import numpy as np

from interp.ir.dims import Shape
from interp.ops.elementwise.functions import Sqrt
from interp.ops.layout.reshape import Transpose
from interp.ops.nn.normalization import LayerNormalization, RMSNormalization, TrailingNormalization
from interp.ops.reduction.reduce import ReduceMean
from interp.ops.tensor import Tensor
from interp.passes.editing import reshaped, transposed
from interp.passes.fusion.patterns import Absent, Constant, Either, Match, Number, Op, Pattern, Var
from interp.passes.fusion.rewrite import WIDE_FLOATS, Declined, rewrite

X, SCALE, BIAS, EPSILON = Var(), Var(), Var(), Number()
MEAN = Op(ReduceMean, X)
CENTERED = X - MEAN


def _rms_and_inverse(x: Pattern) -> tuple[Pattern, Pattern]:
    mean_square = Op(ReduceMean, x.square())
    padded = mean_square + EPSILON | mean_square
    rms = Op(Sqrt, padded) | padded**0.5
    return rms, rms.reciprocal() | padded**-0.5


def _divided_by_rms(x: Pattern) -> Pattern:
    rms, inverse = _rms_and_inverse(x)
    return Either(x / rms, x * inverse, x * SCALE / rms, x * SCALE * inverse, x * (inverse * SCALE))


@rewrite(_divided_by_rms(CENTERED), WIDE_FLOATS)
def layer_normalization(match: Match) -> Tensor:
    return _normalized(match, LayerNormalization, match.get(SCALE))


@rewrite(_divided_by_rms(X), WIDE_FLOATS)
def rms_normalization(match: Match) -> Tensor:
    return _normalized(match, RMSNormalization, match.get(SCALE))


GAIN = Constant()
_, INVERSE = _rms_and_inverse(CENTERED)
FACTOR = INVERSE * GAIN | INVERSE
OFFSET = Either(BIAS - MEAN * FACTOR, -MEAN * FACTOR + BIAS, -MEAN * FACTOR)


@rewrite(X * FACTOR + OFFSET, WIDE_FLOATS)
def layer_normalization_as_affine_map(match: Match) -> Tensor:
    """Fuse TensorFlow's spelling. With an infinite gain, its two terms would cancel to NaN."""
    if GAIN in match and not np.isfinite(match.array(GAIN)).all():
        raise Declined("the gain is not finite")
    y = _normalized(match, LayerNormalization, match.get(GAIN))
    return y + match[BIAS] if BIAS in match else y


def _normalized(match: Match, kind: type[TrailingNormalization], scale: Tensor | None) -> Tensor:
    """Build the operator. A single axis is moved to the end, since a Transpose is only a view."""
    x, axes, epsilon = match[X], match.reduced_axes(), match.number(EPSILON, default=0)
    if not axes:
        raise Declined("its means do not all keep the same axes")
    if not 0 <= epsilon < math.inf:
        raise Declined("epsilon is negative or not finite")
    if len(axes) > 1 and axes[0] != x.rank - len(axes):
        raise Declined("it spans several axes that are not the last")
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    y = kind(axis=-len(axes), epsilon=epsilon)(transposed(x, order), x.like(1))
    y = transposed(y, _inverse(order))
    return y if scale is None else y * scale


UNSCALED = Op(TrailingNormalization, X, 1, Absent())
UNSHIFTED = Op(LayerNormalization, X, SCALE, Absent())
MOVED_UNSCALED, MOVED_UNSHIFTED = Op(Transpose, UNSCALED), Op(Transpose, UNSHIFTED)


@rewrite((UNSCALED | MOVED_UNSCALED) * SCALE, WIDE_FLOATS)
def absorb_scale(match: Match) -> Tensor | None:
    return _with_last_operand(match, UNSCALED, MOVED_UNSCALED, match[SCALE])


@rewrite((UNSHIFTED | MOVED_UNSHIFTED) + BIAS, WIDE_FLOATS)
def absorb_bias(match: Match) -> Tensor | None:
    return _with_last_operand(match, UNSHIFTED, MOVED_UNSHIFTED, match[SCALE], match[BIAS])


def _with_last_operand(
    match: Match, norm: Pattern, moved: Op[Transpose], *operands: Tensor
) -> Tensor | None:
    """Rebuild `norm` with these operands, if the last has the shape of the normalised axes."""
    *others, last = operands
    x, op = match[X], match.node(norm).op_as(TrailingNormalization)
    order = match.op(moved).order(x.rank) if moved in match else range(x.rank)
    shape, spanned, back = _aligned(last.shape, x.rank), x.shape[op.axis :], _inverse(order)
    if last.rank > x.rank or tuple(shape[axis] for axis in back) != _aligned(spanned, x.rank):
        return None
    if moved in match:
        last = transposed(reshaped(last, shape), back)
    return transposed(op(x, *others, reshaped(last, spanned)), order)


def _aligned(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]
