"""Convolutions by Winograd's method."""

import numpy as np
import pytest

import interp
from interp.backends.cpu.conv.winograd import costs
from interp.backends.cpu.conv.winograd.transforms import Algorithm
from interp.ops.spatial.conv import Conv
from tests.cpu.native import Native, check
from tests.cpu.sketch import Sketch, seeded, text_model
from tests.helpers import node_model

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
"""Tolerances for results of about 1. Errors are relative to a whole tile's values."""


def _normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _filters(*shape):
    return _normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)


def _run(x, w, **attributes):
    proto, feeds = node_model("Conv", [x, w], constants=(1,), **attributes)
    native = Native(proto)
    [expected] = interp.load(proto, optimize=False).run(feeds).values()
    return native(feeds)[0], expected, native.kernels


@pytest.fixture
def _always(monkeypatch):
    """Use Winograd's method even where the direct sum is faster."""
    monkeypatch.setattr(costs, "_SETUP", -np.inf)


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("taps", [*range(1, 9), 11, 16, 31])
def test_the_transforms_correlate(taps, stride):
    for outputs in range(1, 9):
        each, filter_ = Algorithm(outputs, taps, stride), _normal(taps).astype(float)
        inputs = _normal(each.inputs, 1).ravel().astype(float)
        bt, g, at = each.matrices
        actual = at @ ((g @ filter_) * (bt @ inputs))
        np.testing.assert_allclose(actual, np.correlate(inputs, filter_)[::stride], atol=1e-6)


@seeded(0.3)
@pytest.mark.usefixtures("_always")
def test_any_geometry(seed):
    s = Sketch(seed)
    kernel = s.choice([[3, 3], [3, 3], [3], [7], [11], [2], [5, 1], [2, 3]])
    option = s.choice(["strides", "dilations", "dilations"]) if 3 in kernel else "dilations"
    spacing = [s.choice([1, 1, 2]) if option == "strides" else s.randint(1, 3) for _ in kernel]
    sizes = [(k - 1) * d + s.choice([1, 4, 19]) for k, d in zip(kernel, spacing, strict=True)]
    batch, channels, filters = s.randint(1, 3), s.choice([16, 21, 40]), s.choice([9, 24, 70])
    attributes = {option: spacing, "pads": [s.randint(0, 3) for _ in kernel * 2]}
    w, bias = _filters(filters, channels, *kernel), s.choice([None, s.weights([filters])])
    y = s.node("Conv", s.operand([batch, channels, *sizes]), w, bias, **attributes)
    shape = interp.load(s.model(y)).infer_shapes(s.feeds)[y].shape
    assert "winograd" in s.check(s.epilogue(y, list(shape)), **CLOSE)


@pytest.mark.usefixtures("_always")
def test_short_rows_of_a_dilated_tile_lie_apart():
    actual, expected, kernels = _run(_normal(1, 16, 50), _filters(16, 16, 3), dilations=[3])
    assert "winograd" in kernels
    np.testing.assert_allclose(actual, expected, **CLOSE)


def test_one_plan_serves_any_size_and_a_residual_is_its_input():
    body = """a = Conv<pads=[1, 1, 1, 1]>(x, w); b = Relu(a);
        c = Conv<pads=[2, 2, 2, 2], dilations=[2, 2]>(b, w); y = Add(c, b)"""
    proto = text_model("float[n, 32, h, v] x", body, w=_filters(32, 32, 3, 3))
    sizes = [(2, 24, 30), (1, 2, 2), (3, 2, 41), (1, 50, 3)]
    _, kernels = check(proto, *({"x": _normal(n, 32, h, w)} for n, h, w in sizes), **CLOSE)
    assert kernels.count("winograd") == 2


@pytest.mark.parametrize(
    ("alpha", "outputs", "formulas"), [(0.1, "y", 0), (0.1, "y r", 1), (-0.5, "y", 1), (2, "y", 1)]
)
@pytest.mark.usefixtures("_always")
def test_a_leaky_relu_is_applied_on_reading(alpha, outputs, formulas):
    body = f"""a = Conv<pads=[1, 1]>(x, w); r = LeakyRelu<alpha={float(alpha)}>(a);
        b = Conv<pads=[1, 1]>(r, w); y = Add(a, b)"""
    proto = text_model("float[1, 32, n] x", body, outputs, w=_filters(32, 32, 3))
    _, kernels = check(proto, {"x": _normal(1, 32, 99)}, **CLOSE)
    assert (kernels.count("winograd"), kernels.count("formula")) == (2, formulas)


@pytest.mark.parametrize(
    ("x", "w"), [((1, 64, 48, 48), (64, 64, 3, 3)), ((1, 64, 2000), (64, 64, 7))]
)
def test_error(x, w):
    actual, expected, kernels = _run(np.maximum(_normal(*x), 0), _filters(*w))
    assert "winograd" in kernels
    assert np.linalg.norm(actual - expected) < 5e-6 * np.linalg.norm(expected)


def _relative_error(x, w, **attributes):
    """Return the greatest error, in units of the sum of that output's own products' sizes."""
    actual, _, kernels = _run(x, w, **attributes)
    conv, x, w = Conv(**{k: tuple(v) for k, v in attributes.items()}), np.float64(x), np.float64(w)
    sizes = conv.eval(abs(x), abs(w))
    assert not actual[sizes == 0].any()
    return (abs(actual - conv.eval(x, w))[sizes > 0] / sizes[sizes > 0]).max(), kernels


