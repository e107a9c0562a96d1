"""Softmax and LogSoftmax.

A spelling that does not subtract the peak is left alone: it overflows where the operators do not.
"""

from interp.ops.elementwise.functions import Exp, Log
from interp.ops.nn.softmax import AlongAxis, LogSoftmax, Softmax
from interp.ops.reduction.reduce import ReduceMax, ReduceSum
from interp.ops.tensor import Tensor
from interp.passes.patterns import Match, Op, Var
from interp.passes.rewrite import FLOATS, WIDE_FLOATS, Declined, rule
from interp.passes.rules.forms import reciprocal, reduced_axes

X = Var()
PEAK = Op(ReduceMax, X)
SHIFTED = X - PEAK
WEIGHTS = Op(Exp, SHIFTED)
TOTAL = Op(ReduceSum, WEIGHTS)


@rule(WEIGHTS / TOTAL | WEIGHTS * reciprocal(TOTAL), WIDE_FLOATS)
def softmax(match: Match) -> Tensor | Declined:
    return _along_reduced_axis(match, Softmax)


@rule(SHIFTED - Op(Log, TOTAL) | X - (Op(Log, TOTAL) + PEAK), FLOATS)
def log_softmax(match: Match) -> Tensor | Declined:
    return _along_reduced_axis(match, LogSoftmax)


def _along_reduced_axis(match: Match, kind: type[AlongAxis]) -> Tensor | Declined:
    axes = reduced_axes(match)
    if len(axes) != 1:
        return Declined("its reductions do not all keep one and the same axis")
    return kind(axis=axes[0])(match[X])
