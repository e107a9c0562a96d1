"""NumPy's indexing, in the operators that ONNX has."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from interp.ir.dims import Expr
from interp.ir.dtypes import is_integer
from interp.ir.types import show_shape
from interp.support.errors import ShapeError

if TYPE_CHECKING:
    from interp.ops.tensor import Tensor

_END = 2**63 - 1


def subscript(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, for integers, slices, None, Ellipsis and at most one array of integers."""
    given = [_checked(item) for item in (key if isinstance(key, tuple) else [key])]
    if sum(_rank(item) > 0 for item in given) > 1:
        raise ShapeError("an index may hold only one array: use GatherND for several")
    axis, array_axes = 0, range(0)
    for item in _without_ellipsis(given, x):
        if item is None or isinstance(item, slice):
            x = x.unsqueeze(axis) if item is None else _sliced(x, axis, item)
            axis += 1
        else:
            _require_inside(item, x, axis)
            x = x.take(item, axis)
            array_axes = range(axis, axis + _rank(item)) or array_axes
            axis += _rank(item)
    # NumPy puts the array's axes first if anything stands between it and an integer.
    picks = [place for place, item in enumerate(given) if _picks(item)]
    if array_axes and picks[-1] - picks[0] >= len(picks):
        x = x.transpose(*array_axes, *(a for a in range(x.rank) if a not in array_axes))
    return x


def _picks(item: object) -> bool:
    return not (item is None or item is Ellipsis or isinstance(item, slice))


def _rank(item: Any) -> int:
    return len(getattr(item, "shape", ()))


def _checked(item: Any) -> Any:
    if not _picks(item) or isinstance(item, Expr):
        return item
    if not hasattr(item, "dtype"):
        item = np.asarray(item, np.int64 if item == [] else None)
    if not is_integer(item.dtype):
        advice = ": choose by a mask with `where`" if item.dtype == bool else ""
        raise ShapeError(f"an index must be an integer, but is {item.dtype}{advice}")
    return item


def _without_ellipsis(items: list[Any], x: Tensor) -> list[Any]:
    dots = [place for place, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None for item in items) - len(dots)
    if len(dots) > 1:
        raise ShapeError("an index may hold only one ellipsis")
    if used > x.rank:
        raise ShapeError(f"{used} indices are too many for the shape {show_shape(x.shape)}")
    if not dots:
        return items
    return [*items[: dots[0]], *[slice(None)] * (x.rank - used), *items[dots[0] + 1 :]]


def _require_inside(item: Any, x: Tensor, axis: int) -> None:
    """What is not known yet is checked by the run."""
    size = x.shape[axis]
    if isinstance(size, int) and isinstance(item, np.ndarray | np.generic):
        indices = np.asarray(item, np.int64)
        for index in indices[(indices < -size) | (indices >= size)][:1]:
            raise ShapeError(f"the index {index} is outside an axis of size {size}")


def _sliced(x: Tensor, axis: int, part: slice) -> Tensor:
    start, stop, step = part.start, part.stop, 1 if part.step is None else part.step
    if not isinstance(step, int | np.integer) or step == 0:
        raise ShapeError(f"a slice's step must be an integer other than 0, but is {step}")
    for bound in (start, stop):
        _checked(bound)
    if step < 0:  # Going backwards, ONNX clamps a start that lies before the axis; NumPy does not.
        x = x.narrow(axis, -1, -_END, -1)
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
    if start is None and stop is None and abs(step) == 1:
        return x
    start, stop = 0 if start is None else start, _END if stop is None else stop
    return x.narrow(axis, start, stop, abs(int(step)))
