"""Reshaping, slicing, joining, repeating and shuffling."""

from interp.ir.dims import differ
from interp.ir.guards import require_at_least
from interp.ir.types import SequenceType
from interp.ops.containers.sequences import SequenceAt
from interp.ops.elementwise.arithmetic import Max, Mod
from interp.ops.layout.gather import Gather
from interp.ops.layout.masks import Trilu
from interp.ops.layout.reshape import DepthToSpace, Expand, Flatten, Reshape, Squeeze, Tile
from interp.ops.layout.slicing import Slice, Split
from interp.ops.paddle.unstack import Unstack
from interp.ops.reduction.reduce import ReduceProd
from interp.ops.rules import checked_axis, require_rank, require_shape
from interp.ops.tensor import Tensor, apply, as_tensor, concat, where
from interp.support.errors import ShapeError

from ..arguments import IntArray, Ints
from ..channels import Layout, channels_back, channels_first
from ..context import Context
from ..registry import both, desc, pir
from ..sizes import END, joined, positions, reshaped, shape_of, size_of


@desc("reshape", "reshape2")
@pir("reshape")
def reshape(x: Tensor, shape: IntArray) -> Tensor:
    return Reshape()(x, shape)


@desc("flatten2")
def flatten_to_matrix(x: Tensor, *, axis: int = 1) -> Tensor:
    return Flatten(axis=axis)(x)


@desc("flatten_contiguous_range")
@pir("flatten")
def flatten(x: Tensor, *, start_axis: int = 1, stop_axis: int = 1) -> Tensor:
    if not x.rank:
        return x.reshape(1)
    first = checked_axis(start_axis, x.rank, "start_axis")
    last = checked_axis(stop_axis, x.rank, "stop_axis")
    require_at_least(last, first, "stop_axis")
    merged = ReduceProd()(shape_of(x, first, last + 1))
    return reshaped(x, shape_of(x, 0, first), merged, shape_of(x, last + 1))


@desc("squeeze2")
@pir("squeeze")
def squeeze(x: Tensor, axes: Ints = (), *, context: Context) -> Tensor:
    """Drop the named axes that have size 1. For a symbolic size, the stored rank decides."""
    if not x.rank:
        return x
    if not axes:
        return context.scalar(Squeeze()(x))
    named = sorted({checked_axis(axis, x.rank) for axis in axes})
    dropped = [axis for axis in named if not differ(x.shape[axis], 1)]
    if (stored := context.rules.stored) and len(stored.dims) > max(x.rank - len(dropped), 1):
        dropped = [axis for axis in named if x.shape[axis] == 1]
    return context.scalar(x.squeeze(*dropped)) if dropped else x


@desc("unsqueeze2")
@pir("unsqueeze")
def unsqueeze(x: Tensor, axes: Ints = ()) -> Tensor:
    # Each axis counts within the result so far.
    is_new = [False] * x.rank
    for axis in axes:
        is_new.insert(checked_axis(axis, len(is_new) + 1), True)
    return x.unsqueeze(*(axis for axis, new in enumerate(is_new) if new)) if axes else x


@desc("transpose", "transpose2", perm="axis", ignore="data_format")
@pir("transpose")
def transpose(x: Tensor, *, perm: Ints) -> Tensor:
    if len(perm) != x.rank:
        raise ShapeError(f"perm {list(perm)} must name each of {x.rank} axes")
    return x.transpose(*(checked_axis(axis, x.rank) for axis in perm))


@desc("slice", x="Input", ignore="infer_flags")
@pir("slice", ignore="infer_flags")
def slice_(
    x: Tensor,
    starts: IntArray,
    ends: IntArray,
    *,
    axes: Ints,
    decrease_axis: Ints = (),
    context: Context,
) -> Tensor:
    if isinstance(x.value.type, SequenceType) and decrease_axis:
        return SequenceAt()(x, starts.reshape())
    if not decrease_axis:
        return Slice()(x, starts, ends, axes) if axes else x
    # Paddle writes x[i] as x[i : i + 1], even where i is -1.
    drops = as_tensor([int(axis in decrease_axis) for axis in axes]) > 0
    ends = where(drops & ends.equals(0), END, ends)
    return context.scalar(Slice()(x, starts, ends, axes).squeeze(*decrease_axis))


@desc("concat", ignore="num sections")  # As the gradient of a split, it has those too.
@pir("concat")
def concatenate(x: list[Tensor], axis: int = 0) -> Tensor:
    # Older files join sizes that have the shape [1] there, and [] by the current rules.
    parts = [part.reshape(1) if part.rank == 0 else part for part in x]
    filled = [part for part in parts if part.shape != (0,)]
    return concat(filled or parts, axis)


@desc("transpose2_grad", x="Out@GRAD", perm="axis", outputs="X@GRAD", ignore="XShape data_format")
@pir("transpose_grad")
def transpose_grad(x: Tensor, *, perm: Ints) -> Tensor:
    """Transpose back. As for unstack, nothing in it would identify its forward operation."""
    axes = [checked_axis(axis, x.rank) for axis in perm]
    return transpose(x, perm=tuple(map(axes.index, range(x.rank))))


@desc("stack", outputs="Y")
@desc("unstack_grad", x="Y@GRAD", outputs="X@GRAD", ignore="num")
@pir("stack", "unstack_grad")
def stack(x: list[Tensor], *, axis: int = 0) -> Tensor:
    axis = checked_axis(axis, x[0].rank + 1)
    return concat([part.unsqueeze(axis) for part in x], axis)


