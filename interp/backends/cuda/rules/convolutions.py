"""Convolutions, and the two operators that their gradients need."""

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.convolution import Convolving
from interp.backends.cuda.maps import Source, converted, filled
from interp.backends.cuda.rule import Finish, finished, on_floats, rule
from interp.backends.cuda.structs import wide
from interp.backends.cuda.windows import Walker, channels_last, fits_kernel, order_like, windowed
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


def _with_bias(build: Builder, node: Node, finish: Finish) -> Finish:
    type_ = node.outputs[0].tensor

    def biased(sums: Expression) -> Expression:
        for value in node.operands[2:]:
            bias = reshaped(build, build.view(value), (type_.shape[1], *[1] * (type_.rank - 2)))
            sums = Apply("Add", sums.dtype, (sums, converted(bias, sums.dtype)))
        return finish(converted(sums, type_.dtype))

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
    groups, dtype = node.op_as(Convolution).group, x.tensor.dtype
    convolving = Convolving(build, dtype, x.tensor.shape, w.tensor.shape, _window(node), groups)
    return finished(build, convolving.forward(x, w), _with_bias(build, node, finish))


@rule("ConvTranspose", kind="anchor", accepts=_is_supported)
def _conv_transpose(build: Builder, node: Node, finish: Finish) -> View:
    (x, w), y, groups = node.operands[:2], node.outputs[0].tensor, node.op_as(Convolution).group
    window = tuple(axis.transposed() for axis in _window(node))
    sums = Convolving(build, y.dtype, y.shape, w.tensor.shape, window, groups).to_image(w, x)
    finish = _with_bias(build, node, finish)
    if isinstance(sums.buffer, Source):
        return filled(build, finish(sums), y.shape, channels_last(y.rank))
    return finished(build, sums, finish)


@rule("interp::ConvWeightGradient", accepts=on_floats)
def _weight_gradient(build: Builder, node: Node) -> View:
    op, (x, dy, shape), dw = node.op_as(ConvWeightGradient), node.operands, node.outputs[0].tensor
    window = op.window(x.tensor, shape.tensor)
    return Convolving(build, dw.dtype, x.tensor.shape, dw.shape, window, op.group).to_filters(x, dy)
