"""A LeakyRelu that the convolution behind it applies as it reads."""

from interp.backends.cpu.builder import Builder
from interp.ir.graph import Value
from interp.lowering.view import View
from interp.ops.elementwise.logic import Less, Where
from interp.passes.patterns import Number, Op, Var, matches

_X, _SLOPE = Var(), Number()
_LEAKY = Op(Where, Op(Less, _X, 0), _X * _SLOPE, _X)


def rectified(build: Builder, value: Value) -> tuple[View, float]:
    """A view, and the slope below 0 that makes it `value`.

    Where the input of a LeakyRelu is stored anyway, as for a residual, this saves a pass over it.
    """
    for match in matches(_LEAKY, value):
        x, slope = match[_X].value, match.number(_SLOPE, 1)
        if 0 < slope < 1 and x in build.places and x.tensor == value.tensor:
            build.labels = (*(name for node in match.nodes for name in node.labels), *build.labels)
            build.labels = tuple(dict.fromkeys(build.labels))
            return build.view(x), slope
    return build.view(value), 1
