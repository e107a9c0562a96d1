import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import interp
from tests.helpers import assert_close, f32, i64, normal, ort_node, parse_model, run_model, run_node

SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
INF, NAN = np.inf, np.nan


@pytest.mark.parametrize("dtype", SIGNED + UNSIGNED + FLOATS)
def test_binary_operators_keep_their_dtype(dtype):
    a, b = np.array([12, 6, 9], dtype), np.array([4, 6, 1], dtype)
    table = {
        "Add": [16, 12, 10],
        "Sub": [8, 0, 8],
        "Mul": [48, 36, 9],
        "Div": [3, 1, 9],
        "Mod": [0, 0, 0],
        "Max": [12, 6, 9],
        "Min": [4, 6, 1],
    }
    for op, expected in table.items():
        assert_close(run_node(op, a, b), np.array(expected, dtype))


@given(
    op=st.sampled_from(["Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Less", "GreaterOrEqual"]),
    shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=3),
)
def test_broadcasting_agrees_with_onnx_runtime(op, shapes):
    a, b = (np.asarray(normal(*shape, seed=i)) for i, shape in enumerate(shapes.input_shapes))
    assert_close(run_node(op, a, b), ort_node(op, a, b))


@pytest.mark.parametrize("op", ["Add", "Div", "Mod", "Pow", "Max"])
def test_an_empty_operand_gives_an_empty_result(op):
    empty = np.zeros((0, 2), np.int64)
    assert_close(run_node(op, empty, i64([0, 1])), empty)


def test_integer_division_truncates():
    a, b = i64([7, -7, 7, -7, 2**62 + 1]), i64([2, 2, -2, -2, 1])
    assert_close(run_node("Div", a, b), i64([3, -3, -3, 3, 2**62 + 1]))
    assert_close(run_node("Mod", a, b), i64([1, 1, -1, -1, 0]))
    assert_close(run_node("Mod", a, b, fmod=1), i64([1, -1, 1, -1, 0]))


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("op", ["Div", "Mod", "Mod<fmod=1>"])
def test_integer_division_by_zero_is_an_error(op, optimize):
    proto = parse_model(f"g (int32[2] a, int32[2] b) => (int32[2] y) {{ y = {op}(a, b) }}")
    with pytest.raises(interp.InputError, match="by zero"):
        interp.load(proto, optimize=optimize).run({"a": [1, 2], "b": [1, 0]})


@pytest.mark.parametrize("dtype", SIGNED)
def test_the_least_integer_divided_by_minus_one_wraps(dtype):
    least, minus_one = np.array([np.iinfo(dtype).min], dtype), np.array([-1], dtype)
    assert_close(run_node("Div", least, minus_one), least)
    for fmod in (0, 1):
        assert_close(run_node("Mod", least, minus_one, fmod=fmod), np.zeros(1, dtype))


def test_float_remainders_of_special_values():
    a, b = f32([3, -3, INF, 3, -5.5]), f32([INF, INF, 2, 0, 2])
    assert_close(run_node("Mod", a, b, opset=28), f32([3, INF, NAN, NAN, 0.5]))
    assert_close(run_node("Mod", a, b, fmod=1), f32([3, -3, NAN, NAN, -1.5]))


@pytest.mark.parametrize(
    ("base", "exponent", "expected"),
    [
        (i64([3, -3, 0]), i64([39, 3, 0]), i64([3**39, -27, 1])),
        (i64([2, 1, -1, -1]), i64([-1, -5, -2, -(2**62) - 1]), i64([0, 1, 1, -1])),
        (np.int32([2, -2]), np.uint8([4, 3]), np.int32([16, -8])),
        (i64([9, 10]), f32([0.5, 0.5]), i64([3, 3])),
        (f32([-2, 2]), i64([3, -1]), f32([-8, 0.5])),
        (f32([-2, 0, NAN]), f32([0.5, -1, 0]), f32([NAN, INF, 1])),
        (np.float16([4]), np.float64([1.5]), np.float16([8])),
    ],
)
def test_powers(base, exponent, expected):
    assert_close(run_node("Pow", base, exponent), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["Max", "Min"])
def test_extremes_propagate_nan(op, dtype):
    a = np.array([NAN, 1], dtype)
    assert_close(run_node(op, a, a[::-1].copy()), np.array([NAN, NAN], dtype))


def test_the_mean_of_narrow_floats_does_not_overflow():
    x = np.float16([60000])
    assert_close(run_node("Mean", x, x, x), x)


def test_clip_defaults_to_the_limits_of_the_dtype():
    x, limit = f32([-INF, NAN, 1, INF]), np.finfo(np.float32).max
    assert_close(run_node("Clip", x), f32([-limit, NAN, 1, limit]))
    assert_close(run_node("Clip", x, None, f32(0)), f32([-limit, NAN, 0, 0]))
    assert_close(run_node("Clip", x, f32(2), f32([-2])), f32([-2, NAN, -2, -2]))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("m = Clip(n, one, two)", 2),
        ("m = Mod(n, two)", 1),
        ("a = Sub(one, n) b = Div(a, three) m = Abs(b)", 1),
        ("a = Less(n, two) m = Where(a, one, n)", 5),
    ],
)
def test_arithmetic_on_sizes(steps, expected):
    text = f"g (float[k] x) => (float[?] y) {{ n = Shape(x) {steps} y = Expand(zero, m) }}"
    proto = parse_model(text, zero=f32(0), one=i64(1), two=i64(2), three=i64(3))
    assert run_model(proto, {"x": normal(5)})[0].shape == (expected,)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Add", [f32([1, 2]), f32([1, 2, 3])], "cannot broadcast"),
        ("Add", [f32([1]), i64([1])], "one dtype"),
        ("Mul", [np.array([True]), np.array([True])], "numeric"),
        ("Clip", [f32([1]), f32([1, 2])], "a bound"),
        ("Pow", [i64([0]), i64([-1])], "negative power"),
    ],
)
def test_bad_operands_are_refused(op, inputs, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, *inputs)
