"""Rules for the operators that move elements, on any device. Most only make another view."""

from itertools import accumulate
from typing import Any

from interp.ir.dims import Dim
from interp.ir.dtypes import INT32, INT64
from interp.ir.graph import Node
from interp.ir.guards import assume_at_least, assume_equal
from interp.ops.layout.gather import Gather, single_index
from interp.ops.layout.pad import Pad
from interp.ops.layout.reshape import Transpose
from interp.ops.layout.slicing import Concat, Slice
from interp.program.builder import Builder
from interp.program.copies import pad_into, reshaped
from interp.program.rules import Rules, Update, has_elements
from interp.program.tables import integers, progression
from interp.program.view import View

LAYOUT = Rules()
rule = LAYOUT.rule

_FAR_STEP = 1 << 24
"""The longest step of a Slice that is kept. A longer one's stride might not fit 64 bits."""


def _types(node: Node) -> list[Any]:
    return [value and value.type for value in node.inputs]


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze", takes_empty=True)
def _reshape(build: Builder, node: Node) -> View:
    return reshaped(build, build.view(node.operands[0]), node.outputs[0].tensor.shape)


@rule("Transpose")
def _transpose(build: Builder, node: Node) -> View:
    x = build.view(node.operands[0])
    return x.transposed(node.op_as(Transpose).order(x.rank))


@rule("Expand", takes_empty=True)
def _expand(build: Builder, node: Node) -> View:
    return build.view(node.operands[0]).broadcast(node.outputs[0].tensor.shape)


@rule("Slice", takes_empty=True)
def _slice(build: Builder, node: Node) -> View:
    x = build.view(node.operands[0])
    for axis, span in node.op_as(Slice).spans(*_types(node)).items():
        assert span
        is_single = span.length == 1 or (
            abs(span.step) > _FAR_STEP and assume_equal(span.length, 1) is not None
        )
        x = x.narrowed(axis, span.start, span.length, 1 if is_single else span.step)
    return x


def _appending(node: Node) -> Update:
    return Update(node.op_as(Concat).axis, overwrites=False)


@rule("Concat", takes_empty=True, updates=_appending)
def _concat(build: Builder, node: Node) -> View:
    axis, (whole,) = node.op_as(Concat).axis, node.outputs
    state = build.in_place.get(whole)  # Its first part is there already.
    values = node.operands[1:] if state else node.operands
    first = node.operands[0].tensor.shape[axis] if state else 0
    parts = [build.view(value) for value in values if has_elements(value)]
    result = state or build.concats.whole(whole, build.view) or build.result_like(parts)
    starts = accumulate((part.shape[axis] for part in parts), initial=first)
    for part, start in zip(parts, starts, strict=False):
        place = result.narrowed(axis, start, part.shape[axis])
        if (part.buffer, part.offset) != (place.buffer, place.offset):
            build.compute(place, part)
    return result


def _widths(node: Node) -> list[tuple[Dim, Dim]]:
    x, pads = (value.tensor for value in node.operands[:2])
    axes = node.padded_inputs(4)[3]
    return node.op_as(Pad).widths(x, pads, axes.tensor if axes else None)


def _has_simple_margins(node: Node) -> bool:
    """Return whether nothing is cropped, and nothing is reflected or wrapped twice."""
    slack = {"reflect": 1, "wrap": 0}.get(node.op_as(Pad).mode)
    return all(
        assume_at_least(width, 0) and (slack is None or assume_at_least(size, width + slack))
        for size, widths in zip(node.operands[0].tensor.shape, _widths(node), strict=True)
        for width in widths
    )


@rule("Pad", accepts=_has_simple_margins)
def _pad(build: Builder, node: Node) -> View:
    x, given, mode = build.view(node.operands[0]), node.padded_inputs(3)[2], node.op_as(Pad).mode
    fill = reshaped(build, build.view(given), ()) if given and mode == "constant" else None
    return pad_into(build, build.empty_for(node.outputs[0], like=[x]), x, _widths(node), mode, fill)


def _takes_one(node: Node) -> bool:
    x, indices = (value.tensor for value in node.operands)
    return single_index(indices, x.shape[node.op_as(Gather).axis]) is not None


@rule("Gather", accepts=_takes_one)
def _take_one(build: Builder, node: Node) -> View:
    x, axis = build.view(node.operands[0]), node.op_as(Gather).axis
    index = single_index(node.operands[1].tensor, x.shape[axis])
    assert index is not None
    return reshaped(build, x.narrowed(axis, index, 1), node.outputs[0].tensor.shape)


@rule("interp::Dims")
def _dims(build: Builder, node: Node) -> View:
    type_ = node.outputs[0].tensor
    return build.sized(type_.dtype, type_.shape, integers, tuple(type_.as_dims()), type_.shape)


@rule("Range", accepts=lambda node: node.outputs[0].tensor.dtype in (INT32, INT64))
def _range(build: Builder, node: Node) -> View:
    """Lower a Range to a table. Its length is known, so its bounds are dims."""
    type_ = node.outputs[0].tensor
    start, _, step = (value.tensor.as_shape()[0] for value in node.operands)
    return build.sized(type_.dtype, type_.shape, progression, type_.size, start, step)
