"""The backward pass on the float32 kernels, against the definitions in float64.

The data are quarters, whose sums are exact and whose maxima often tie.
"""

import numpy as np
import pytest

import interp
from interp.tools.gradients.float64_model import Float64Model
from tests.cpu.native import TARGETS, Native
from tests.cpu.sketch import Sketch, quarters, seeded, text_model
from tests.cpu.threaded import smallest_tasks
from tests.helpers import assert_close, i64


def check_gradients(proto, feeds, y):
    """Check the gradients of `y`, and return the names of the kernels."""
    plain = interp.load(proto, optimize=False)
    seed = quarters(*plain.infer_shapes(feeds)[y].shape, seed=1)
    offsets = {name: np.zeros(x.shape) for name, x in feeds.items() if x.dtype.kind == "f"}
    expected = Float64Model(plain, feeds, [y], list(offsets)).backward(
        offsets, [seed.astype(np.float64)]
    )
    expected = [grad.astype(np.float32) for grad in expected.values()]
    for target, threads in zip(TARGETS.values(), (1, 2, 5), strict=True):
        native = Native(plain.gradient([y]), target, threads)
        with smallest_tasks():
            assert_close(native(feeds | {f"{y}@grad": seed})[1:], expected, rtol=1e-5, atol=1e-5)
        assert "numpy" not in native.kernels
    return native.kernels


def window(s, dilations):
    rank = s.choice([1, 2, 2, 3])
    kernel, strides = s.choices([1, 2, 3], k=rank), s.choices([1, 1, 2, 3], k=rank)
    dilations = s.choices(dilations, k=rank)
    sizes = [(k - 1) * d + s.randint(1, 12 // rank) for k, d in zip(kernel, dilations, strict=True)]
    pads = [s.randrange(k) for k in kernel * 2]
    return sizes, {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}


@seeded()
def test_convolution(seed):
    s = Sketch(seed)
    sizes, attributes = window(s, dilations=[1])
    if set(attributes["strides"]) == {1} or s.random() < 0.2:
        sizes, attributes = window(s, dilations=[1, 2])
        attributes["strides"] = [1] * len(sizes)
    group, (channels, filters) = s.choice([1, 1, 2, 5]), s.sizes(2, most=300)
    x = s.input(s.data([s.randint(1, 3), group * channels, *sizes]))
    w = s.input(s.data([group * filters, channels, *attributes["kernel_shape"]]), fixed=True)
    y = s.node("Conv", x, w, s.input(s.data([group * filters])), group=group, **attributes)
    assert "conv_weights" in check_gradients(s.model(y), s.feeds, y)


def test_a_weight_gradient_that_sums_over_several_blocks():
    proto = text_model(
        "float[n, 3, h, w] x, float[20, 3, 3, 3] k", "y = Conv <pads = [1, 1, 1, 1]> (x, k)"
    )
    check_gradients(proto, {"x": quarters(3, 3, 40, 33), "k": quarters(20, 3, 3, 3)}, "y")


@seeded(0.75)
def test_max_pool(seed):
    s = Sketch(seed)
    sizes, attributes = window(s, dilations=[1, 1, 2])
    x = s.input(s.data([s.randint(1, 2), *s.sizes(1), *sizes]))
    y = s.node("MaxPool", x, ceil_mode=s.choice([0, 1]), **attributes)
    assert "max_unpool" in check_gradients(s.model(y), s.feeds, y)


@seeded(0.5)
def test_gather(seed):
    s = Sketch(seed)
    shape = s.sizes(s.randint(1, 3))
    axis = s.randrange(len(shape))
    indices = np.random.default_rng(seed).integers(-shape[axis], shape[axis], (2, 9))
    y = s.node("Gather", s.input(s.data(shape)), s.input(indices), axis=axis)
    assert "scatter_add" in check_gradients(s.model(y), s.feeds, y)


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, w)",
        "t = Transpose <perm = [0, 2, 1]> (x); y = MatMul(x, t)",
        "p = MatMul(x, w); y = Softmax(p)",
        "p = MatMul(x, w); y = LogSoftmax <axis = 1> (p)",
        "s = ReduceMean(w, axes); y = LayerNormalization(x, s)",
        "y = AveragePool <kernel_shape = [3], strides = [2], pads = [1, 1]> (x)",
    ],
)
def test_matmuls_norms_and_softmax(body):
    proto = text_model("float[n, 7, 33] x, float[33, 33] w", body, axes=[0])
    check_gradients(proto, {"x": quarters(3, 7, 33), "w": quarters(33, 33) / 8}, "y")


def test_an_index_out_of_range_is_refused_without_the_forward_pass():
    model = interp.load(text_model("float[4, 2] x, int64[n] i", "y = Gather(x, i)"))
    with pytest.raises(interp.InputError, match=r"the index 4 is outside \[-4, 3\]"):
        model.backward({"x": quarters(4, 2), "i": i64([0, 4])}, {"y": quarters(2, 2)})
