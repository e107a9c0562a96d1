"""Convolutions, and the two operators that their gradients need."""

from interp.backends.cuda.builder import Builder, on_floats, rule
from interp.backends.cuda.convolution import Convolving
from interp.backends.cuda.maps import Source, filled, finished
from interp.backends.cuda.structs import wide
from interp.backends.cuda.windows import (
    Walker,
    fits_kernel,
    order_like,
    windowed,
)
from interp.ir.dtypes import DType, is_narrow_float
from interp.ir.graph import Node
from interp.ops.spatial.conv import Convolution, ConvTranspose, ConvWeightGradient
from interp.ops.spatial.window import Window
from interp.program.copies import reshaped
from interp.program.expressions import Accumulator, Apply, Epilogue, Expression, converted
from interp.program.view import View, channels_last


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


def _with_bias(build: Builder, node: Node, epilogue: Epilogue, dtype: DType) -> Epilogue:
    """Put the bias and the rounding before the epilogue, unless sums of `dtype` have had both."""
    sums: Expression = Accumulator(dtype)
    if not is_narrow_float(dtype) and (bias := _bias(build, node)):
        sums = Apply("Add", dtype, (sums, converted(bias, dtype)))
    return epilogue.after(converted(sums, node.outputs[0].tensor.dtype))


@rule("Conv", "ConvTranspose", kind="anchor", accepts=_is_depthwise)
def _depthwise(build: Builder, node: Node, epilogue: Epilogue) -> View:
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
    return filled(
        build, _with_bias(build, node, epilogue, sums.dtype)(sums), sums.shape, order_like(x)
    )


@rule("Conv", kind="anchor", accepts=_is_supported)
def _conv(build: Builder, node: Node, epilogue: Epilogue) -> View:
    x, w = node.operands[:2]
    groups, dtype, window = node.op_as(Convolution).group, x.tensor.dtype, _window(node)
    shapes = x.tensor.shape, w.tensor.shape
    convolving = Convolving(build, dtype, *shapes, window, groups, _narrow_bias(build, node))
    sums = convolving.forward(x, w)
    return finished(build, sums, _with_bias(build, node, epilogue, sums.dtype))


@rule("ConvTranspose", kind="anchor", accepts=_is_supported)
def _conv_transpose(build: Builder, node: Node, epilogue: Epilogue) -> View:
    (x, w), y, groups = node.operands[:2], node.outputs[0].tensor, node.op_as(Convolution).group
    window = tuple(axis.transposed() for axis in _window(node))
    bias = _narrow_bias(build, node)
    sums = Convolving(build, y.dtype, y.shape, w.tensor.shape, window, groups, bias).to_image(w, x)
    epilogue = _with_bias(build, node, epilogue, sums.dtype)
    if isinstance(sums.buffer, Source):
        return filled(build, epilogue(sums), y.shape, channels_last(y.rank))
    return finished(build, sums, epilogue)


@rule("interp::ConvWeightGradient", accepts=on_floats)
def _weight_gradient(build: Builder, node: Node) -> View:
    op, (x, dy, shape), dw = node.op_as(ConvWeightGradient), node.operands, node.outputs[0].tensor
    window = op.window(x.tensor, shape.tensor)
    return Convolving(build, dw.dtype, x.tensor.shape, dw.shape, window, op.group).to_filters(x, dy)
