"""Sorting, argmax and argmin, and cumulative sums and products."""

from interp.ir.dtypes import INT64, DType
from interp.ops.layout.selection import TopK
from interp.ops.reduction.cumulative import CumProd, CumSum
from interp.ops.reduction.reduce import ArgMax, ArgMin
from interp.ops.tensor import Tensor, apply

from ..arguments import IntArray
from ..context import Context
from ..registry import both, desc, pir
from ..sizes import size_of


@desc("top_k", "top_k_v2", outputs="Out Indices", k="K k", ignore="sorted")
@pir("topk", ignore="sorted")  # Results are always sorted.
def top_k(x: Tensor, k: IntArray, *, axis: int = -1, largest: bool = True) -> tuple[Tensor, ...]:
    return tuple(apply(TopK(axis=axis, largest=largest), x, k))


@both("argsort", outputs="Out Indices", ignore="stable")  # The order is always stable.
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False) -> tuple[Tensor, ...]:
    return top_k(x, size_of(x, axis), axis=axis, largest=descending)


@desc("arg_max", "arg_min")
@pir("argmax", "argmin")
def arg_extreme(
    x: Tensor,
    axis: int = 0,
    *,
    keepdims: bool = False,
    flatten: bool = False,
    dtype: DType = INT64,
    context: Context,
) -> Tensor:
    find = ArgMax if context.name.endswith("max") else ArgMin
    if flatten or x.rank == 0:
        y = find()(x.reshape(-1)).reshape(*[1] * (x.rank if keepdims else 0))
    else:
        y = find(axis=axis, keepdims=keepdims)(x)
    return context.scalar(y.astype(dtype))


@both("cumsum")
def cumsum(
    x: Tensor,
    axis: int = -1,
    *,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    return CumSum(exclusive=exclusive, reverse=reverse)(x.reshape(-1) if flatten else x, axis)


@both("cumprod")
def cumprod(x: Tensor, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return CumProd(exclusive=exclusive, reverse=reverse)(x, dim)
