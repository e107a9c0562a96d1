"""Conversions between data layouts. The IR's operators have their channels on axis 1."""

from typing import Literal, TypeAlias

from interp.ops.tensor import Tensor

Layout: TypeAlias = Literal[
    "NC", "NCL", "NCW", "NCHW", "NCDHW", "AnyLayout", "ANYLAYOUT", "NLC", "NWC", "NHWC", "NDHWC"
]


def is_last(layout: Layout) -> bool:
    return layout.endswith("C")


def channels_first(x: Tensor, layout: Layout) -> Tensor:
    return x.transpose(0, x.rank - 1, *range(1, x.rank - 1)) if is_last(layout) else x


def channels_back(y: Tensor, layout: Layout) -> Tensor:
    """Undo `channels_first`."""
    return y.transpose(0, *range(2, y.rank), 1) if is_last(layout) else y
