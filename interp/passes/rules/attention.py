"""Scaled dot-product attention.

Scores that are masked by a Where are left alone. A Where hides a score that is NaN or infinite,
which no additive mask does.
"""

import math

from interp.ir.dtypes import finite_range
from interp.ops.elementwise.logic import Equal, Not, Where
from interp.ops.layout.reshape import Transpose
from interp.ops.nn.dot_product import DotProductAttention
from interp.ops.nn.softmax import Softmax
from interp.ops.tensor import Tensor, where
from interp.passes.patterns import Either, Match, Number, Op, Pattern, Single, Var
from interp.passes.rewrite import WIDE_FLOATS, rule
from interp.passes.rules.forms import broadcasts_to, transposed


class _Scaled(Either):
    """`x`, which may be multiplied or divided by a number."""

    def __init__(self, x: Pattern) -> None:
        self.factor, self.divisor = Number(), Number()
        super().__init__(x * self.factor, x / self.divisor, x)

    def scale(self, match: Match) -> float:
        divisor = match.number(self.divisor, default=1)
        return match.number(self.factor, default=1) / divisor if divisor else math.nan


Q, K, V, MASK = Var(), Var(), Var(), Var()
RUN_FACTOR, RUN_DIVISOR = Single(), Single()
QUERIES, KEYS = _Scaled(Q), _Scaled(K)
MOVED_KEYS = Op(Transpose, KEYS)
COLUMNS = _Scaled(MOVED_KEYS | K)
PRODUCT = QUERIES @ COLUMNS
SCALED = _Scaled(PRODUCT)
SCORES = Either(SCALED, PRODUCT * RUN_FACTOR, PRODUCT / RUN_DIVISOR)
WEIGHTS = Op(Softmax, SCORES + MASK | SCORES)
GUARDED = Op(Where, Op(Not, Op(Equal, WEIGHTS, WEIGHTS)), 0, WEIGHTS)


@rule((WEIGHTS | GUARDED) @ V, WIDE_FLOATS)
def attention(match: Match) -> Tensor | None:
    q, k, v, mask = match[Q], match[K], match[V], match.get(MASK)
    scale = math.prod(part.scale(match) for part in (QUERIES, KEYS, COLUMNS, SCALED))
    _, greatest = finite_range(q.dtype)
    if not 1 / greatest < abs(scale) < greatest or not _has_plain_shapes(match):
        return None
    if RUN_FACTOR in match:
        q = q * match[RUN_FACTOR]
    if RUN_DIVISOR in match:
        q = q / match[RUN_DIVISOR]
    order = match.op(MOVED_KEYS).order(k.rank) if MOVED_KEYS in match else range(k.rank)
    k = transposed(k, [*order[:-2], order[-1], order[-2]])
    y = DotProductAttention(scale=scale)(q, k, v, mask)
    return _without_nan_weights(y, v) if GUARDED in match else y


def _has_plain_shapes(match: Match) -> bool:
    """Whether the operands are matrices, and neither a scale nor the mask enlarges anything."""
    scores = match[PRODUCT]
    return (
        all(match[x].rank >= 2 for x in (Q, K, V))
        and (match[QUERIES].rank, match[COLUMNS].rank) == (match[Q].rank, match[K].rank)
        and broadcasts_to(match[WEIGHTS].shape, scores.shape)
        and (MASK not in match or broadcasts_to(match[MASK].shape, scores.shape))
        and match.op(WEIGHTS).axis in (-1, scores.rank - 1)
    )


def _without_nan_weights(y: Tensor, v: Tensor) -> Tensor:
    """The result if rows of weights that are NaN had been zeros, as PyTorch makes them.

    Such a row makes its whole row of `y` NaN, where zeros give `0 @ v`. Any other NaN in `y` comes
    from a column of `v` that is not finite, for which `0 @ v` is NaN too.
    """
    return where(y.equals(y), y, (v * 0).sum(-2, keepdims=True))
