"""Padding, as a copy of the inside and one for each margin."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from interp.ir.dims import Dim
from interp.lowering.builder import Builder
from interp.lowering.view import View


def pad_into(
    build: Builder,
    result: View,
    x: View,
    widths: Sequence[tuple[Dim, Dim]],
    mode: str = "constant",
    fill: View | None = None,
    copy: Callable[[View, View], object] | None = None,
) -> View:
    """`copy` may fill the inside in place of `build.compute`.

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
