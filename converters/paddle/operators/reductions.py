"""Reductions."""

from interp.ir.dtypes import DType
from interp.ops.paddle import reductions as ops
from interp.ops.tensor import Tensor, as_tensor

from ..arguments import IntArray
from ..context import Context
from ..registry import desc, pir

_FAMILY: dict[str, type[ops.PaddleReduction]] = {  # By PIR's names.
    "sum": ops.PaddleSum,
    "mean": ops.PaddleMean,
    "max": ops.PaddleMax,
    "min": ops.PaddleMin,
    "prod": ops.PaddleProduct,
    "all": ops.PaddleAll,
    "any": ops.PaddleAny,
}


@desc(*(cls.name for cls in _FAMILY.values()))
@pir(*_FAMILY, inputs="x axis", dim="axis", out_dtype="dtype")
def reduction(
    x: Tensor,
    *,
    dim: IntArray | None = None,
    keep_dim: bool = False,
    reduce_all: bool = False,
    in_dtype: DType | None = None,
    out_dtype: DType | None = None,
    context: Context,
) -> Tensor:
    dim = as_tensor([0]) if dim is None else dim
    op = _FAMILY[context.name.removeprefix("reduce_")](
        keep_dim=keep_dim,
        reduce_all=reduce_all,
        in_dtype=in_dtype,
        out_dtype=out_dtype,
        rules=context.rules,
    )
    axes = op.axes(x.rank, dim.type)
    keeps_lod = context.rules.reductions_keep_lod and axes is not None and 0 not in axes
    return context.with_lod(op(x, dim), x if keeps_lod else None)


@desc("mean")
@pir("mean_all")
def mean_of_all(x: Tensor, *, context: Context) -> Tensor:
    return context.with_lod(context.scalar(x.mean()), None)
