"""Support vector machines, in LIBSVM's layout. One without support vectors is a linear model."""

from itertools import pairwise
from typing import Literal

import numpy as np

from interp.ir.dtypes import FLOAT32, FLOAT64, Array
from interp.ir.types import TensorType
from interp.ops.blas import matmul
from interp.ops.elementwise.functions import Exp, Tanh
from interp.ops.gradients import Outputs
from interp.ops.ml.base import ABSENT, Labelled, Tabular, as_rows
from interp.ops.ml.linear import checked_rows
from interp.ops.ml.scores import PostTransform, binary_scores, logistic, raw_gradient, transformed
from interp.ops.registry import operator
from interp.ops.tensor import Tensor
from interp.support.deadline import interruptible
from interp.support.errors import ModelError, UnsupportedError
from interp.support.properties import cached_property

_LEAST_PROBABILITY = 1e-7
_MAX_ITERATIONS = 100
_TOLERANCE = 0.005


class SVM(Tabular):
    kernel_type: Literal["LINEAR", "POLY", "RBF", "SIGMOID"] = "LINEAR"
    kernel_params: Array = ABSENT
    support_vectors: Array = ABSENT
    coefficients: Array = ABSENT
    rho: Array = ABSENT
    post_transform: PostTransform = "NONE"

    @cached_property
    def vectors(self) -> Array:
        """The support vectors, or the coefficients of a linear model."""
        raise NotImplementedError

    def check_attributes(self) -> None:
        super().check_attributes()
        self.table("kernel_params", FLOAT32, 0, 3)

    def kernel(self, x: Array) -> Array:
        """Return each row's kernel with each vector, in float64, as distances come from a GEMM."""
        x, vectors = as_rows(x).astype(FLOAT64), self.vectors.astype(FLOAT64)
        gamma, offset, degree = self.kernel_params.tolist() or (0, 0, 0)
        dots = matmul(x, vectors.T)
        match self.kernel_type if self.support_vectors.size else "LINEAR":
            case "POLY":
                return (gamma * dots + offset) ** degree
            case "SIGMOID":
                return np.tanh(gamma * dots + offset)
            case "RBF":
                squares = (x * x).sum(axis=1, keepdims=True) + (vectors * vectors).sum(axis=1)
                return np.exp(-gamma * np.maximum(squares - 2 * dots, 0))
        return dots

    def kernel_gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        dy, vectors = dy.astype(FLOAT64), self.vectors.astype(FLOAT64)
        rows = x.astype(FLOAT64).reshape(dy.shape[0], x.shape[-1])
        gamma, offset, degree = self.kernel_params.tolist() or (0, 0, 0)
        dots = rows @ vectors.T
        match self.kernel_type if self.support_vectors.size else "LINEAR":
            case "POLY":
                power = degree - 1 if degree else 0
                dy = dy * gamma * degree * (gamma * dots + offset) ** power
            case "SIGMOID":
                dy = dy * gamma * (1 - Tanh()(gamma * dots + offset) ** 2)
            case "RBF":
                squares = (rows * rows).sum(1, keepdims=True) + (vectors * vectors).sum(axis=1)
                dy = dy * 2 * gamma * Exp()(gamma * (2 * dots - squares))
                return (dy @ vectors - dy.sum(1, keepdims=True) * rows).reshape(*x.shape)
        return (dy @ vectors).reshape(*x.shape)


@operator
class SVMRegressor(SVM):
    n_supports: int = 0
    one_class: bool = False

    @cached_property
    def vectors(self) -> Array:
        self.table("rho", FLOAT32, 1)
        if not self.n_supports:
            self.table("support_vectors", FLOAT32, 0)
            return self.matrix("coefficients", 1)
        self.table("coefficients", FLOAT32, self.n_supports)
        return self.matrix("support_vectors", self.n_supports)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(FLOAT32, [checked_rows(x, self.vectors), 1])

    def eval(self, x: Array) -> Array:
        kernel = self.kernel(x)
        y = (matmul(kernel, self.coefficients[:, None]) if self.n_supports else kernel) + self.rho
        return transformed(np.where(y > 0, 1.0, -1.0) if self.one_class else y, self.post_transform)

    def grad(self, out: Outputs, x: Tensor) -> Tensor | None:
        if self.one_class:
            return None
        dy = raw_gradient(out, self.post_transform)
        dy = dy * self.table("coefficients", FLOAT32) if self.n_supports else dy
        return self.kernel_gradient(dy, x)


