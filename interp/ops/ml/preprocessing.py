"""Scaling, imputing, selecting and joining numeric features."""

import math
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32, FLOAT64, Array, is_float
from interp.ir.guards import require_equal
from interp.ir.types import TensorType
from interp.ops.arrays import checked_indices
from interp.ops.elementwise.logic import IsNaN
from interp.ops.gradients import Outputs
from interp.ops.layout.gather_gradient import GatherGradient
from interp.ops.layout.pad import pad_to
from interp.ops.ml.base import ABSENT, Tabular, rows_and_columns
from interp.ops.reduction.reduce import ReduceL1, ReduceL2, ReduceMax
from interp.ops.registry import operator
from interp.ops.rules import require_integer, require_number, require_rank
from interp.ops.tensor import Tensor, where
from interp.support.errors import ModelError, ShapeError
from interp.support.properties import cached_property


def _per_feature(table: Array, x: TensorType, name: str) -> Array:
    """Check a table of one value for all features or one for each, and shape it to broadcast."""
    require_number(x)
    if table.size == 1:
        return table.reshape(())
    require_rank(x, 1, "the input", or_more=True)
    require_equal(x.shape[-1], table.size, f"the numbers of features and of {name}")
    return table


@operator
class Scaler(Tabular):
    offset: Array = np.zeros(1, FLOAT32)
    scale: Array = np.ones(1, FLOAT32)

    def expand(self, x: Tensor) -> Tensor:
        dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
        offset, scale = (
            _per_feature(self.table(name, dtype), x.type, f"{name}s")
            for name in ("offset", "scale")
        )
        return ((x.astype(dtype) - offset) * scale).astype(FLOAT32)


@operator
class Binarizer(Tabular):
    piecewise_constant = True
    threshold: float = 0.0

    def expand(self, x: Tensor) -> Tensor:
        require_number(x.type)
        floats = x if is_float(x.dtype) else x.astype(FLOAT64)
        return (floats > self.threshold).astype(x.dtype)


@operator
class Normalizer(Tabular):
    """Division of each row by its norm. A row whose norm is 0 stays as it is."""

    norm: Literal["MAX", "L1", "L2"] = "MAX"

    def infer(self, x: TensorType) -> TensorType:
        rows_and_columns(x)
        return x.with_dtype(FLOAT32)

    def expand(self, x: Tensor) -> Tensor:
        # Squares would overflow float32.
        rows = x if x.dtype == FLOAT32 and self.norm != "L2" else x.astype(FLOAT64)
        norms = {"MAX": ReduceMax, "L1": ReduceL1, "L2": ReduceL2}[self.norm]()(rows, [-1])
        return (rows / where(norms.equals(0), 1, norms)).astype(FLOAT32)


@operator
class Imputer(Tabular):
    imputed_value_floats: Array = ABSENT
    imputed_value_int64s: Array = ABSENT
    replaced_value_float: float = 0.0
    replaced_value_int64: int = 0

    @cached_property
    def imputed(self) -> Array:
        return self.one_of("imputed_value_floats", "imputed_value_int64s")

    def infer(self, x: TensorType) -> TensorType:
        _per_feature(self.imputed, x, "imputed values")
        if is_float(x.dtype) != is_float(self.imputed.dtype):
            raise ShapeError(f"the imputed values are {self.imputed.dtype}, but the input is {x}")
        return x

    def eval(self, x: Array) -> Array:
        replaced = self.replaced_value_float if is_float(x.dtype) else self.replaced_value_int64
        missing = np.isnan(x) if np.isnan(replaced) else x == replaced
        imputed = _per_feature(self.imputed, TensorType.of(x), "imputed values")
        return np.where(missing, imputed.astype(x.dtype), x)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        replaced = self.replaced_value_float
        return where(IsNaN()(x) if math.isnan(replaced) else x.equals(replaced), 0, out.grad)


@operator
class ArrayFeatureExtractor(Tabular):
    """A Gather along the last axis. A vector becomes one row."""

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_rank(x, 1, "the input", or_more=True)
        require_integer(indices, "the indices")
        return x.with_shape((*(x.shape[:-1] or [1]), indices.size))

    def eval(self, x: Array, indices: Array) -> Array:
        return np.take(np.atleast_2d(x), checked_indices(indices.ravel(), x.shape[-1]), axis=-1)

    def grad(self, out: Outputs, x: Tensor, indices: Tensor) -> Tensor:
        return GatherGradient(axis=-1)(out.grad, indices.reshape(indices.type.size), x.shape[-1])


@operator
class FeatureVectorizer(Tabular):
    """A Concat of rows of features, each cut or padded with zeros to its stated length."""

    inputdimensions: tuple[int, ...]

    def check_attributes(self) -> None:
        if min(self.inputdimensions, default=-1) < 0:
            raise ModelError(f"has the impossible inputdimensions {list(self.inputdimensions)}")

    def infer(self, first: TensorType, *rest: TensorType) -> TensorType:
        require_equal(len(self.inputdimensions), 1 + len(rest), "the numbers of sizes and inputs")
        rows = first.shape[0] if first.rank > 1 else 1
        for x in (first, *rest):
            require_number(x)
            rows = require_equal(rows, x.shape[0] if x.rank > 1 else 1, "the numbers of rows")
        return TensorType(FLOAT32, [rows, sum(self.inputdimensions)])

    def eval(self, *inputs: Array) -> Array:
        parts = []
        for x, width in zip(map(np.atleast_2d, inputs), self.inputdimensions, strict=True):
            part = x.reshape(len(x), math.prod(x.shape[1:]))[:, :width].astype(FLOAT32)
            parts.append(np.pad(part, [(0, 0), (0, width - part.shape[1])]))
        return np.concatenate(parts, axis=1)

    def grad(self, out: Outputs, *inputs: Tensor) -> list[Tensor]:
        grads, ends = [], accumulate(self.inputdimensions, initial=0)
        for x, edges in zip(inputs, pairwise(ends), strict=True):
            width = product(x.shape[x.rank > 1 :])
            part = out.grad.narrow(1, *edges).narrow(1, 0, width)
            grads.append(pad_to(part, 1, 0, width).reshape(*x.shape))
        return grads
