"""Losses of a classifier, for scores [batch, classes, ...] and labels [batch, ...]."""

from typing import Literal

import numpy as np

from interp.ir.dtypes import FLOAT64, INT64, Array
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, require_within
from interp.ops.gradients import Outputs
from interp.ops.layout.sizes import arange
from interp.ops.nn.softmax import LogSoftmax
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import (
    require_float,
    require_integer,
    require_rank,
    require_shape,
    same_dtype,
    types_of,
)
from interp.ops.tensor import Tensor, full, where


class Loss(Operator):
    """The attributes of a loss. Its mean is weighted, and so NaN if every label is ignored."""

    ignore_index: int | None = None
    reduction: Literal["none", "sum", "mean"] = "mean"


@operator
class NegativeLogLikelihoodLoss(Loss):
    def infer(
        self, scores: TensorType, labels: TensorType, weights: TensorType | None = None
    ) -> TensorType:
        require_float(scores)
        require_rank(scores, 2, "the input", or_more=True)
        require_integer(labels, "the labels")
        shape = require_shape(labels, scores.without_axis(1).shape, "the labels")
        if weights is not None:
            require_shape(weights, scores.shape[1:2], "the weights")
        return TensorType(same_dtype(scores, weights), shape if self.reduction == "none" else ())

    def eval(self, scores: Array, labels: Array, weights: Array | None = None) -> Array:
        xp, classes = array_module(scores), scores.shape[1]
        counted = xp.ones(labels.shape, bool)
        if self.ignore_index is not None:
            counted = labels != self.ignore_index
        chosen = labels[counted]
        require_within(chosen, 0, classes - 1, "the label")
        sample, *position = counted.nonzero()
        shares = xp.ones(chosen.size) if weights is None else weights[chosen].astype(FLOAT64)
        losses = xp.zeros(labels.shape)
        losses[counted] = -scores[sample, chosen, *position].astype(FLOAT64) * shares
        if self.reduction != "none":
            losses = np.sum(losses) / (shares.sum() if self.reduction == "mean" else 1)
        return losses.astype(scores.dtype)

    def grad(
        self, out: Outputs, scores: Tensor, labels: Tensor, weights: Tensor | None = None
    ) -> tuple[Tensor, None, Tensor]:
        wide, dy, classes = scores.widened(), out.grad.widened(), scores.shape[1]
        # The loss of a score of -1 is its label's weight, and finding it checks the labels.
        probe = full(scores.shape, -1, wide.dtype)
        weights = None if weights is None else weights.widened()
        shares = self.replace(reduction="none")(probe, labels, weights).unsqueeze(1)
        numbers = arange(classes).reshape(classes, *[1] * (scores.rank - 2))
        chosen = numbers.equals(labels.astype(INT64).unsqueeze(1))
        if self.ignore_index is not None:
            chosen = chosen & ~numbers.equals(self.ignore_index)
        if self.reduction == "none":
            dy = dy.unsqueeze(1)
        elif self.reduction == "mean":
            dy, wide = dy / shares.sum(), wide + out.value.widened()
        by_class = where(chosen, -dy * wide, 0).sum([0, *range(2, scores.rank)])
        return where(chosen, -dy * shares, 0), None, by_class


@operator
class SoftmaxCrossEntropyLoss(Loss):
    """LogSoftmax and then the likelihood loss. The second output is the log-probabilities."""

    def expand(self, scores: Tensor, labels: Tensor, weights: Tensor | None = None) -> list[Tensor]:
        likelihood = NegativeLogLikelihoodLoss(**self.set_attributes())
        likelihood.infer(*types_of(scores, labels, weights))
        log_probabilities = LogSoftmax(axis=1)(scores.widened())
        loss = likelihood(log_probabilities, labels, None if weights is None else weights.widened())
        return [loss.astype(scores.dtype), log_probabilities.astype(scores.dtype)]
