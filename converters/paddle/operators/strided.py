"""Slices with steps, and assignment to slices."""

from interp.ir.dtypes import DType
from interp.ops.elementwise.arithmetic import Max
from interp.ops.layout.reshape import Expand
from interp.ops.layout.scatter import ScatterElements
from interp.ops.layout.slicing import Slice
from interp.ops.rules import checked_axes, require_shape
from interp.ops.tensor import Tensor, where
from interp.support.errors import ModelError

from ..arguments import IntArray, Ints
from ..context import Context
from ..registry import desc, pir
from ..sizes import END, joined, numbered, reshaped, shape_of, size_of
from .creation import VALUE_LISTS, assign_value


def _sliced(
    x: Tensor, axes: Ints, bounds: tuple[Tensor, Tensor, Tensor], dropped: Ints, context: Context
) -> Tensor:
    """Slice `x`. The `dropped` axes stay, with the one element at their start."""
    for name, bound in zip(("starts", "ends", "steps"), bounds, strict=True):
        require_shape(bound.type, [len(axes)], name)
    for index, axis in enumerate(axes):
        start, end, step = (bound.narrow(0, index, index + 1) for bound in bounds)
        if axis in dropped:
            end, step = where(start.equals(-1), END, start + 1), joined([1])
        elif context.rules.version < (3, 0, 0):
            end = _as_paddle_2_ends(end, step, size_of(x, axis))
        x = Slice()(x, start, end, [axis], step)
    return x


def _as_paddle_2_ends(end: Tensor, step: Tensor, size: Tensor) -> Tensor:
    """Convert Paddle 2's backward ends: -1 takes everything, and no other takes element 0."""
    if step.constant is not None and step.constant.item() > 0:
        return end
    if end.constant is not None and end.constant.item() == -1:
        return where(step < 0, -END, end)
    return where((step < 0) & end.equals(-1), -END, Max()(end, -size))


@desc("strided_slice", x="Input", ignore="infer_flags")  # It says which bounds are tensors.
@pir("strided_slice")
def strided_slice(
    x: Tensor,
    starts: IntArray,
    ends: IntArray,
    strides: IntArray,
    *,
    axes: Ints,
    decrease_axis: Ints = (),
    context: Context,
) -> Tensor:
    y = _sliced(x, axes, (starts, ends, strides), decrease_axis, context)
    return context.scalar(y.squeeze(*decrease_axis)) if decrease_axis else y


@desc("set_value", x="Input", ignore=VALUE_LISTS)
@pir("set_value", inputs="x starts ends steps", ignore=VALUE_LISTS)
@pir("set_value_with_tensor", inputs="x value starts ends steps")
def set_value(
    x: Tensor,
    *,
    starts: IntArray,
    ends: IntArray,
    steps: IntArray | None = None,
    value: Tensor | None = None,
    axes: Ints = (),
    decrease_axes: Ints = (),
    none_axes: Ints = (),
    shape: Ints = (),
    dtype: DType | None = None,
    context: Context,
) -> Tensor:
    """Assign to a slice. The value is broadcast to it with axes dropped and added."""
    if dtype is not None and dtype != x.dtype:
        raise ModelError(f"has the dtype {dtype}, but its input is {x.type}")
    if value is None:
        value = assign_value(shape=shape, dtype=x.dtype, context=context)
    steps = joined([1] * len(axes)) if steps is None else steps
    places = _sliced(numbered(x), axes, (starts, ends, steps), decrease_axes, context)
    dropped = checked_axes(decrease_axes, x.rank)
    sizes: list[Tensor | int] = []
    for axis in range(x.rank):
        sizes += [1] * none_axes.count(axis) + [size_of(places, axis)] * (axis not in dropped)
    sizes += [1 for axis in none_axes if axis >= x.rank]
    updates = Expand()(value.astype(x.dtype), joined(sizes)).reshape(-1)
    return reshaped(ScatterElements()(x.reshape(-1), places.reshape(-1), updates), shape_of(x))
