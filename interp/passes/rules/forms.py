"""Spellings and shapes that rules of several subjects have in common."""

from collections.abc import Sequence

from interp.ir.dims import Dim, Shape
from interp.ir.guards import assume_equal
from interp.ops.elementwise.functions import Reciprocal
from interp.ops.layout.reshape import Transpose
from interp.ops.reduction.reduce import Reduction
from interp.ops.tensor import Tensor
from interp.passes.patterns import Match, Op, Pattern


def square(x: Pattern) -> Pattern:
    return x**2 | x * x


def reciprocal(x: Pattern) -> Pattern:
    return Op(Reciprocal, x) | 1 / x


def reduced_axes(match: Match) -> tuple[int, ...]:
    """The axes that all reductions in the match reduce and keep; none if they disagree."""
    found = set()
    for node in match.nodes:
        if isinstance(node.op, Reduction):
            x, axes, *_ = [*(value.tensor for value in node.operands), None]
            assert x
            found.add(node.op.axes(x.rank, axes) if node.op.keepdims else ())
    return found.pop() if len(found) == 1 else ()


def aligned(shape: Sequence[Dim], rank: int) -> Shape:
    """`shape` as broadcasting against a tensor of `rank` sees it."""
    return (1,) * (rank - len(shape)) + tuple(shape)


def broadcasts_to(shape: Sequence[Dim], target: Sequence[Dim]) -> bool:
    """Whether `shape` broadcasts to `target` without enlarging it, if need be by a bet."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(
        dim == 1 or (size != 1 and assume_equal(dim, size) is not None) for dim, size in pairs
    )


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else x.reshape(*shape)


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    """`x.transpose`, merged with a Transpose that made `x`, and left out if it does nothing."""
    op = Transpose(perm=tuple(order))
    simpler = op.simplify(x)
    return op(x) if simpler is None else simpler


def inverse_order(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]
