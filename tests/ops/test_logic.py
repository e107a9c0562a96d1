import ml_dtypes
import numpy as np
import pytest

import interp
from tests.helpers import assert_close, f32, i64, run_node

INF, NAN = np.inf, np.nan


def truths(bits):
    return np.array([bit == "1" for bit in bits])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_comparisons_with_nan_are_false(dtype):
    a, b = np.array([1, 2, -0.0, NAN], dtype), np.array([2, 1, 0, NAN], dtype)
    table = {
        "Equal": "0010",
        "Less": "1000",
        "LessOrEqual": "1010",
        "Greater": "0100",
        "GreaterOrEqual": "0110",
    }
    for op, expected in table.items():
        assert_close(run_node(op, a, b), truths(expected))


def test_large_integers_compare_exactly():
    a, b = np.uint64([2**64 - 2, 1]), np.uint64([2**64 - 1, 2**63])
    assert_close(run_node("Less", a, b), truths("11"))
    assert_close(run_node("Equal", a, b), truths("00"))


@pytest.mark.parametrize(("op", "expected"), [("And", "0001"), ("Or", "0111"), ("Xor", "0110")])
def test_connectives_broadcast(op, expected):
    result = run_node(op, truths("01")[:, None], truths("01"))
    assert_close(result, truths(expected).reshape(2, 2))


@pytest.mark.parametrize("dtype", [object, bool, np.uint8, np.complex64, ml_dtypes.bfloat16])
def test_where_takes_any_dtype(dtype):
    yes, no = (np.array([str(n) if dtype is object else n], dtype) for n in (1, 0))
    assert_close(run_node("Where", truths("10"), yes, no), np.concatenate([yes, no]))


def test_a_constant_condition_still_broadcasts():
    result = run_node("Where", np.array([[True]]), f32([1]), f32([2, 3]), constants=[0])
    assert_close(result, f32([[1, 1]]))


@pytest.mark.parametrize("dtype", [np.float64, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_special_values_are_detected(dtype):
    x = np.array([-INF, 1, NAN, INF], dtype)
    assert_close(run_node("IsNaN", x), truths("0010"))
    for negative, positive in np.ndindex(2, 2):
        found = run_node("IsInf", x, detect_negative=negative, detect_positive=positive)
        assert_close(found, truths(f"{negative}00{positive}"))


def test_a_dtype_without_infinity_has_none():
    x = np.array([448, NAN], ml_dtypes.float8_e4m3fn)
    assert_close(run_node("IsInf", x), truths("00"))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_shifts_by_the_width_or_by_a_negative_count(dtype):
    width = np.iinfo(dtype).bits
    x, counts = np.array([[5], [-5]], dtype), np.array([1, width, -1], dtype)
    table = {"LEFT": [[10, 0, 0], [-10, 0, 0]], "RIGHT": [[2, 0, 0], [-3, -1, -1]]}
    for direction, expected in table.items():
        shifted = run_node("BitShift", x, counts, direction=direction, opset=28)
        assert_close(shifted, np.array(expected, dtype))


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("And", [i64([1]), i64([1])], "bool"),
        ("Not", [f32([1])], "bool"),
        ("Less", [np.array(["a"], object)] * 2, "numeric"),
        ("Where", [f32([1])] * 3, "the condition"),
        ("BitwiseAnd", [f32([1])] * 2, "integer"),
        ("BitShift", [i64([1])] * 2, "direction"),
        ("IsNaN", [i64([1])], "float"),
    ],
)
def test_bad_operands_are_refused(op, inputs, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, *inputs)
