import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import interp
from interp.converters.onnx.types import DTYPE_NAMES
from interp.ir.dtypes import dtype_named
from interp.ops.elementwise.cast import convert
from tests.helpers import assert_close, f32, i64, normal, parse_model, run_model, run_node

INF, NAN = np.inf, np.nan
CODES = {dtype_named(name): code for code, name in DTYPE_NAMES.items() if "complex" not in name}


def texts(*items):
    return np.array(items, object)


def cast(x, dtype, **attributes):
    return run_node("Cast", x, to=CODES[np.dtype(dtype)], opset=28, **attributes)


@pytest.mark.parametrize("source", CODES, ids=str)
def test_every_dtype_converts_to_every_other(source):
    x = convert(f32([1]), source)
    for target in CODES:
        y = convert(x, target)
        assert y.dtype == target
        assert_close(convert(y, np.dtype(np.float32)), f32([1]))
        assert convert(x[:0], target).shape == (0,)
        assert convert(x.reshape(()), target).shape == ()


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.int16([200, -129]), np.int8([-56, 127])),
        (i64([-1]), np.uint64([2**64 - 1])),
        (i64([9, -9, 2**40 + 1]), np.array([-7, 7, 1], ml_dtypes.int4)),
        (f32([2.9, -2.9]), np.int32([2, -2])),
        (f32([0, -0.0, 0.1, NAN]), np.array([False, False, True, True])),
        (i64([2**32]), np.array([True])),
        (i64([70000, -70000]), np.float16([INF, -INF])),
        (f32([1 + 2**-8, 1 + 3 * 2**-8]), np.array([1, 1 + 2**-6], ml_dtypes.bfloat16)),
        (i64([1000, -1000]), np.array([448, -448], ml_dtypes.float8_e4m3fn)),
        (f32([INF, -100, 1.0625]), np.array([7.5, -7.5, 1], ml_dtypes.float6_e2m3fn)),
        (f32([INF, -100, 1.375]), np.array([28, -28, 1.5], ml_dtypes.float6_e3m2fn)),
        (texts("3.14", "1E8", "+iNf", "-INF", "nan"), f32([3.14, 1e8, INF, -INF, NAN])),
        (texts("100.5", "-9007199254740993", "1e3"), i64([100, -(2**53) - 1, 1000])),
        (texts("0", "0.5"), np.array([False, True])),
        (f32([0.1, 2, 1e-7, -INF, NAN]), texts("0.1", "2", "0.0000001", "-INF", "NaN")),
        (i64([-(2**53) - 1]), texts("-9007199254740993")),
        (np.array([True, False]), texts("1", "0")),
    ],
)
def test_conversions(x, expected):
    assert_close(cast(x, expected.dtype), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("round_mode", "saturate", "exponents"),
    [
        ("up", 1, [-127, -127, 0, 1, 1, 127, NAN]),
        ("down", 1, [-127, -127, 0, 0, 0, 127, NAN]),
        ("nearest", 0, [NAN, NAN, 0, 0, 1, NAN, NAN]),
    ],
)
def test_rounding_to_powers_of_two(round_mode, saturate, exponents):
    x, options = f32([0, 1e-40, 1, 1.4, 1.5, INF, NAN]), {"saturate": saturate}
    like = np.ones(1, ml_dtypes.float8_e8m0fnu)
    result = run_node("CastLike", x, like, round_mode=round_mode, opset=25, **options)
    assert_close(np.log2(result.astype(np.float64)), np.array(exponents))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("m = Cast<to=3>(n)", 300 - 256),
        ("m = Cast<to=6>(n)", 300),
        ("m = Cast<to=9>(n)", 1),
        ("a = Add(n, large) m = Cast<to=6>(a)", 300),
        ("a = Concat<axis=0>(n, large) b = Cast<to=6>(a) m = Gather(b, second)", 0),
    ],
)
def test_sizes_wrap_as_other_integers_do(steps, expected):
    body = f"n = Shape(x) {steps} size = Cast<to=7>(m) y = Expand(zero, size)"
    constants = {"zero": f32(0), "large": i64([2**32]), "second": i64([1])}
    proto = parse_model(f"g (float[k] x) => (float[?] y) {{ {body} }}", **constants)
    assert run_model(proto, {"x": normal(300)})[0].shape == (expected,)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.array([1], ml_dtypes.bfloat16), np.uint16([0x3F80])),
        (np.array([-1, 2], ml_dtypes.int4), np.array([-6, 1], ml_dtypes.float4_e2m1fn)),
        (np.complex64([1]), i64([0x3F800000])),
    ],
)
def test_bit_casts(x, expected):
    assert_close(run_node("BitCast", x, to=CODES[expected.dtype], opset=26), expected)


@pytest.mark.parametrize(
    ("op", "x", "to", "message"),
    [
        ("Cast", texts("Hello"), TensorProto.FLOAT, "'Hello' as a number"),
        ("Cast", texts("INF"), TensorProto.INT32, "'INF' as an integer"),
        ("Cast", np.complex64([1j]), TensorProto.FLOAT, "cannot convert complex64"),
        ("Cast", f32([1]), 99, "element type 99"),
        ("BitCast", np.uint8([1]), TensorProto.UINT4, "same number of bits"),
        ("BitCast", i64([1]), TensorProto.STRING, "strings"),
    ],
)
def test_impossible_casts_are_refused(op, x, to, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, x, to=to, opset=26)
