"""Pad."""

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.margins import pad_into
from interp.backends.cpu.rule import rule
from interp.ir.conditions import assume_at_least
from interp.ir.dims import Dim
from interp.ir.graph import Node
from interp.lowering.copies import reshaped
from interp.lowering.view import View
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
