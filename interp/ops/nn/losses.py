"""Losses of a classifier, for scores [batch, classes, ...] and labels [batch, ...]."""

from typing import Literal

import numpy as np

from interp.ir.dtypes import FLOAT64, Array
from interp.ir.errors import InputError
from interp.ir.types import TensorType
from interp.ops.arrays import array_module
from interp.ops.nn.softmax import LogSoftmax
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import (
    require_float,
    require_integer,
    require_rank,
    require_shape,
    same_dtype,
)
from interp.ops.tensor import Tensor


class Loss(Operator):
    """The mean is weighted, so it is NaN if every label is ignored."""

    ignore_index: int | None = None
    reduction: Literal["none", "sum", "mean"] = "mean"

    def loss_type(
        self, scores: TensorType, labels: TensorType, weights: TensorType | None
    ) -> TensorType:
        require_float(scores)
        require_rank(scores, 2, "the input", or_more=True)
        require_integer(labels, "the labels")
        shape = require_shape(labels, scores.without_axis(1).shape, "the labels")
        if weights is not None:
            require_shape(weights, scores.shape[1:2], "the weights")
        return TensorType(same_dtype(scores, weights), shape if self.reduction == "none" else ())


@operator
class NegativeLogLikelihoodLoss(Loss):
    def infer(
        self, scores: TensorType, labels: TensorType, weights: TensorType | None = None
    ) -> TensorType:
        return self.loss_type(scores, labels, weights)

    def eval(self, scores: Array, labels: Array, weights: Array | None = None) -> Array:
        xp, classes = array_module(scores), scores.shape[1]
        counts = xp.ones(labels.shape, bool)
        if self.ignore_index is not None:
            counts = labels != self.ignore_index
        chosen = labels[counts]
        if (outside := (chosen < 0) | (chosen >= classes)).any():
            raise InputError(f"the label {chosen[outside][0]} is outside [0, {classes - 1}]")
        sample, *place = counts.nonzero()
        shares = xp.ones(chosen.size) if weights is None else weights[chosen].astype(FLOAT64)
        losses = xp.zeros(labels.shape)
        losses[counts] = -scores[sample, chosen, *place].astype(FLOAT64) * shares
        if self.reduction != "none":
            losses = np.sum(losses) / (shares.sum() if self.reduction == "mean" else 1)
        result: Array = losses.astype(scores.dtype)
        return result


@operator
class SoftmaxCrossEntropyLoss(Loss):
    """Its second output is the log-probabilities."""

    def expand(self, scores: Tensor, labels: Tensor, weights: Tensor | None = None) -> list[Tensor]:
        self.loss_type(scores.type, labels.type, None if weights is None else weights.type)
        log_probabilities = LogSoftmax(axis=1)(scores.widened())
        likelihood = NegativeLogLikelihoodLoss(**self.set_attributes())
        loss = likelihood(log_probabilities, labels, None if weights is None else weights.widened())
        return [loss.astype(scores.dtype), log_probabilities.astype(scores.dtype)]
