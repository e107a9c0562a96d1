"""Convolutions, and the two operators that their gradients need."""

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.convolution import Convolving
from interp.backends.cuda.maps import Source, converted, filled
from interp.backends.cuda.rule import Finish, finished, on_floats, rule
from interp.backends.cuda.structs import wide
from interp.backends.cuda.windows import (
    Walker,
    channels_last,
    fits_kernel,
    order_like,
    windowed,
)
from interp.ir.dtypes import is_narrow_float
from interp.ir.graph import Node
from interp.lowering.copies import reshaped
from interp.lowering.expressions import Apply, Expression
from interp.lowering.view import View
from interp.ops.spatial.conv import Convolution, ConvTranspose, ConvWeightGradient
from interp.ops.spatial.window import Window


def _window(node: Node) -> Window:
    return node.op_as(Convolution).window(*(value.tensor for value in node.operands[:2]))


def _is_supported(node: Node) -> bool:
    return on_floats(node) and fits_kernel(_window(node))


def _is_depthwise(node: Node) -> bool:
    groups = node.op_as(Convolution).group
    return node.operands[1].tensor.shape[:2] == (groups, 1) and _is_supported(node)


def _bias(build: Builder, node: Node) -> View | None:
    """Return the bias, in a shape that broadcasts to the result."""
    _, channels, *places = node.outputs[0].tensor.shape
    if len(node.operands) < 3:
        return None
    return reshaped(build, build.view(node.operands[2]), (channels, *[1] * len(places)))


def _narrow_bias(build: Builder, node: Node) -> View | None:
    return _bias(build, node) if is_narrow_float(node.outputs[0].tensor.dtype) else None


def _with_bias(build: Builder, node: Node, finish: Finish) -> Finish:
    """Put the bias and the rounding before `finish`. Sums that are narrow already have both."""

    def biased(sums: Expression) -> Expression:
        if not is_narrow_float(sums.dtype) and (bias := _bias(build, node)):
            sums = Apply("Add", sums.dtype, (sums, converted(bias, sums.dtype)))
        return finish(converted(sums, node.outputs[0].tensor.dtype))

    return biased


@rule("Conv", "ConvTranspose", kind="anchor", accepts=_is_depthwise)
def _depthwise(build: Builder, node: Node, finish: Finish) -> View:
    x, w = build.view(node.operands[0]), node.operands[1]
    if w.constant is None:
        weights = build.view(w).moved(0, 1)
    else:  # With the channels adjacent, for packs along them.
        weights = build.constant(w.constant.transpose(*range(1, x.rank), 0)).moved(-1, 1)
    walkers = Walker.by_position(x), Walker.by_tap(weights)
    transposed = isinstance(node.op, ConvTranspose)
    sums = windowed(
        "depthwise", "Weighted", wide(x.dtype), _window(node), *walkers, transposed=transposed
    )
    return filled(build, _with_bias(build, node, finish)(sums), sums.shape, order_like(x))


@rule("Conv", kind="anchor", accepts=_is_supported)
def _conv(build: Builder, node: Node, finish: Finish) -> View:
    x, w = node.operands[:2]
    groups, dtype, window = node.op_as(Convolution).group, x.tensor.dtype, _window(node)
    finish = _with_bias(build, node, finish)
    shapes = x.tensor.shape, w.tensor.shape
    convolving = Convolving(build, dtype, *shapes, window, groups, _narrow_bias(build, node))
    return finished(build, convolving.forward(x, w), finish)


@rule("ConvTranspose", kind="anchor", accepts=_is_supported)
def _conv_transpose(build: Builder, node: Node, finish: Finish) -> View:
    (x, w), y, groups = node.operands[:2], node.outputs[0].tensor, node.op_as(Convolution).group
    window = tuple(axis.transposed() for axis in _window(node))
    bias = _narrow_bias(build, node)
    sums = Convolving(build, y.dtype, y.shape, w.tensor.shape, window, groups, bias).to_image(w, x)
    finish = _with_bias(build, node, finish)
    if isinstance(sums.buffer, Source):
        return filled(build, finish(sums), y.shape, channels_last(y.rank))
    return finished(build, sums, finish)


@rule("interp::ConvWeightGradient", accepts=on_floats)
def _weight_gradient(build: Builder, node: Node) -> View:
    op, (x, dy, shape), dw = node.op_as(ConvWeightGradient), node.operands, node.outputs[0].tensor
    window = op.window(x.tensor, shape.tensor)
    return Convolving(build, dw.dtype, x.tensor.shape, dw.shape, window, op.group).to_filters(x, dy)
