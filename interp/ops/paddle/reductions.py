"""Paddle's seven reductions."""

from typing import ClassVar

from interp.ir.dtypes import BOOL, INT32, DType
from interp.ir.types import TensorType, Undetermined
from interp.ops.paddle.base import PaddleOperator
from interp.ops.reduction.reduce import (
    ReduceMax,
    ReduceMean,
    ReduceMin,
    ReduceProd,
    ReduceSum,
    Reduction,
)
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_dtype, require_integer
from interp.ops.tensor import Operand, Tensor
from interp.support.errors import ShapeError


class PaddleReduction(PaddleOperator):
    """A reduction. `dim` is an input, since it may be computed. Only gradients read `in_dtype`."""

    standard: ClassVar[type[Reduction]]
    keep_dim: bool = False
    reduce_all: bool = False
    in_dtype: DType | None = None
    out_dtype: DType | None = None

    def axes(self, rank: int, dim: TensorType) -> list[int] | None:
        """Return the reduced axes in rising order, or None if only the run can tell."""
        require_integer(dim, "dim")
        if (entries := dim.as_ints()) is None:
            return list(range(rank)) if self.reduce_all else None
        if not entries and not self.rules.accepts.empty_dim:
            raise ShapeError(f"dim is empty, but must name axes in [{-rank}, {rank - 1}]")
        bound = max(rank, self.rules.accepts.scalar_input)
        axes = {checked_axis(entry, bound, "dim") for entry in entries}
        if len(axes) < len(entries) and not self.rules.accepts.repeated_dim:
            raise ShapeError(f"dim {entries} names an axis of [{-rank}, {rank - 1}] twice")
        return sorted(axes) if axes and rank and not self.reduce_all else list(range(rank))

    def dtype(self, x: TensorType) -> DType:
        is_sum = self.standard is ReduceSum
        return self.rules.reduction_dtype(x.dtype, self.out_dtype, is_sum=is_sum)

    def gradient_dtype(self, x: DType) -> DType:
        return self.in_dtype if self.in_dtype is not None and self.rules.obeys_in_dtype else x

    def infer(self, x: TensorType, dim: TensorType) -> TensorType:
        dtype, axes = self.dtype(x), self.axes(x.rank, dim)
        if axes is None:
            dims = ReduceMax(keepdims=self.keep_dim).infer(x, dim).shape
        else:
            kept = (i for i in range(x.rank) if self.keep_dim or i not in axes)
            dims = tuple(1 if i in axes else x.shape[i] for i in kept)
        return TensorType(dtype, dims or self.rules.shape_without_axes)

    def expand(self, x: Tensor, dim: Tensor) -> Tensor:
        axes, dtype = self.axes(x.rank, dim.type), self.dtype(x.type)
        y = self.reduce(x.astype(dtype), dim if axes is None else axes)
        if y.type.dims is None:
            raise Undetermined
        return y if y.rank else y.reshape(*self.rules.shape_without_axes)

    def reduce(self, x: Tensor, axes: Operand) -> Tensor:
        reduce = self.with_ties(self.standard)(keepdims=self.keep_dim)
        return reduce(x.astype(INT32), axes) > 0 if x.dtype == BOOL else reduce(x, axes)


@operator
class PaddleSum(PaddleReduction):
    name = "reduce_sum"
    standard = ReduceSum


@operator
class PaddleMean(PaddleReduction):
    name = "reduce_mean"
    standard = ReduceMean


@operator
class PaddleMax(PaddleReduction):
    name = "reduce_max"
    standard = ReduceMax


@operator
class PaddleMin(PaddleReduction):
    name = "reduce_min"
    standard = ReduceMin


@operator
class PaddleProduct(PaddleReduction):
    name = "reduce_prod"
    standard = ReduceProd


class TruthReduction(PaddleReduction):
    def dtype(self, x: TensorType) -> DType:
        if not self.rules.accepts.numbers_as_truth:
            require_dtype(x, BOOL, "X")
        return BOOL


@operator
class PaddleAll(TruthReduction):
    name = "reduce_all"
    standard = ReduceMin


@operator
class PaddleAny(TruthReduction):
    name = "reduce_any"
    standard = ReduceMax