@operator
class SVMClassifier(SVM, Labelled):
    """A one-against-one classifier: the class that wins most pairs of classes is the label.

    The scores are the pairs' margins, or the classes' probabilities given `prob_a` and `prob_b`.
    """

    classlabels_ints: Array = ABSENT
    classlabels_strings: Array = ABSENT
    vectors_per_class: Array = ABSENT
    prob_a: Array = ABSENT
    prob_b: Array = ABSENT

    @property
    def pairs(self) -> int:
        return len(self.labels) * (len(self.labels) - 1) // 2

    @cached_property
    def vectors(self) -> Array:
        classes = len(self.labels)
        self.table("prob_b", FLOAT32, len(self.table("prob_a", FLOAT32, 0, self.pairs)))
        if not self.support_vectors.size:
            if self.prob_a.size or self.vectors_per_class.any():
                raise ModelError("has prob_a or vectors_per_class, but no support_vectors")
            self.table("rho", FLOAT32, 1, classes)
            return self.matrix("coefficients", classes)
        count = int(self.indices("vectors_per_class", classes, self.support_vectors.size + 1).sum())
        self.table("rho", FLOAT32, self.pairs)
        self.table("coefficients", FLOAT32, (classes - 1) * count)
        return self.matrix("support_vectors", count)

    def infer(self, x: TensorType) -> list[TensorType]:
        rows, classes = checked_rows(x, self.vectors), len(self.labels)
        by_pair = self.support_vectors.size and not self.prob_a.size and classes > 2
        return self.labels_and_scores(rows, self.pairs if by_pair else classes)

    def eval(self, x: Array) -> tuple[Array, Array]:
        if not self.support_vectors.size:
            scores = self.kernel(x) + self.rho[0]
            return self.labels[scores.argmax(axis=1)], transformed(scores, self.post_transform)
        scores = margins = self._margins(self.kernel(x))
        won = self._by_class(margins > 0, margins <= 0).sum(axis=2)
        if self.prob_a.size:
            p = logistic(-(margins * self.prob_a + self.prob_b))
            p = p.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
            scores = _pairwise_coupling(self._by_class(p, 1 - p))
        elif self.pairs == 1:
            scores = binary_scores(margins)
        return self.labels[won.argmax(axis=1)], transformed(scores, self.post_transform)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        if self.prob_a.size:
            raise UnsupportedError("SVMClassifier has no gradient with prob_a, where it iterates")
        if not self.support_vectors.size:
            return self.kernel_gradient(raw_gradient(out, self.post_transform), x)
        dy = raw_gradient(out, self.post_transform, is_binary=self.pairs == 1)
        return self.kernel_gradient(dy @ self._weights_by_pair(), x)

    def _weights_by_pair(self) -> Array:
        """Return the weight of each support vector's kernel in each of `_margins`."""
        classes = len(self.labels)
        coefficients = self.table("coefficients", FLOAT32).reshape(classes - 1, -1)
        owners = np.arange(classes).repeat(self.vectors_per_class)
        first, second = np.triu_indices(classes, 1)
        of_second = np.where(owners == second[:, None], coefficients[first], 0)
        return np.where(owners == first[:, None], coefficients[second - 1], of_second)

    def _margins(self, kernel: Array) -> Array:
        """Return each pair's margin. A class has a row of coefficients against each other one."""
        classes = len(self.labels)
        coefficients = self.coefficients.reshape(classes - 1, len(self.vectors))
        edges = pairwise([0, *np.cumsum(self.vectors_per_class)])
        shares = np.stack([matmul(kernel[:, a:b], coefficients[:, a:b].T) for a, b in edges], 1)
        first, second = np.triu_indices(classes, 1)
        return shares[:, first, second - 1] + shares[:, second, first] + self.rho

    def _by_class(self, for_first: Array, for_second: Array) -> Array:
        """Turn the values of both sides of each pair into a table of class `i` against `j`."""
        classes = len(self.labels)
        first, second = np.triu_indices(classes, 1)
        table = np.zeros((len(for_first), classes, classes), for_first.dtype)
        table[:, first, second], table[:, second, first] = for_first, for_second
        return table


def _pairwise_coupling(beats: Array) -> Array:
    """Return the classes' probabilities, from `beats[row, i, j]`, that of `i` beating `j`.

    They minimise `p @ q @ p` with a sum of 1 (Wu, Lin and Weng, 2004, algorithm 2). Each row stops
    where LIBSVM does, whose answers are further from the minimum than float32 can tell.
    """
    rows, classes, _ = beats.shape
    q = -beats * beats.swapaxes(1, 2)
    q[:, range(classes), range(classes)] = (beats * beats).sum(axis=1)
    p = np.full((rows, classes), 1 / classes)
    for _ in range(max(_MAX_ITERATIONS, classes)):
        unconverged = abs(_residuals(q, p)).max(axis=1) >= _TOLERANCE / classes
        if not unconverged.any():
            break
        for i in interruptible(range(classes)):
            p[:, i] -= unconverged * _residuals(q, p)[:, i] / q[:, i, i]
            p /= p.sum(axis=1, keepdims=True)
    return p


def _residuals(q: Array, p: Array) -> Array:
    slopes = np.einsum("nij,nj->ni", q, p)
    return slopes - (p * slopes).sum(axis=1, keepdims=True)
