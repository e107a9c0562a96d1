"""Reading and writing by index and by mask."""

from typing import Literal

from interp.ir.dtypes import INT64
from interp.ops.layout.gather import Gather, GatherElements, GatherND
from interp.ops.layout.reshape import Expand
from interp.ops.layout.scatter import ScatterElements, ScatterND
from interp.ops.layout.selection import Compress, NonZero
from interp.ops.layout.slicing import Slice
from interp.ops.tensor import Tensor, where

from ..context import Context
from ..registry import both, desc, pir
from ..sizes import filled, reshaped, shape_of

_REDUCTIONS = {"assign": "none", "multiply": "mul", "amax": "max", "amin": "min"}
_DISTRIBUTED = (
    "sparse is_sparse is_distributed remote_prefetch grad_inplace trainer_id slot epmap entry"
    " entry_config height_sections table_names table_class"
)
"""The attributes that say how an embedding table is stored and updated in training."""


@desc("gather", axis="Axis axis", ignore="overwrite")  # It only affects the gradient.
@pir("gather")
def gather(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return Gather(axis=axis)(x, index.squeeze(1) if index.rank == 2 else index)


@desc("index_select", axis="dim")
@pir("index_select")
def index_select(x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    return Gather(axis=axis)(x, index.reshape(-1))


@both("gather_nd")
def gather_nd(x: Tensor, index: Tensor, *, context: Context) -> Tensor:
    return context.scalar(GatherND()(x, index.astype(INT64)))


@both("index_sample")
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return GatherElements(axis=1)(x, index)


@desc("take_along_axis", outputs="Result", x="Input")
@pir("take_along_axis")
def take_along_axis(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    return GatherElements(axis=axis)(x, index)


@desc("lookup_table_v2", ignore=_DISTRIBUTED)
@pir("embedding", ignore=_DISTRIBUTED)
def embedding(ids: Tensor, w: Tensor, *, padding_idx: int = -1) -> Tensor:
    rows = Gather()(w, ids)
    return rows if padding_idx == -1 else where(ids.equals(padding_idx).unsqueeze(-1), 0, rows)


@desc("lookup_table", ignore=_DISTRIBUTED)
def lookup_table(ids: Tensor, w: Tensor, *, padding_idx: int = -1) -> Tensor:
    return embedding(ids.squeeze(-1), w, padding_idx=padding_idx)


@desc("put_along_axis", outputs="Result", x="Input")
@pir("put_along_axis")
def put_along_axis(
    x: Tensor,
    index: Tensor,
    value: Tensor,
    *,
    axis: int,
    reduce: Literal["assign", "add", "mul", "multiply", "mean", "amax", "amin"] = "assign",
    include_self: bool = True,
) -> Tensor:
    value = Slice()(value, [0] * value.rank, shape_of(index))  # There may be more than are used.

    def scatter(into: Tensor, updates: Tensor, how: str) -> Tensor:
        updates = filled(into, updates, shape_of(index))
        return ScatterElements(axis=axis).replace(reduction=how)(into, index, updates)

    how = _REDUCTIONS.get(reduce, reduce)
    if not include_self and how != "none":
        x = scatter(x, value if how in ("max", "min") else x.like(int(how == "mul")), "none")
    if how != "mean":
        return scatter(x, value, how)
    ones = filled(x, 1, shape_of(x))
    counts = scatter(scatter(ones, x.like(int(include_self)), "none"), x.like(1), "add")
    return scatter(x, value, "add") / counts


@both("scatter")
def scatter(x: Tensor, ids: Tensor, updates: Tensor, *, overwrite: bool = True) -> Tensor:
    """Replace rows by their updates, or without `overwrite` by the sum of their updates."""
    rows = ids.astype(INT64).reshape(-1, 1)
    updates = reshaped(updates, shape_of(rows, 0, 1), shape_of(x, 1))
    if overwrite:
        return ScatterND()(x, rows, updates)
    cleared = ScatterND()(x, rows, filled(x, 0, shape_of(updates)))
    return ScatterND(reduction="add")(cleared, rows, updates)


@both("scatter_nd_add")
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return ScatterND(reduction="add")(x, index.astype(INT64), updates)


@both("masked_select", outputs="Y")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x = Expand()(x, shape_of(mask))
    return Compress()(x, Expand()(mask, shape_of(x)).reshape(-1))


@both("where")
def where_(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return where(condition, x, y)


@desc("where_index")
@pir("nonzero")
def nonzero(condition: Tensor) -> Tensor:
    return NonZero()(condition).transpose(1, 0)
