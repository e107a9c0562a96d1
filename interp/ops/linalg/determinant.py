"""Determinants."""

import numpy as np

from interp.ir.conditions import require_equal
from interp.ir.dtypes import FLOAT64, Array
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_rank


@operator
class Det(Operator):
    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        require_rank(x, 2, "the input", or_more=True)
        require_equal(x.shape[-2], x.shape[-1], "the numbers of rows and of columns")
        return x.with_shape(x.shape[:-2])

    def eval(self, x: Array) -> Array:
        return np.linalg.det(x.astype(FLOAT64)).astype(x.dtype)
