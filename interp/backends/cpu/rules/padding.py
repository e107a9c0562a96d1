"""Padding, as a copy of the inside and one for each margin."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.rule import rule
from interp.backends.cpu.sweeps import compute, reshaped
from interp.backends.cpu.view import View
from interp.ir.conditions import assume_at_least
from interp.ir.dims import Dim
from interp.ir.graph import Node
from interp.ops.layout.pad import Pad


def _widths(node: Node) -> list[tuple[Dim, Dim]]:
    x, pads = (value.tensor for value in node.operands[:2])
    axes = (*node.inputs, None, None)[3]
    return node.op_as(Pad).widths(x, pads, axes.tensor if axes else None)


def _has_simple_margins(node: Node) -> bool:
    """Whether nothing is cropped, and nothing is reflected or wrapped twice."""
    spare = {"reflect": 1, "wrap": 0}.get(node.op_as(Pad).mode)
    return all(
        assume_at_least(width, 0) and (spare is None or assume_at_least(size, width + spare))
        for size, widths in zip(node.operands[0].tensor.shape, _widths(node), strict=True)
        for width in widths
    )


@rule("Pad", accepts=_has_simple_margins)
def _pad(build: Builder, node: Node) -> View:
    x, given, mode = build.view(node.operands[0]), (*node.inputs, None)[2], node.op_as(Pad).mode
    fill = reshaped(build, build.view(given), ()) if given and mode == "constant" else None
    return pad_into(build, build.empty_for(node.outputs[0], like=[x]), x, _widths(node), mode, fill)


def pad_into(
    build: Builder,
    result: View,
    x: View,
    widths: Sequence[tuple[Dim, Dim]],
    mode: str = "constant",
    fill: View | None = None,
) -> View:
    """Each axis's margins span the axes before it in full, which by then are complete."""
    fill = fill or build.constant(np.zeros((), x.dtype))

    def inside(first_axis: int) -> View:
        view = result
        for axis in range(first_axis, x.rank):
            view = view.narrowed(axis, widths[axis][0], x.shape[axis])
        return view

    compute(build, inside(0), x)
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
                compute(build, band.narrowed(axis, start, width), source)
    return result
