"""An output depends only on the inputs that its operator's definition reads."""

import numpy as np
import pytest

import interp
from tests.cpu.native import TARGETS, Native, check
from tests.cpu.sketch import quarters
from tests.helpers import f32, i64, node_model


def _weights(*shape):
    return abs(np.random.default_rng(shape).standard_normal(shape, np.float32)) + 1


def _resize(mode, scale, coordinates="asymmetric", **attributes):
    attributes |= {"mode": mode, "coordinate_transformation_mode": coordinates}
    return "Resize", [None, f32([1, 1, scale, scale])], attributes


_GRID = f32(np.stack(np.meshgrid(*[np.linspace(-2.03, 2.03, 9)] * 2), -1))[None].repeat(2, 0)
_REGIONS = [f32([[-9, -9, 3.3, 3.1], [7.2, 7.3, 30, 30]]), i64([0, 1])]
CASES = {
    "few channels": ("Conv", [_weights(3, 6, 3, 3)], {"pads": [1] * 4, "strides": [2, 2]}),
    "dilated": ("Conv", [_weights(19, 6, 2, 2)], {"dilations": [3, 2]}),
    "depthwise": ("Conv", [_weights(6, 1, 3, 3)], {"group": 6, "pads": [1] * 4}),
    "small groups": ("Conv", [_weights(12, 2, 3, 3)], {"group": 3}),
    "odd groups": ("Conv", [_weights(10, 3, 1, 3)], {"group": 2}),
    "unequal phases": ("ConvTranspose", [_weights(6, 5, 3, 3)], {"strides": [2, 2]}),
    "empty phases": ("ConvTranspose", [_weights(6, 1, 2, 2)], {"strides": [3, 3], "group": 2}),
    "average": ("AveragePool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    "norm": ("LpPool", [], {"kernel_shape": [2, 3]}),
    "neighbouring channels": ("LRN", [], {"size": 3}),
    "matmul": ("MatMul", [_weights(11, 5)], {}),
    "running sum": ("CumSum", [i64(2)], {"exclusive": 1}),
    "linear": _resize("linear", 2),
    "cubic": _resize("cubic", 2),
    "every other": _resize("linear", 0.5),
    "antialias": _resize("linear", 0.4, "half_pixel", antialias=1),
    "excluded": _resize("cubic", 3, "half_pixel", exclude_outside=1),
    "grid": ("GridSample", [_GRID], {}),
    "regions": ("RoiAlign", _REGIONS, {"output_height": 4, "output_width": 4, "sampling_ratio": 2}),
}
SHAPE = (2, 6, 10, 11)


def _with_odd_elements(clean, odd):
    """Return `clean` with `odd` in a few places, two of them corners."""
    x = clean.copy()
    x[0, 0, 0, 0] = x[0, 3, 1, 2] = x[1, -1, -1, -1] = odd
    return x


def _assert_local(run, clean):
    """Check that NaN and infinity change no result that a large number leaves alone."""
    expected = run(clean)
    is_unread = run(_with_odd_elements(clean, 1e15)) == expected
    assert is_unread.mean() > 0.5
    for odd in (np.nan, np.inf):
        actual = run(_with_odd_elements(clean, odd))
        np.testing.assert_array_equal(actual[is_unread], expected[is_unread])
        assert (actual != expected)[~is_unread].all()


@pytest.mark.parametrize("case", CASES)
def test_results(case):
    op, others, attributes = CASES[case]
    x = _weights(*SHAPE)
    proto, _ = node_model(op, [x, *others], constants=(1, 2), **attributes)
    plain = interp.load(proto, optimize=False)
    _assert_local(lambda x: plain.run({"x0": x})["y0"], x)
    for native in (Native(proto, target) for target in TARGETS.values()):
        _assert_local(lambda x, native=native: native({"x0": x})[0], x)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("case", ["unequal phases", "average", "linear", "cubic", "grid"])
def test_gradients(case, symbolic):
    op, others, attributes = CASES[case]
    inputs = [_weights(*SHAPE), *others]
    proto, feeds = node_model(op, inputs, constants=(1, 2), symbolic=symbolic, **attributes)
    model = interp.load(proto)
    seed = _weights(*model.infer_shapes(feeds)["y0"].shape)
    _assert_local(lambda dy: model.run_and_backward(feeds, {"y0": dy}, ["x0"])[1]["x0"], seed)


def test_resizing_keeps_an_element_that_a_result_lies_on():
    x = f32([[[[1 / 3, np.inf, 5, np.nan, -7]]]])
    for mode in ("linear", "cubic"):
        op, others, attributes = _resize(mode, 2)
        [y], _ = check(*node_model(op, [x, *others], constants=(2,), **attributes))
        np.testing.assert_array_equal(y[..., :1, ::2], x)


@pytest.mark.parametrize("odd", [np.nan, np.inf])
@pytest.mark.parametrize("case", ["depthwise", "unequal phases"])
def test_a_weight_meets_padding_only_where_the_definition_has_it(case, odd):
    op, [w], attributes = CASES[case]
    w = w.copy()
    w[2, 0, 0, 0] = odd
    inputs = [quarters(*SHAPE) + 3, w]
    check(*node_model(op, inputs, constants=(1,), **attributes), all_native=False)
