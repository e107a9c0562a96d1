"""Resize, an axis at a time, in the layout that its input has."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

import numpy as np

from interp.ir.dims import Dim, evaluate
from interp.ir.dtypes import FLOAT32, INT64
from interp.ir.graph import Node, Value
from interp.ir.guards import assume_at_least
from interp.lowering.builder import Builder
from interp.lowering.copies import reshaped
from interp.lowering.expressions import Expression
from interp.lowering.rules import has_elements
from interp.lowering.substitution import with_views
from interp.lowering.view import Buffer, View
from interp.ops.rules import checked_axes
from interp.ops.vision.interpolation import Taps
from interp.ops.vision.resampling import Table
from interp.ops.vision.resize import Resize
from interp.runtime.backend import Sizes

_Builder = TypeVar("_Builder", bound=Builder)
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


def can_resize(node: Node) -> bool:
    op, x = node.op_as(Resize), node.operands[0]
    return has_elements(x) and not (op.crops or op.antialias)


def lower_resize(
    build: _Builder,
    node: Node,
    resampled: Callable[[_Builder, View, int, View, View], View],
    finish: Callable[[Expression], Expression] = lambda y: y,
) -> View:
    """`resampled(build, x, axis, indices, weights)` blends along an axis, by [length, taps]."""
    op, x, shape = node.op_as(Resize), build.view(node.operands[0]), node.outputs[0].tensor.shape
    factors, order = _whole_factors(build, node), build.order(x)
    if all(factor == 1 or (factor and op.repeats(factor)) for factor in factors):
        return _repeated(build, x, [factor or 1 for factor in factors], finish)
    y, taps = x.transposed(order), _taps(node)

    def grows(axis: int) -> bool:
        """A blend takes the axes in the definition's order, so as to round alike."""
        if op.mode == "nearest":
            return build.nominal(shape[axis] - x.shape[axis]) > 0
        return not assume_at_least(x.shape[axis], shape[axis])

    changed = [axis for axis in reversed(range(x.rank)) if factors[axis] != 1]
    for axis in sorted(changed, key=grows) if len(changed) > 1 else changed:
        table = _table(build, taps, axis, (shape[axis], _TAPS[op.mode]))
        y = resampled(build, y, order.index(axis), *table)
    y = y.transposed([order.index(axis) for axis in range(x.rank)])
    return y if (finished := finish(y)) is y else build.compute(build.result_like([y]), finished)


def _steering(node: Node) -> list[Value | None]:
    """The scales and the sizes, of which one is None."""
    return [v if v and v.tensor.size != 0 else None for v in (*node.inputs, None, None, None)[2:4]]


def _whole_factors(build: Builder, node: Node) -> list[int | None]:
    """Each axis's scale, if it is the same whole number for all sizes."""
    op, (scales, _) = node.op_as(Resize), _steering(node)
    before, after = node.operands[0].tensor.shape, node.outputs[0].tensor.shape
    factors: list[int | None] = [1] * len(before)
    for i, axis in enumerate(checked_axes(op.axes or range(len(before)), len(before))):
        factor = build.nominal(after[axis] // before[axis])
        if scales and scales.constant is not None:
            is_exact = scales.constant[i] == factor
        else:
            is_exact = op.keep_aspect_ratio_policy == "stretch"
        factors[axis] = factor if is_exact and after[axis] == factor * before[axis] else None
    return factors


def _repeated(
    build: Builder, x: View, factors: list[int], finish: Callable[[Expression], Expression]
) -> View:
    """With each axis split in two, the repeats are a broadcast, which is never stored."""
    pairs = list(zip(x.shape, factors, strict=True))
    shape, split = [size * factor for size, factor in pairs], [d for pair in pairs for d in pair]
    probe = View(Buffer("arena"), x.dtype, (), ())

    def in_split_axes(view: View) -> View:
        if view is probe:
            return reshaped(build, x, [dim for size in x.shape for dim in (size, 1)])
        return reshaped(build, view.broadcast(shape), split)

    expression = finish(probe)
    result = build.empty_result(expression.dtype, shape, build.order(x))
    build.compute(in_split_axes(result), with_views(expression, in_split_axes))
    return result


def _taps(node: Node) -> Callable[[Sizes, int], Taps]:
    """A function that gives an axis's taps, for the sizes of a run."""
    op, shape, (scales, wanted) = node.op_as(Resize), node.operands[0].tensor.shape, _steering(node)
    lengths, count = wanted.tensor.as_shape() if wanted else (), _TAPS[op.mode]
    ratios = scales.constant if scales else None

    @lru_cache(maxsize=1)
    def tables(shape: tuple[int, ...], lengths: tuple[int, ...]) -> dict[int, Table]:
        return op.tables(shape, None, ratios, np.array(lengths, INT64))

    def taps(sizes: Sizes, axis: int) -> Taps:
        concrete = [tuple(evaluate(dim, sizes) for dim in dims) for dims in (shape, lengths)]
        if table := tables(*concrete).get(axis):
            return table.taps
        # This run leaves the axis as it is. A weight of 0 would turn an infinity into NaN.
        indices = np.arange(concrete[0][axis])[:, None].repeat(count, axis=1)
        return Taps(indices, np.full(indices.shape, 1 / count))

    return taps


def _table(
    build: Builder, taps: Callable[[Sizes, int], Taps], axis: int, shape: tuple[Dim, int]
) -> tuple[View, View]:
    return (
        build.sized(INT64, shape, lambda sizes: taps(sizes, axis).indices),
        build.sized(FLOAT32, shape, lambda sizes: taps(sizes, axis).weights),
    )
