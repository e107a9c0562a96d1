"""The elementary functions against float64, over the whole range of float32."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from interp.backends.cpu.elementwise.formula import FLOAT32_ONLY
from tests.cpu.native import TARGETS, Native, check
from tests.helpers import f32, node_model

EPSILON = 2.0**-23
SMALLEST = 2.0**-149
_erf, _erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Function(NamedTuple):
    """The error is at most `relative` times `EPSILON` of the true value, plus `absolute`."""

    op: str
    truth: object
    relative: float
    absolute: float = SMALLEST
    attributes: dict = {}


FUNCTIONS = {
    "Exp": Function("Exp", np.exp, 1.5),
    "Log": Function("Log", np.log, 2),
    "Log1p": Function("Softplus", lambda x: np.logaddexp(x, 0), 4),
    "Sigmoid": Function("Sigmoid", _sigmoid, 2.5),
    "Tanh": Function("Tanh", np.tanh, 2.5),
    "Erf": Function("Erf", _erf, 3.5),
    "Sin": Function("Sin", np.sin, 2),
    "Cos": Function("Cos", np.cos, 2),
    "Tan": Function("Tan", np.tan, 3.5),
    "Atan": Function("Atan", np.arctan, 2),
    "Gelu": Function("Gelu", lambda x: x * _erfc(-x / math.sqrt(2)) / 2, 3, 5e-7),
    "GeluTanh": Function(
        "Gelu",
        lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
        3,
        1e-7,
        {"approximate": "tanh"},
    ),
}


def _arguments():
    """Every binade, subnormal ones too, and where the functions bend, cross or overflow."""
    magnitudes = np.arange(0, 0x7F80_0000, 70_001, np.uint32).view(np.float32)
    close = [np.linspace(*ends, 20_000) for ends in ((-6, 6), (-105, 90), (0.99, 1.01))]
    crossings = np.append(np.arange(1, 700_000, 7) * (np.pi / 2), [16_367_173 * 2.0**72, 252.89821])
    return f32(np.concatenate([magnitudes, -magnitudes, *close, crossings]))


def test_every_function_has_a_bound():
    assert set(FLOAT32_ONLY) <= set(FUNCTIONS)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_bounds(name):
    function, x = FUNCTIONS[name], _arguments()
    with np.errstate(all="ignore"):
        truth = function.truth(x.astype(np.float64))
        truth = np.where(np.isinf(f32(truth)), f32(truth), truth)
    proto, feeds = node_model(function.op, [x], **function.attributes)
    for level, target in TARGETS.items():
        native = Native(proto, target)
        (y,) = native(feeds)
        assert native.kernels == ["formula"]
        bounds = function.relative * EPSILON, function.absolute
        np.testing.assert_allclose(y.astype(np.float64), truth, *bounds, err_msg=level)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nan_infinities_and_the_ends_of_the_range(name):
    function, info = FUNCTIONS[name], np.finfo(np.float32)
    sizes = f32([0, np.inf, np.nan, info.max, info.tiny, 1e-42])
    proto, feeds = node_model(function.op, [np.append(sizes, -sizes)], **function.attributes)
    check(proto, feeds, rtol=1e-6, atol=SMALLEST)


@pytest.mark.parametrize("op", ["Tanh", "Erf", "Sin", "Tan", "Atan"])
def test_odd_functions_keep_the_sign_of_zero(op):
    (y,), _ = check(*node_model(op, [f32([0.0, -0.0])]))
    assert np.signbit(y).tolist() == [False, True]


def test_the_error_bound_of_powers():
    random, x = np.random.default_rng(0), abs(_arguments())
    with np.errstate(all="ignore"):
        y = f32(random.uniform(-160, 140, x.size) / np.log2(x))
        truth = np.power(x.astype(np.float64), y)
        truth = np.where(np.isinf(f32(truth)), f32(truth), truth)
    proto, feeds = node_model("Pow", [x, y])
    for level, target in TARGETS.items():
        (actual,) = Native(proto, target)(feeds)
        np.testing.assert_allclose(actual, truth, 1.5 * EPSILON, SMALLEST, err_msg=level)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_powers_of_special_values(dtype):
    sizes = f32([0, 1e-42, 0.3, 0.5, 1, 2, 2.5, 3, 2**23 + 1, 2**30, np.inf, np.nan])
    bases = np.append(sizes, -sizes)
    exponents = bases if dtype != np.int64 else bases[np.isfinite(bases)]
    proto, feeds = node_model("Pow", [bases[:, None], exponents.astype(dtype)])
    (y,), _ = check(proto, feeds, rtol=2 * EPSILON, atol=SMALLEST)
    odd = abs(np.fmod(feeds["x1"].clip(-1e10, 1e10), 2)) == 1
    assert (np.signbit(y) == (np.signbit(feeds["x0"]) & odd))[~np.isnan(y)].all()
