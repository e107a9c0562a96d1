"""Convolutions."""

from typing import Literal, TypeAlias

from interp.ops.elementwise.arithmetic import Max
from interp.ops.layout.slicing import Slice
from interp.ops.spatial.conv import Conv, ConvTranspose
from interp.ops.tensor import Tensor, as_tensor
from interp.support.errors import ShapeError

from ..arguments import IntArray, Ints
from ..channels import channels_back, channels_first
from ..registry import desc, pir
from ..sizes import shape_of
from .pooling import onnx_pads

_Layout: TypeAlias = Literal["NCHW", "NCDHW", "AnyLayout", "NHWC", "NDHWC"]
_Padding: TypeAlias = Literal["EXPLICIT", "SAME", "VALID"]

_FORWARD = ("conv2d", "conv3d", "depthwise_conv2d")
_TRANSPOSED = tuple(f"{name}_transpose" for name in _FORWARD)


def _pads(paddings: Ints, algorithm: _Padding, rank: int) -> Ints:
    if algorithm != "EXPLICIT" or not paddings:
        return (0,) * 2 * rank
    if len(paddings) not in (rank, 2 * rank):
        raise ShapeError(f"paddings must be {rank} or {2 * rank} values, but is {list(paddings)}")
    return onnx_pads(paddings, rank)


@desc(*_FORWARD, outputs="Output", x="Input", weight="Filter")
@pir(*_FORWARD)
def conv(
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    strides: Ints = (),
    paddings: Ints = (),
    dilations: Ints = (),
    groups: int = 1,
    padding_algorithm: _Padding = "EXPLICIT",
    data_format: _Layout = "NCHW",
) -> Tensor:
    # With SAME, Paddle ignores the dilations.
    if padding_algorithm == "SAME":
        op = Conv(strides=strides or None, group=groups, auto_pad="SAME_UPPER")
    else:
        pads = _pads(paddings, padding_algorithm, x.rank - 2)
        op = Conv(strides=strides or None, group=groups, pads=pads, dilations=dilations or None)
    return channels_back(op(channels_first(x, data_format), weight, bias), data_format)


@desc(*_TRANSPOSED, outputs="Output", x="Input", weight="Filter")
@pir(*_TRANSPOSED)
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    output_size: IntArray | None = None,
    *,
    bias: Tensor | None = None,
    strides: Ints = (),
    paddings: Ints = (),
    output_padding: Ints = (),
    dilations: Ints = (),
    groups: int = 1,
    padding_algorithm: _Padding = "EXPLICIT",
    data_format: _Layout = "NCHW",
) -> Tensor:
    rank = x.rank - 2
    strides, extra = strides or (1,) * rank, output_padding or (0,) * rank
    pads, same = _pads(paddings, padding_algorithm, rank), padding_algorithm == "SAME"
    dilations = (1,) * rank if same or not dilations else dilations
    op = ConvTranspose(strides=strides, dilations=dilations, group=groups)
    wanted = None if output_size is None or output_size.shape == (0,) else output_size
    x = channels_first(x, data_format)
    if wanted is None and not same:
        y = op.replace(pads=pads, output_padding=extra)(x, weight, bias)
        return channels_back(y, data_format)
    # The cropping depends on sizes of the run, so it is a slice of the largest result.
    excess = tuple(stride - 1 for stride in strides)
    y = op.replace(output_padding=excess)(x, weight, bias)
    before, after = as_tensor(pads[:rank]), as_tensor(pads[rank:])
    if same:
        before, after = _same_pads(shape_of(x, 2), shape_of(weight, 2), as_tensor(strides))
    end = shape_of(y, 2) - as_tensor(excess) - after + extra if wanted is None else before + wanted
    return channels_back(Slice()(y, before, end, list(range(2, rank + 2))), data_format)


def _same_pads(sizes: Tensor, kernel: Tensor, strides: Tensor) -> tuple[Tensor, Tensor]:
    """Return what to crop at each end: what a forward convolution of this input would pad."""
    total = Max()((sizes - 1) / strides * strides + kernel - sizes, 0)
    return total / 2, total - total / 2