@both("unstack", outputs="Y")
def unstack(x: Tensor, *, axis: int = 0, num: int = 0, context: Context) -> list[Tensor]:
    return apply(Unstack(axis=axis, num=num, outputs=context.outputs, rules=context.rules), x)


@both("split")
@pir("split_with_num", inputs="x axis")
def split(
    x: Tensor, sections: IntArray | None = None, axis: int = 0, *, num: int = 0, context: Context
) -> list[Tensor]:
    # One section may be -1, which takes up the rest.
    axis = checked_axis(axis, x.rank)
    size = size_of(x, axis)
    if sections is None or sections.shape == (0,):
        require_at_least(num, 1, "num, as there are no sections,")
        sections = (size / num).broadcast_to(num)
    elif sections.constant is None or -1 in sections.constant:
        sections = where(sections.equals(-1), size - sections.sum() - 1, sections)
    return apply(Split(axis=axis, outputs=context.outputs), x, sections)


def _length(vector: Tensor, name: str) -> int:
    (length,) = vector.shape
    if not isinstance(length, int):
        raise ShapeError(f"the length of {name} must be known before the run, but is {length}")
    return length


@desc("expand_v2", shape="Shape expand_shapes_tensor shape")
@pir("expand")
def expand(x: Tensor, shape: IntArray) -> Tensor:
    # A size of -1 keeps the input's, as a 1 does in a broadcast.
    sizes = [shape.narrow(0, axis, axis + 1) for axis in range(_length(shape, "the shape"))]
    return Expand()(x, joined([_without_minus_one(size) for size in sizes]))


def _without_minus_one(size: Tensor) -> Tensor:
    """Replace -1 by 1, except in sizes read from shapes, which inference must still know."""
    return size if size.type.symbolic is not None else where(size.equals(-1), 1, size)


@desc("expand_as_v2")
@pir("expand_as")
def expand_as(x: Tensor, y: Tensor | None = None, *, target_shape: Ints = ()) -> Tensor:
    return expand(x, joined(target_shape)) if y is None else Expand()(x, shape_of(y))


@desc("tile", repeats="RepeatTimes repeat_times_tensor repeat_times")
@desc("expand", repeats="ExpandTimes expand_times_tensor expand_times")
@pir("tile")
def tile(x: Tensor, repeats: IntArray) -> Tensor:
    # The shorter of the shape and the repeats gets 1s in front.
    extra = _length(repeats, "the repeats") - x.rank
    return Tile()(x.unsqueeze(*range(extra)) if extra > 0 else x, joined([*[1] * -extra, repeats]))


@both("flip")
def flip(x: Tensor, *, axis: Ints) -> Tensor:
    backwards = [-1] * len(axis)
    return Slice()(x, backwards, [-END - 1] * len(axis), axis, backwards) if axis else x


@both("roll")
def roll(x: Tensor, shifts: IntArray, *, axis: Ints = ()) -> Tensor:
    if not axis:
        return reshaped(roll(x.reshape(-1), shifts, axis=(0,)), shape_of(x))
    require_shape(shifts.type, [len(axis)], "shifts")
    for index, rolled in enumerate(checked_axis(each, x.rank) for each in axis):
        sources = positions(x, rolled) - shifts.narrow(0, index, index + 1)
        x = Gather(axis=rolled)(x, Mod()(sources, Max()(size_of(x, rolled), 1)))
    return x


@desc("tril_triu")
@pir("tril", "triu")
def triangle(x: Tensor, *, diagonal: int = 0, lower: bool = True, context: Context) -> Tensor:
    return Trilu(upper=not lower or context.name == "triu")(x, diagonal)


@both("unbind")
def unbind(x: Tensor, *, axis: int = 0, context: Context) -> list[Tensor]:
    sizes = size_of(x, checked_axis(axis, x.rank))
    count = context.outputs if sizes.constant is None else sizes.constant.item()
    return [context.scalar(Gather(axis=axis)(x, index)) for index in range(count)]


@both("pixel_shuffle")
def pixel_shuffle(x: Tensor, *, upscale_factor: int = 1, data_format: Layout = "NCHW") -> Tensor:
    y = DepthToSpace(blocksize=upscale_factor, mode="CRD")(channels_first(x, data_format))
    return channels_back(y, data_format)


@both("pixel_unshuffle", factor="downscale_factor")
def pixel_unshuffle(x: Tensor, *, factor: int = 1, data_format: Layout = "NCHW") -> Tensor:
    # SpaceToDepth has this order of channels only in opsets that few engines read.
    require_rank(x.type, 4, "the input")
    x = channels_first(x, data_format)
    batch, channels = size_of(x, 0), size_of(x, 1)
    rows, columns = size_of(x, 2) / factor, size_of(x, 3) / factor
    blocks = reshaped(x, batch, channels, rows, factor, columns, factor).transpose(0, 1, 3, 5, 2, 4)
    return channels_back(reshaped(blocks, batch, channels * factor**2, rows, columns), data_format)


@both("channel_shuffle")
@desc("shuffle_channel", groups="group")
def channel_shuffle(x: Tensor, *, groups: int = 1, data_format: Layout = "NCHW") -> Tensor:
    x = channels_first(x, data_format)
    grouped = reshaped(x, size_of(x, 0), groups, size_of(x, 1) / groups, shape_of(x, 2))
    return channels_back(reshaped(grouped.swapaxes(1, 2), shape_of(x)), data_format)