GEOMETRIES = {
    "3x3": ((40, 40), (3, 3), {"pads": [1] * 4}),
    "strided": ((41, 43), (5, 5), {"strides": [2, 2]}),
    "dilated line": ((900,), (5,), {"dilations": [3], "pads": [6, 6]}),
}


@pytest.mark.parametrize("odd", [np.nan, np.inf, -3e38, 1e9])
@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.usefixtures("_always")
def test_an_odd_pixel_reaches_only_the_windows_that_hold_it(geometry, odd):
    sizes, kernel, attributes = GEOMETRIES[geometry]
    x = _normal(2, 21, *sizes)
    x[0, 3].flat[::101] = odd
    actual, expected, kernels = _run(x, _filters(37, 21, *kernel), **attributes)
    assert "winograd" in kernels
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=5e-5)


@pytest.mark.parametrize("height", [1, 0.3, 1e-30, 1e30])
def test_a_window_of_zeros_gives_exactly_the_bias(height):
    x = np.float32(height * (_normal(1, 1, 56, 56) > 1.64)).repeat(32, axis=1)
    body = "a = Conv<pads=[1, 1, 1, 1]>(x, w); y = Greater(a, zero); r = Sqrt(a); b = Conv(x, w, c)"
    w, bias = np.full((32, 32, 3, 3), 1 / 9, np.float32), _normal(32)
    proto = text_model("float[1, 32, 56, 56] x", body, "y r b", w=w, c=bias, zero=0.0)
    (mask, roots, biased), kernels = check(proto, {"x": x})
    assert kernels.count("winograd") == 2
    assert 0.3 < mask.mean() < 0.5
    assert (roots >= 0).all()
    assert (biased == bias[:, None, None])[~mask[..., 1:-1, 1:-1]].all()


@pytest.mark.parametrize("weights", ["random", "positive", "scaled", "a faint tap", "a zero"])
def test_errors_are_relative_to_an_outputs_own_window(weights):
    x, w, scales = abs(_normal(8, 32, 24, 24)), _filters(32, 32, 3, 3), 1e3 ** _normal(32, 1, 1)
    heights = np.float32([10, 30, 100, 1e3, 1e4, 1e5, 1e7, 1e-4]).reshape(8, 1, 1, 1)
    spots = _normal(24, 24) > 2
    spikes = x + heights * spots * (np.arange(32) == 1)[:, None, None]
    x = np.concatenate([spikes, x * heights**spots, x * heights ** (np.arange(24) % 9 < 3)])
    if weights == "scaled":
        x, w = x * scales, w / scales
    w[3, ..., 0] *= 1e-6 if weights == "a faint tap" else 1
    w[3, 1, 1] *= weights != "a zero"
    error, kernels = _relative_error(np.float32(x), abs(w) if weights == "positive" else w)
    assert "winograd" in kernels
    assert error < 3e-5


@pytest.mark.parametrize("ignored", [np.s_[:, :, 0], np.s_[::2, :16], np.s_[:, 5, 1, 1]])
def test_filters_that_ignore_inputs_are_summed_directly(ignored):
    w = _filters(32, 32, 3, 3)
    w[ignored] = 0
    assert "winograd" not in _run(_normal(1, 32, 40, 40), w)[2]


def test_a_mask_picks_weights_exactly():
    """Each window holds a single 1, so no window is blank."""
    x = np.zeros((1, 32, 40, 40), np.float32)
    x[0, 7, ::3, ::3] = 1
    actual, expected, kernels = _run(x, _filters(32, 32, 3, 3))
    assert "winograd" in kernels
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("unit", [1 / 2, 1 / 256, 2**-20])
def test_weights_of_few_bits_give_exact_sums(unit):
    w, x = np.rint(9 * _normal(32, 32, 3, 3)), np.rint(9 * _normal(1, 32, 40, 40)) / 4096
    actual, expected, _ = _run(x, np.float32(unit) * np.where(w == 0, 1, w))
    np.testing.assert_array_equal(actual, expected)


def test_cancelling_products_leave_no_noise():
    """Two channels hold the same image, and one filter takes their difference."""
    x, w = _normal(1, 32, 40, 40), _filters(32, 32, 3, 3)
    x[:, 1:] = 0
    x[:, 1], w[4, 1] = x[:, 0] * 2, w[4, 0] / -2
    actual, _, kernels = _run(x, w)
    assert "winograd" in kernels
    assert not actual[:, 4].any()


@pytest.mark.parametrize("weight", [3, np.inf])
def test_whole_or_infinite_weights_are_summed_directly(weight):
    w = np.rint(4 * _normal(32, 32, 3, 3))
    w[5, 6, 1, 2] = weight
    w[0] += 0 if np.isfinite(weight) else 0.5
    actual, expected, _ = _run(np.rint(9 * _normal(1, 32, 40, 40)), w)
    np.testing.assert_array_equal(actual, expected)


def test_large_weights_that_meet_few_pixels_are_not_enlarged():
    assert "winograd" not in _run(_normal(1, 256, 2, 2), _filters(256, 256, 3, 3), pads=[1] * 4)[2]
