"""Determinants."""

import numpy as np

from interp.ir.dtypes import FLOAT64, Array
from interp.ir.guards import may_assume, require_equal
from interp.ir.types import TensorType, Undetermined
from interp.ops.arrays import array_module
from interp.ops.blas import call_blas, matmul
from interp.ops.gradients import Outputs
from interp.ops.layout.sizes import Range
from interp.ops.linalg.elimination import determinants
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_rank
from interp.ops.tensor import Tensor, where


@operator
class Det(Operator):
    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        require_rank(x, 2, "the input", or_more=True)
        require_equal(x.shape[-2], x.shape[-1], "the numbers of rows and of columns")
        return x.with_shape(x.shape[:-2])

    def eval(self, x: Array) -> Array:
        return determinants(x.astype(FLOAT64)).astype(x.dtype)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad.unsqueeze(-2, -1) * Cofactors()(x)


@operator
class Cofactors(Operator):
    """The determinant's slope by each element. Unlike an inverse, a singular matrix has them."""

    domain = "interp"

    def infer(self, x: TensorType) -> TensorType:
        Det().infer(x)
        return x

    def eval(self, x: Array) -> Array:
        """Those of a diagonal matrix are the products of all its other elements."""
        finite = np.isfinite(wide := x.astype(FLOAT64)).all((-2, -1), keepdims=True)
        left, diagonal, right = call_blas(np.linalg.svd, np.where(finite, wide, 0))
        itself = array_module(x).eye(x.shape[-1], dtype=bool)
        others = np.where(itself, 1, diagonal[..., None, :]).prod(-1)
        sign = determinants(matmul(left, right))[..., None, None]
        cofactors = matmul(sign * left * others[..., None, :], right)
        return np.where(finite, cofactors, np.nan).astype(x.dtype)

    def expand(self, x: Tensor) -> Tensor:
        """Determinants with row i replaced by the unit vector j. Plans skip this n⁵ work."""
        if may_assume():
            raise Undetermined
        indices = Range()(0, x.shape[-1], 1)
        unit = indices.equals(indices.unsqueeze(1))
        replaced = unit.unsqueeze(1, 3)
        return Det()(where(replaced, unit.astype(x.dtype).unsqueeze(1), x.unsqueeze(-4, -3)))
