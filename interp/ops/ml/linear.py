"""Linear models."""

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32, Array
from interp.ir.guards import require_equal
from interp.ir.types import TensorType
from interp.ops.blas import matmul
from interp.ops.gradients import Outputs
from interp.ops.ml.base import ABSENT, Labelled, Tabular, as_rows, rows_and_columns
from interp.ops.ml.scores import PostTransform, binary_scores, raw_gradient, transformed
from interp.ops.registry import operator
from interp.ops.tensor import Tensor
from interp.support.errors import ModelError
from interp.support.properties import cached_property


def checked_rows(x: TensorType, vectors: Array) -> Dim:
    rows, columns = rows_and_columns(x)
    require_equal(columns, vectors.shape[1], "the numbers of features of the input and the model")
    return rows


class Linear(Tabular):
    coefficients: Array
    intercepts: Array = ABSENT
    post_transform: PostTransform = "NONE"

    @cached_property
    def weights(self) -> Array:
        """The coefficients, a row for each score."""
        raise NotImplementedError

    def check_attributes(self) -> None:
        super().check_attributes()
        self.table("intercepts", FLOAT32, 0, len(self.weights))

    def scores(self, x: Array) -> Array:
        scores = matmul(as_rows(x), self.weights.T)
        return scores + self.table("intercepts", FLOAT32) if self.intercepts.size else scores

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        is_binary = out.values[-1].shape[1] != len(self.weights)
        dy = raw_gradient(out, self.post_transform, is_binary=is_binary)
        return (dy @ self.weights).reshape(*x.shape)


@operator
class LinearRegressor(Linear):
    targets: int = 1

    @cached_property
    def weights(self) -> Array:
        return self.matrix("coefficients", self.targets)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(FLOAT32, [checked_rows(x, self.weights), self.targets])

    def eval(self, x: Array) -> Array:
        return transformed(self.scores(x), self.post_transform)


@operator
class LinearClassifier(Linear, Labelled):
    """A linear classifier. Two classes may share one row of coefficients: the second's."""

    classlabels_ints: Array = ABSENT
    classlabels_strings: Array = ABSENT
    multi_class: bool = False
    """Ignored: `post_transform` alone decides the result."""

    @cached_property
    def weights(self) -> Array:
        classes = len(self.labels)
        rows = self.intercepts.size or classes
        if rows != classes and (rows, classes) != (1, 2):
            raise ModelError(f"has {rows} intercepts for {classes} classes")
        return self.matrix("coefficients", rows)

    def infer(self, x: TensorType) -> list[TensorType]:
        return self.labels_and_scores(checked_rows(x, self.weights), len(self.labels))

    def eval(self, x: Array) -> tuple[Array, Array]:
        scores = self.scores(x)
        if len(self.weights) < len(self.labels):
            scores = binary_scores(scores)
        return self.labels[np.argmax(scores, axis=1)], transformed(scores, self.post_transform)
