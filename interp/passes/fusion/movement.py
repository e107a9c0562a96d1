"""Rewrites that remove a Pad or a Reshape, or move it out of the way of another fusion."""

from interp.ops.elementwise.cast import Cast
from interp.ops.layout.pad import Pad
from interp.ops.layout.reshape import ReshapeBase
from interp.ops.microsoft.block_quantized import MatMulNBits
from interp.ops.quantization.dequantized import DequantizedGemm
from interp.ops.spatial.conv import Conv
from interp.ops.tensor import Tensor
from interp.passes.editing import reshaped
from interp.passes.fusion.patterns import Absent, Constant, Match, Number, Op, Var
from interp.passes.fusion.rewrite import rewrite
from interp.passes.linear_layers import is_linear_layer

X, WEIGHTS, BIAS, PADS, AXES = Var(), Var(), Var(), Constant(), Constant()
PADDED = Op(Pad, X, PADS, Number(0) | Absent(), AXES | Absent())
CONVOLUTION = Op(Conv, PADDED)
RESHAPED_TWICE = Op(ReshapeBase, Op(ReshapeBase, X))
MATMUL = X @ WEIGHTS | Op(MatMulNBits, X) | Op(DequantizedGemm, X)
LINEAR = MATMUL + BIAS | MATMUL
DOWNCAST = Op(Cast, LINEAR)  # The expansion of a 16-bit Gemm ends with this.
UNFLATTENED = Op(ReshapeBase, LINEAR | DOWNCAST)


@rewrite(CONVOLUTION)
def merge_padding(match: Match) -> Tensor | None:
    """Merge zero padding into a Conv. A pool would leave its own padding out of its windows."""
    x, pad, conv = match[X], match.op(PADDED), match.op(CONVOLUTION)
    widths = pad.widths(x.type, match[PADS].type, match[AXES].type if AXES in match else None)
    if pad.mode != "constant" or conv.auto_pad.startswith("SAME") or widths[:2] != [(0, 0)] * 2:
        return None
    added = [width[side] for side in (0, 1) for width in widths[2:]]
    if (match.array(PADS) < 0).any():
        return None
    pads = tuple(a + b for a, b in zip(added, conv.pads or [0] * len(added), strict=True))
    return conv.replace(auto_pad="NOTSET", pads=pads)(x, *match.inputs(CONVOLUTION)[1:])


@rewrite(RESHAPED_TWICE)
def merge_reshapes(match: Match) -> Tensor:
    return reshaped(match[X], match[RESHAPED_TWICE].shape)


@rewrite(UNFLATTENED)
def unflatten_product(match: Match) -> Tensor | None:
    """Move a Reshape from a GEMM's result to its input, so that what follows can be an epilogue."""
    x, gemm, bias, shape = match[X], match.node(MATMUL), match.get(BIAS), match[UNFLATTENED].shape
    if x.rank != 2 or not is_linear_layer(gemm):
        return None
    if len(shape) < 3 or shape[-1] != match[MATMUL].shape[1]:
        return None
    if bias is not None and (bias.shape not in ((), shape[-1:], (1, shape[-1]))):
        return None
    y = gemm.op(reshaped(x, (*shape[:-1], x.shape[1])), *match.inputs(MATMUL)[1:])
    y = y if bias is None else y + bias
    return match.op(DOWNCAST)(y) if DOWNCAST in match else y
