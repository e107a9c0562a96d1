"""Operands in the layout that a kernel needs, copied only if they lack it; and padded copies."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import INT64
from interp.program.builder import Builder
from interp.program.expressions import Apply
from interp.program.view import View


def dense_copy(build: Builder, view: View, order: Sequence[int] | None = None) -> View:
    return build.compute(build.empty(view.dtype, view.shape, order), view)


def reshaped(build: Builder, view: View, shape: Sequence[Dim]) -> View:
    """Return `view` in another shape, through a copy if its strides cannot express that."""
    result = view.reshaped(shape) or dense_copy(build, view).reshaped(shape)
    assert result
    return result


def dense(build: Builder, view: View) -> View:
    return view if view.is_dense else dense_copy(build, view)


def dense_indices(build: Builder, view: View) -> View:
    if view.dtype == INT64:
        return dense(build, view)
    return build.compute(build.empty(INT64, view.shape), Apply("Cast", INT64, (view,)))


def per_channel(build: Builder, view: View, rank: int) -> View:
    """Return a vector, such as a bias, shaped to broadcast along the channels of an image."""
    return reshaped(build, view, (view.size, *[1] * (rank - 2)))


def pad_into(
    build: Builder,
    result: View,
    x: View,
    widths: Sequence[tuple[Dim, Dim]],
    mode: str = "constant",
    fill: View | None = None,
    copy: Callable[[View, View], object] | None = None,
) -> View:
    """Fill `result` with `x` and its margins. `copy` may stand in for `build.compute` on `x`.

    Each axis's margins span the axes before it in full, which by then are complete.
    """
    fill = fill or build.constant(np.zeros((), x.dtype))

    def inside(first_axis: int) -> View:
        view = result
        for axis in range(first_axis, x.rank):
            view = view.narrowed(axis, widths[axis][0], x.shape[axis])
        return view

    (copy or build.compute)(inside(0), x)
    for axis, (before, after) in enumerate(widths):
        band, end = inside(axis + 1), before + x.shape[axis]
        sources: dict[str, Any] = {
            "edge": ((before, 0), (end - 1, 0)),
            "reflect": ((2 * before, -1), (end - 2, -1)),
            "wrap": ((end - before, 1), (before, 1)),
        }
        for side, (start, width) in enumerate(((0, before), (end, after))):
            if width != 0:
                first, step = sources[mode][side] if mode in sources else (0, 0)
                source = band.narrowed(axis, first, width, step) if mode in sources else fill
                build.compute(band.narrowed(axis, start, width), source)
    return result
