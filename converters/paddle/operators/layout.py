"""Reshaping, cutting and joining."""

from interp.ir.dims import differ
from interp.ir.guards import require_at_least
from interp.ir.types import SequenceType
from interp.ops.containers.sequences import SequenceAt
from interp.ops.layout.reshape import Flatten, Reshape, Squeeze
from interp.ops.layout.slicing import Slice, Split
from interp.ops.paddle.unstack import Unstack
from interp.ops.reduction.reduce import ReduceProd
from interp.ops.rules import checked_axis
from interp.ops.tensor import Tensor, apply, as_tensor, concat, where
from interp.support.errors import ShapeError

from ..arguments import IntArray, Ints
from ..context import Context
from ..sizes import reshaped, shape_of, size_of
from ..table import desc, pir

_END = 2**63 - 1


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
    """An axis whose size is not 1 stays. Of one whose size is open, the stored rank tells."""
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
    """Each axis counts within the result so far."""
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
    ends = where(drops & ends.equals(0), _END, ends)
    return context.scalar(Slice()(x, starts, ends, axes).squeeze(*decrease_axis))


@desc("concat", ignore="num sections")  # As the gradient of a split, it has those too.
@pir("concat")
def concatenate(x: list[Tensor], axis: int = 0) -> Tensor:
    """Older files join sizes that have the shape [1] there, and [] by the current rules."""
    parts = [part.reshape(1) if part.rank == 0 else part for part in x]
    filled = [part for part in parts if part.shape != (0,)]
    return concat(filled or parts, axis)


@desc("transpose2_grad", x="Out@GRAD", perm="axis", outputs="X@GRAD", ignore="XShape data_format")
@pir("transpose_grad")
def transpose_back(x: Tensor, *, perm: Ints) -> Tensor:
    """Like unstack's gradient, this names nothing that would lead to its forward operation."""
    axes = [checked_axis(axis, x.rank) for axis in perm]
    return transpose(x, perm=tuple(map(axes.index, range(x.rank))))


@desc("stack", outputs="Y")
@desc("unstack_grad", x="Y@GRAD", outputs="X@GRAD", ignore="num")
@pir("stack", "unstack_grad")
def stack(x: list[Tensor], *, axis: int = 0) -> Tensor:
    axis = checked_axis(axis, x[0].rank + 1)
    return concat([part.unsqueeze(axis) for part in x], axis)


@desc("unstack", outputs="Y")
@pir("unstack")
def unstack(x: Tensor, *, axis: int = 0, num: int = 0, context: Context) -> list[Tensor]:
    return apply(Unstack(axis=axis, num=num, outputs=context.outputs, rules=context.rules), x)


@desc("split")
@pir("split")
@pir("split_with_num", inputs="x axis")
def split(
    x: Tensor, sections: IntArray | None = None, axis: int = 0, *, num: int = 0, context: Context
) -> list[Tensor]:
    """One section may be -1, which takes up the rest."""
    axis = checked_axis(axis, x.rank)
    size = size_of(x, axis)
    if sections is None or sections.shape == (0,):
        require_at_least(num, 1, "num, as there are no sections,")
        sections = (size / num).broadcast_to(num)
    elif sections.constant is None or -1 in sections.constant:
        sections = where(sections.equals(-1), size - sections.sum() - 1, sections)
    return apply(Split(axis=axis, outputs=context.outputs), x, sections)
