"""Repeating, reversing and shuffling elements."""

from interp.ops.elementwise.arithmetic import Max, Mod
from interp.ops.layout.gather import Gather
from interp.ops.layout.masks import Trilu
from interp.ops.layout.reshape import DepthToSpace, Expand, Tile
from interp.ops.layout.slicing import Slice
from interp.ops.rules import checked_axis, require_rank, require_shape
from interp.ops.tensor import Tensor, where
from interp.support.errors import ShapeError

from ..arguments import IntArray, Ints
from ..channels import Layout, channels_back, channels_first
from ..context import Context
from ..positions import positions
from ..sizes import joined, reshaped, shape_of, size_of
from ..table import desc, pir

_BEFORE_THE_FIRST = -(2**63)


def _length(vector: Tensor, name: str) -> int:
    (length,) = vector.shape
    if not isinstance(length, int):
        raise ShapeError(f"the length of {name} must be known before the run, but is {length}")
    return length


@desc("expand_v2", shape="Shape expand_shapes_tensor shape")
@pir("expand")
def expand(x: Tensor, shape: IntArray) -> Tensor:
    """A size of -1 keeps the input's, as a 1 does in a broadcast."""
    sizes = [shape.narrow(0, axis, axis + 1) for axis in range(_length(shape, "the shape"))]
    return Expand()(x, joined([_without_minus_one(size) for size in sizes]))


def _without_minus_one(size: Tensor) -> Tensor:
    """Sizes that are read from shapes are left alone, so that shape inference still knows them."""
    return size if size.type.symbolic is not None else where(size.equals(-1), 1, size)


@desc("expand_as_v2")
@pir("expand_as")
def expand_as(x: Tensor, y: Tensor | None = None, *, target_shape: Ints = ()) -> Tensor:
    return expand(x, joined(target_shape)) if y is None else Expand()(x, shape_of(y))


@desc("tile", repeats="RepeatTimes repeat_times_tensor repeat_times")
@desc("expand", repeats="ExpandTimes expand_times_tensor expand_times")
@pir("tile")
def tile(x: Tensor, repeats: IntArray) -> Tensor:
    """The shorter of the shape and the repeats gets 1s in front."""
    extra = _length(repeats, "the repeats") - x.rank
    return Tile()(x.unsqueeze(*range(extra)) if extra > 0 else x, joined([*[1] * -extra, repeats]))


@desc("flip")
@pir("flip")
def flip(x: Tensor, *, axis: Ints) -> Tensor:
    backwards = [-1] * len(axis)
    return Slice()(x, backwards, [_BEFORE_THE_FIRST] * len(axis), axis, backwards) if axis else x


@desc("roll")
@pir("roll")
def roll(x: Tensor, shifts: IntArray, *, axis: Ints = ()) -> Tensor:
    if not axis:
        return reshaped(roll(x.reshape(-1), shifts, axis=(0,)), shape_of(x))
    require_shape(shifts.type, [len(axis)], "shifts")
    for index, rolled in enumerate(checked_axis(each, x.rank) for each in axis):
        sources = positions(x, rolled) - shifts.narrow(0, index, index + 1)
        x = Gather(axis=rolled)(x, Mod()(sources, Max()(size_of(x, rolled), 1)))
    return x


@desc("tril_triu")
@pir("tril")
def triangle(x: Tensor, *, diagonal: int = 0, lower: bool = True) -> Tensor:
    return Trilu(upper=not lower)(x, diagonal)


@pir("triu")
def triu(x: Tensor, *, diagonal: int = 0) -> Tensor:
    return triangle(x, diagonal=diagonal, lower=False)


@desc("unbind")
@pir("unbind")
def unbind(x: Tensor, *, axis: int = 0, context: Context) -> list[Tensor]:
    sizes = size_of(x, checked_axis(axis, x.rank))
    count = context.outputs if sizes.constant is None else sizes.constant.item()
    return [context.scalar(Gather(axis=axis)(x, index)) for index in range(count)]


@desc("pixel_shuffle")
@pir("pixel_shuffle")
def pixel_shuffle(x: Tensor, *, upscale_factor: int = 1, data_format: Layout = "NCHW") -> Tensor:
    y = DepthToSpace(blocksize=upscale_factor, mode="CRD")(channels_first(x, data_format))
    return channels_back(y, data_format)


@desc("pixel_unshuffle", factor="downscale_factor")
@pir("pixel_unshuffle", factor="downscale_factor")
def pixel_unshuffle(x: Tensor, *, factor: int = 1, data_format: Layout = "NCHW") -> Tensor:
    """SpaceToDepth has this order of channels only in opsets that few engines read."""
    require_rank(x.type, 4, "the input")
    x = channels_first(x, data_format)
    batch, channels = size_of(x, 0), size_of(x, 1)
    rows, columns = size_of(x, 2) / factor, size_of(x, 3) / factor
    blocks = reshaped(x, batch, channels, rows, factor, columns, factor).transpose(0, 1, 3, 5, 2, 4)
    return channels_back(reshaped(blocks, batch, channels * factor**2, rows, columns), data_format)


@desc("channel_shuffle")
@desc("shuffle_channel", groups="group")
@pir("channel_shuffle")
def channel_shuffle(x: Tensor, *, groups: int = 1, data_format: Layout = "NCHW") -> Tensor:
    x = channels_first(x, data_format)
    grouped = reshaped(x, size_of(x, 0), groups, size_of(x, 1) / groups, shape_of(x, 2))
    return channels_back(reshaped(grouped.swapaxes(1, 2), shape_of(x)), data_format)
