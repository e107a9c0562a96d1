"""The lowering of Resize on any device: an axis at a time, in the layout of its input."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from interp.ir.dtypes import FLOAT32, INT64, Array
from interp.ir.graph import Node, Value
from interp.ir.guards import assume_at_least
from interp.ops.rules import checked_axes
from interp.ops.vision.resampling import ResampleTable
from interp.ops.vision.resize import Resize
from interp.program.builder import Builder
from interp.program.calls import Call, named
from interp.program.copies import reshaped
from interp.program.expressions import Accumulator, Epilogue, with_views
from interp.program.rules import has_elements
from interp.program.view import View

_Builder = TypeVar("_Builder", bound=Builder)
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


def can_resize(node: Node) -> bool:
    op, x = node.op_as(Resize), node.operands[0]
    return has_elements(x) and not (op.crops or op.antialias)


def lower_resize(
    build: _Builder,
    node: Node,
    resampled: Callable[[_Builder, View, int, View, View], View],
    epilogue: Epilogue | None = None,
) -> View:
    """Lower a Resize. `resampled(build, x, axis, indices, weights)` blends along one axis."""
    op, x, shape = node.op_as(Resize), build.view(node.operands[0]), node.outputs[0].tensor.shape
    factors, order = _whole_factors(build, node), build.order(x)
    epilogue = epilogue or Epilogue(Accumulator(x.dtype))
    if all(factor == 1 or (factor and op.repeats(factor)) for factor in factors):
        return _repeated(build, x, [factor or 1 for factor in factors], epilogue)
    y, taps, (scales, sizes) = x.transposed(order), _TAPS[op.mode], _scales_and_sizes(node)
    wanted = sizes.tensor.as_shape() if sizes else ()
    tables = Call.of(_tables, op, x.shape, scales and scales.constant, tuple(wanted))

    def grows(axis: int) -> bool:
        # A blend takes the axes in the definition's order, so as to round alike.
        if op.mode == "nearest":
            return build.nominal(shape[axis] - x.shape[axis]) > 0
        return not assume_at_least(x.shape[axis], shape[axis])

    changed = [axis for axis in reversed(range(x.rank)) if factors[axis] != 1]
    for axis in sorted(changed, key=grows) if len(changed) > 1 else changed:
        indices, weights = (
            build.sized(dtype, (shape[axis], taps), _taps, tables, axis, x.shape[axis], taps, field)
            for dtype, field in ((INT64, "indices"), (FLOAT32, "weights"))
        )
        y = resampled(build, y, order.index(axis), indices, weights)
    y = y.transposed([order.index(axis) for axis in range(x.rank)])
    return y if (stored := epilogue(y)) is y else build.compute(build.result_like([y]), stored)


def _scales_and_sizes(node: Node) -> list[Value | None]:
    """Return both, of which one is None."""
    return [v if v and v.tensor.size != 0 else None for v in node.padded_inputs(4)[2:]]


def _whole_factors(build: Builder, node: Node) -> list[int | None]:
    """Return each axis's scale, if it is the same whole number for all sizes."""
    op, (scales, _) = node.op_as(Resize), _scales_and_sizes(node)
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


def _repeated(build: Builder, x: View, factors: list[int], epilogue: Epilogue) -> View:
    """Repeat each element: with each axis split in two, that is a broadcast, and never stored."""
    pairs = list(zip(x.shape, factors, strict=True))
    shape, split = [size * factor for size, factor in pairs], [d for pair in pairs for d in pair]

    def in_split_axes(view: View) -> View:
        return reshaped(build, view.broadcast(shape), split)

    result = build.empty_result(epilogue.dtype, shape, build.order(x))
    source = reshaped(build, x, [dim for size in x.shape for dim in (size, 1)])
    expression = Epilogue(with_views(epilogue.expression, in_split_axes))(source)
    build.compute(in_split_axes(result), expression)
    return result


@named
def _tables(op: Resize, shape: Any, scales: Array | None, sizes: Any) -> dict[int, ResampleTable]:
    return op.tables(shape, None, scales, np.array(sizes, INT64))


@named
def _taps(tables: dict[int, ResampleTable], axis: int, size: int, count: int, field: str) -> Array:
    """Make the table of one axis's "indices" or "weights", as [length, taps]."""
    if table := tables.get(axis):
        return getattr(table.taps, field)
    # This run leaves the axis as it is. A weight of 0 would turn an infinity into NaN.
    indices = np.arange(size)[:, None].repeat(count, axis=1)
    return indices if field == "indices" else np.full(indices.shape, 1 / count)
