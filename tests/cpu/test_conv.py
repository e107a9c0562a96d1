"""Convolutions and pools."""

import numpy as np
import pytest

import interp
from tests.cpu.native import check
from tests.cpu.sketch import Sketch, quarters, seeded, text_model
from tests.helpers import node_model


def _window(s):
    """Return the sizes of an image, a kernel that fits into it, and attributes."""
    kernel = [s.choice([1, 1, 2, 3, 3, 4]) for _ in range(s.choice([1, 2, 2, 3]))]
    strides, dilations = ([s.choice([1, 1, 1, 2, 3]) for _ in kernel] for _ in range(2))
    spare = [0, 1, 2] if len(kernel) == 3 else [0, 1, 2, 5, 11]
    sizes = [(k - 1) * d + 1 + s.choice(spare) for k, d in zip(kernel, dilations, strict=True)]
    padding = s.choice(
        [
            {},
            {"pads": [s.randrange(size) for size in kernel * 2]},
            {"pads": [s.randint(0, 3) for _ in kernel * 2]},
            {"auto_pad": s.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])},
        ]
    )
    return sizes, kernel, {"strides": strides, "dilations": dilations, **padding}


def _image(s, channels, sizes):
    """Return an operand, which may have its channels last as another convolution leaves them."""
    batch = s.choice([1, 2, 3])
    if s.random() < 0.5:
        return s.operand([batch, channels, *sizes])
    order = [0, len(sizes) + 1, *range(1, len(sizes) + 1)]
    return s.node("Transpose", s.operand([batch, *sizes, channels]), perm=order)


def _with_epilogue(s, y):
    shape = interp.load(s.model(y)).infer_shapes(s.feeds)[y].shape
    return s.epilogue(y, list(shape))


@seeded(2)
def test_convolution(seed):
    s = Sketch(seed)
    sizes, kernel, attributes = _window(s)
    group, channels, filters = s.choice(
        [(1, *s.sizes(2, most=600))] * 3
        + [(s.choice([2, 3]), *s.sizes(2, most=100)), (*s.sizes(1), 1, s.choice([1, 1, 2]))]
    )
    x = _image(s, group * channels, sizes)
    w = s.weights([group * filters, channels, *kernel], fixed=True)
    bias = s.choice([None, s.weights([group * filters])])
    kernels = s.check(_with_epilogue(s, s.node("Conv", x, w, bias, group=group, **attributes)))
    if group == 1 or channels == filters == 1:
        assert ("depthwise" if group > 1 else "conv") in kernels


@seeded(0.4)
def test_small_groups(seed):
    s = Sketch(seed)
    sizes, kernel, attributes = _window(s)
    group, (channels, filters) = s.choice([2, 5, 37]), s.choice([(1, 2), (2, 2), (3, 4), (4, 4)])
    x, w = _image(s, group * channels, sizes), s.weights([group * filters, channels, *kernel], True)
    assert "depthwise" in s.check(
        _with_epilogue(s, s.node("Conv", x, w, group=group, **attributes))
    )


@seeded(1.5)
def test_pool(seed):
    s = Sketch(seed)
    sizes, kernel, attributes = _window(s)
    op, options = s.choice([("MaxPool", {}), ("AveragePool", {"count_include_pad": seed % 2})])
    options |= {"kernel_shape": kernel, "ceil_mode": s.randint(0, 1), **attributes}
    y = s.node(op, _image(s, *s.sizes(1), sizes), **options)
    assert "pool" in s.check(_with_epilogue(s, y), atol=1e-5)


@pytest.mark.parametrize("constants", [(), (1,)], ids=["packed in the run", "packed once"])
@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((1, 100, 5, 6), (19, 100, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 770, 3, 4), (9, 770, 2, 2), {"pads": [1, 0, 0, 1]}),
        ((2, 300, 3, 9), (9, 300, 2, 3), {}),
        ((1, 2, 15, 15), (261, 2, 1, 1), {}),
        ((1, 1, 30, 31), (3, 1, 29, 28), {"dilations": [1, 2], "pads": [0, 13, 1, 13]}),
        ((1, 3, 40, 37), (20, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
        ((2, 531, 4, 5), (531, 1, 3, 3), {"group": 531, "pads": [1, 1, 1, 1]}),
        ((2, 900, 2, 7), (2, 900, 2, 1), {}),
        ((1, 700, 30), (3, 700, 9), {}),
        ((1, 700, 30), (16, 700, 1), {}),
        ((1, 33, 300), (1, 33, 7), {"pads": [3, 3]}),
        ((1, 4, 3, 50), (5, 4, 1, 1), {}),
        ((1, 2, 4, 70), (24, 2, 3, 3), {"pads": [0, 0, 0, 2]}),
        ((1, 20, 3, 200), (24, 20, 1, 3), {"pads": [0, 1, 0, 1], "strides": [1, 3]}),
        ((2, 70, 9, 90), (70, 1, 5, 5), {"group": 70, "pads": [2] * 4, "strides": [2, 1]}),
        ((1, 24, 3, 30), (24, 8, 3, 3), {"group": 3, "pads": [1] * 4}),
        ((1, 9, 100), (9, 1, 14), {"group": 9, "pads": [13, 0], "strides": [2]}),
        ((1, 200, 5, 5), (6, 100, 3, 3), {"group": 2, "pads": [1, 1, 1, 1]}),
    ],
)
def test_edges_of_panels_and_blocks(x, w, attributes, constants):
    operands = quarters(*x), 4 * quarters(*w)  # Whole weights are summed directly.
    check(*node_model("Conv", operands, constants=constants, **attributes), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("x", "kernel", "pads"),
    [
        ((2, 3, 9), (3,), [0, 0]),
        ((2, 3, 9), (3,), [1, 1]),
        ((1, 20, 4, 9), (1, 7), [0, 3, 0, 3]),
        ((1, 1, 2, 3, 5), (1, 1, 2), [0] * 6),
    ],
)
def test_a_kernel_of_one_row_is_not_taken_for_a_single_tap(x, kernel, pads):
    check(*node_model("Conv", [quarters(*x), quarters(4, x[1], *kernel)], pads=pads))


def test_one_plan_serves_images_of_any_size():
    body = """a = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, w); b = Relu(a);
        c = Conv<auto_pad="SAME_UPPER", group=20>(b, d); e = Add(c, b);
        f = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(e);
        y = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(f)"""
    proto = text_model(
        "float[n, 3, h, v] x", body, w=quarters(20, 3, 3, 3), d=quarters(20, 1, 2, 3)
    )
    sizes = [(2, 9, 14), (1, 1, 1), (1, 30, 2), (3, 1, 17), (1, 24, 25)]
    check(proto, *({"x": quarters(n, 3, h, w)} for n, h, w in sizes), atol=1e-5)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pools_keep_nan_and_infinity_in_their_windows(op):
    x = quarters(1, 300, 5, 5)
    x[0, 0, 0, 0], x[0, 299, 4, 4], x[0, 7], x[0, 8, 2, 2] = np.nan, np.nan, -np.inf, np.inf
    check(*node_model(op, [x], kernel_shape=[2, 2], pads=[1, 1, 1, 1]))
