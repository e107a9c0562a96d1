"""Movements of elements that their reader can do by itself."""

from interp.ops.layout.pad import Pad
from interp.ops.layout.reshape import ReshapeBase
from interp.ops.spatial.conv import Conv
from interp.ops.tensor import Tensor
from interp.passes.patterns import Absent, Constant, Match, Number, Op, Var
from interp.passes.rewrite import rule
from interp.passes.rules.forms import reshaped

X, PADS, AXES = Var(), Constant(), Constant()
PADDED = Op(Pad, X, PADS, Number(0) | Absent(), AXES | Absent())
CONVOLUTION = Op(Conv, PADDED)
RESHAPED_TWICE = Op(ReshapeBase, Op(ReshapeBase, X))


@rule(CONVOLUTION)
def merge_padding(match: Match) -> Tensor | None:
    """Only Conv pads with zeros. A pool's own padding is no candidate for its maximum or mean."""
    x, pad, conv = match[X], match.op(PADDED), match.op(CONVOLUTION)
    widths = pad.widths(x.type, match[PADS].type, match[AXES].type if AXES in match else None)
    if pad.mode != "constant" or conv.auto_pad.startswith("SAME") or widths[:2] != [(0, 0)] * 2:
        return None
    added = [width[side] for side in (0, 1) for width in widths[2:]]
    if (match.array(PADS) < 0).any():
        return None
    pads = tuple(a + b for a, b in zip(added, conv.pads or [0] * len(added), strict=True))
    return conv.replace(auto_pad="NOTSET", pads=pads)(x, *match.inputs(CONVOLUTION)[1:])


@rule(RESHAPED_TWICE)
def merge_reshapes(match: Match) -> Tensor:
    return reshaped(match[X], match[RESHAPED_TWICE].shape)
