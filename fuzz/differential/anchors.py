"""The operators that graphs are built around. Each function adds one, and returns its result."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuzz.differential.sketch import Sketch
from fuzz.differential.steps import axes, continued, scaled
from interp.ir.dtypes import FLOAT32, FLOAT64, INT8, UINT8, Array


def _operand(s: Sketch, *shape: int) -> str:
    """Add an input, which may lie transposed or come through an elementwise operator."""
    if len(shape) > 1 and s.one_in(8):
        order = s.sample(range(len(shape)), len(shape))
        x = s.input([shape[order.index(axis)] for axis in range(len(shape))])
        return s.node("Transpose", x, perm=order)
    x = s.input(shape)
    return s.choice((scaled, _rectified))(s, x) if s.one_in(6) else x


def _rectified(s: Sketch, x: str) -> str:
    return s.node(s.choice(("Relu", "LeakyRelu")), x)


def _optional_bias(s: Sketch, size: int) -> list[str]:
    return [s.constant(s.parameter([size]))] if s.one_in(2) else []


def elementwise(s: Sketch) -> str:
    return continued(s, _operand(s, *s.sizes(s.randint(1, 3))))


def matmul(s: Sketch) -> str:
    rows, columns = s.sizes(2, 2500)
    depth = s.choice((s.size(), s.size(), s.size(), 257, 1100))
    batch = s.choice(([], [], [], [2], [3, 2]))
    x = _operand(s, *batch, *[rows] * (not s.one_in(12)), depth)
    own_batch = batch * (s.one_in(3) and len(s.shape(x)) > len(batch) + 1)
    return s.node("MatMul", x, s.weights([*own_batch, depth, columns], depth))


def gemm(s: Sketch) -> str:
    rows, depth, columns = s.sizes(3, 100_000)
    turns_x, turns_w = int(s.one_in(4)), int(s.one_in(2))
    x = _operand(s, *(rows, depth)[:: -1 if turns_x else 1])
    w = s.weights((depth, columns)[:: -1 if turns_w else 1], depth)
    alpha, beta = (s.choice((1.0, 1.0, 0.5, 1 / depth, 3.0)) for _ in range(2))
    bias = _optional_bias(s, columns)
    return s.node("Gemm", x, w, *bias, alpha=alpha, beta=beta, transA=turns_x, transB=turns_w)


def dequantized(s: Sketch) -> str:
    """The scales are powers of two, so that sums of codes are as exact as those of floats."""
    if s.dtype == FLOAT64:
        return matmul(s)

    def real(codes: str, zero: Array) -> str:
        return s.node("DequantizeLinear", codes, s.choice((1, 0.5, 2**-6)), zero)

    depth, columns, side = s.size(), s.size(33), s.size(9)
    op = s.choice(("MatMul", "MatMul", "Gemm", "Conv"))
    shape = (1, depth, side, side) if op == "Conv" else (side, depth)
    if s.one_in(3):
        x = _operand(s, *shape)
    else:
        x = real(s.feed(s.whole(shape, 0, 255).astype(UINT8)), np.array(s.choice((0, 128)), UINT8))
    codes = s.whole((columns, depth, 1, 1) if op == "Conv" else (depth, columns), -127, 127)
    w = real(s.constant(codes.astype(INT8)), np.array(0, INT8))
    return s.node(op, x, w, *([] if op == "MatMul" else _optional_bias(s, columns)))


def long_sum(s: Sketch) -> str:
    """Equal terms make the errors of a running sum add up, and not cancel."""
    rows, length = s.choice(((1, 400_000), (2, 150_001), (5, 100_000)))
    level = np.full((rows, length), s.choice((0.1, 0.7, 0.01, 0.11)))
    if s.one_in(3):
        x = s.feed(level.T.copy() if (axis := s.randrange(2)) == 0 else level)
        return s.node(s.choice(("ReduceSum", "ReduceMean")), x, axes(axis))
    s.terms = length
    return s.node("MatMul", s.feed(level), np.ones((length, s.choice((1, 2)))))


def _window(s: Sketch, rank: int, *, dilates: bool = True) -> tuple[list[int], dict[str, Any]]:
    """Return the sizes of an image and the attributes of a window that fits it."""
    kernel = [s.choice((1, 2, 3, 3, 4, 5)) for _ in range(rank)]
    dilations = [s.choice((1, 1, 1, 2)) if dilates else 1 for _ in kernel]
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
    sizes = [span + s.randrange((40, 12, 3)[rank - 1]) for span in spans]
    return sizes, {
        "kernel_shape": kernel,
        "dilations": dilations,
        "strides": [s.choice((1, 1, 2, 2, 3)) for _ in kernel],
        "pads": [s.randint(0, size // 2) for size in kernel * 2],
    }


def _rank(s: Sketch) -> int:
    return s.choice((1, 2, 2, 2, 2, 3))


def conv(s: Sketch) -> str:
    sizes, window = _window(s, _rank(s))
    group, channels, filters = s.choice(
        ((1, s.size(24), s.size(33)), (s.size(33), 1, 1), (s.size(4), s.size(8), s.size(8)))
    )
    x, taps = _operand(s, s.size(2), group * channels, *sizes), window.pop("kernel_shape")
    w = s.weights([group * filters, channels, *taps], channels * math.prod(taps))
    return s.node("Conv", x, w, *_optional_bias(s, group * filters), group=group, **window)


def wide_conv(s: Sketch) -> str:
    """Enough channels and pixels for Winograd's method."""
    channels, filters = s.choice((32, 33, 48)), s.choice((30, 32, 48))
    sizes, taps = [s.randint(12, 22), s.randint(12, 22)], [3, 3]
    if s.one_in(4):
        channels, filters, sizes, taps = 64, 64, [s.randint(150, 300)], [s.choice((3, 5, 7))]
    x = _operand(s, 1, channels, *sizes)
    w = s.weights([filters, channels, *taps], channels * math.prod(taps))
    pads = [s.choice((0, size // 2)) for size in taps * 2]
    return s.node("Conv", x, w, *_optional_bias(s, filters), pads=pads)


def conv_transpose(s: Sketch) -> str:
    rank, group = _rank(s), s.choice((1, 1, 1, 2))
    stride = s.choice((1, 2, 2, 2, 3)[: 5 if rank < 3 else 2])
    taps = [s.choice((stride, 2 * stride, 3))] * rank
    channels, filters = s.size(17), s.size(17)
    sizes = [s.randint(2, (20, 6, 3)[rank - 1]) for _ in taps]
    x = _operand(s, s.size(2), group * channels, *sizes)
    w = s.weights([group * channels, filters, *taps], channels * math.prod(taps))
    pads = [s.choice((0, max(taps[0] - stride, 0) // 2))] * (2 * rank)
    bias = _optional_bias(s, group * filters)
    return s.node("ConvTranspose", x, w, *bias, group=group, strides=[stride] * rank, pads=pads)


def pool(s: Sketch) -> str:
    op = s.choice(("MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool"))
    sizes, window = _window(s, _rank(s), dilates=s.one_in(4))
    x = _operand(s, s.size(2), s.size(33), *sizes)
    if op == "GlobalAveragePool":
        return s.node(op, x)
    if op == "AveragePool":
        window["count_include_pad"] = s.randrange(2)
    if max(window["dilations"]) > 1:
        del window["pads"]  # A window might then hold nothing but padding.
    s.terms = math.prod(window["kernel_shape"])
    return s.node(op, x, ceil_mode=int(s.one_in(4)), **window)


def upsampling(s: Sketch) -> str:
    x = _operand(s, s.size(2), s.size(33), s.size(9), s.size(9))
    sizes = (s.choice((2 * size, 2 * size, s.size(17))) for size in s.shape(x)[2:])
    return s.node(
        "Resize", x, np.zeros(0, FLOAT32), np.zeros(0, FLOAT32), axes(*s.shape(x)[:2], *sizes)
    )


def reduction(s: Sketch) -> str:
    shape = s.choice((s.sizes(2), s.sizes(3), [s.size(5), 1100], [700, s.size(17)]))
    x, reduced = _operand(s, *shape), s.sample(range(len(shape)), s.choice((1, 1, 2)))
    op = s.choice(("ReduceSum", "ReduceMean") * 2 + ("ReduceMax", "ReduceMin", "CumSum"))
    s.terms = math.prod(shape[axis] for axis in reduced)
    if op == "CumSum":
        return s.node(op, x, np.array(reduced[0]))
    return s.node(op, x, axes(*reduced), keepdims=int(len(reduced) == len(shape) or s.one_in(2)))


def _heads(s: Sketch, heads: int, shared: int) -> tuple[str, str, str]:
    """Add queries, keys and values."""
    batch, queries, keys, size = s.size(2), s.size(33), s.size(), s.size(32)
    q, k = _operand(s, batch, heads, queries, size), _operand(s, batch, shared, keys, size)
    return q, k, _operand(s, batch, shared, keys, s.choice((size, s.size(17))))


def _visible(s: Sketch, q: str, k: str) -> Array:
    queries, keys = s.shape(q)[2], s.shape(k)[2]
    causal, padded = np.tri(queries, keys, dtype=bool), np.arange(keys)[None] <= s.randrange(keys)
    return s.choice((causal, padded, ~s.mask((queries, keys))))


def _additive(s: Sketch, visible: Array) -> str:
    return s.feed(np.where(visible, 0, s.choice((-math.inf, -1e4))))


def attention(s: Sketch) -> str:
    q, k, v = _heads(s, *s.choice(((1, 1), (2, 2), (4, 2), (3, 1))))
    visible = _visible(s, q, k)
    mask = s.choice((list, lambda: [s.feed(visible)], lambda: [_additive(s, visible)]))()
    scale = s.choice((s.shape(q)[3] ** -0.5, 1.0, 0.125))
    return s.node("Attention", q, k, v, *mask, scale=scale, is_causal=int(s.one_in(3)))


def spelled_attention(s: Sketch) -> str:
    q, k, v = _heads(s, *[s.size(3)] * 2)
    with s.fusible(True):
        scores = s.node("MatMul", q, s.node("Transpose", k, perm=[0, 1, 3, 2]))
        root = math.sqrt(s.shape(q)[3])
        scores = s.node("Div", scores, root) if s.one_in(2) else s.node("Mul", scores, 1 / root)
        if s.one_in(2):
            scores = s.node("Add", scores, _additive(s, _visible(s, q, k)))
        elif s.one_in(2):
            scores = s.node("Where", s.feed(_visible(s, q, k)), scores, -math.inf)
        return s.node("MatMul", s.node("Softmax", scores), v)


ANCHORS: dict[Callable[[Sketch], str], int] = {
    elementwise: 30,
    matmul: 24,
    gemm: 10,
    dequantized: 6,
    long_sum: 1,
    conv: 24,
    wide_conv: 14,
    conv_transpose: 18,
    pool: 16,
    upsampling: 3,
    reduction: 16,
    attention: 8,
    spelled_attention: 8,
}
"""With the share of graphs that each gets."""
