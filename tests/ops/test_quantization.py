import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

import interp
from tests.helpers import assert_close, f32, i64, normal, ort_node, reference_node, run_node
from tests.ops.codes import BYTES, FACTOR_TYPES, SEEDS, codes, scales

needs_opset_29 = pytest.mark.skipif(not onnx.defs.has("Pack"), reason="the oracle lacks opset 29")
FLOAT_CODES = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")


def u8(values):
    return np.array(values, np.uint8)


def same_as_ort(op, *inputs, **options):
    actual = run_node(op, *inputs, rtol=0, atol=0, **options)
    assert_close(actual, ort_node(op, *inputs, **options), rtol=0, atol=0)
    return actual


@given(
    st.lists(st.integers(1, 5), min_size=2, max_size=4),
    st.sampled_from([*BYTES, np.int16, np.uint16]),
    st.sampled_from(["tensor", "axis", "blocks"]),
    st.integers(-2, 1),
    st.integers(1, 4),
    SEEDS,
)
def test_linear_quantization_is_bit_exact(shape, dtype, granularity, axis, block_size, rng):
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] // block_size)
    sizes = {"tensor": [], "axis": [shape[axis]], "blocks": blocked}[granularity]
    blocks = granularity == "blocks" and np.prod(blocked) > 1
    options = {"axis": axis, "block_size": block_size if blocks else 0}
    sizes = sizes if np.prod(sizes) > 1 else []
    scale, zero = scales(rng, *sizes), codes(rng, dtype, *sizes)
    y = same_as_ort("QuantizeLinear", normal(*shape) * 4, scale, zero, **options)
    same_as_ort("DequantizeLinear", y, scale, zero, **options)


@pytest.mark.parametrize("opset", [10, 13, 19, 21, 23])
def test_ties_go_to_even_before_the_zero_point_is_added(opset):
    x = f32([-np.inf, -3, -1, 1, 3, 5, 1e30])
    y = same_as_ort("QuantizeLinear", x, f32(2), u8(3), opset=opset)
    assert_close(y, u8([0, 1, 3, 3, 5, 5, 255]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("int4", [-8, -1, 0, 2, 7]),
        ("uint4", [0, 0, 0, 2, 15]),
        ("int2", [-2, -1, 0, 1, 1]),
        ("uint2", [0, 0, 0, 2, 3]),
        ("float4_e2m1fn", [-6, -1, 0.5, 1.5, 6]),
        ("float6_e2m3fn", [-7.5, -1, 0.5, 1.5, 7.5]),
        ("float6_e3m2fn", [-28, -1, 0.5, 1.5, 28]),
        ("float8_e4m3fn", [-448, -1, 0.5, 1.5, 448]),
        ("float8_e4m3fnuz", [-240, -1, 0.5, 1.5, 240]),
        ("float8_e5m2", [-57344, -1, 0.5, 1.5, 57344]),
        ("float8_e5m2fnuz", [-57344, -1, 0.5, 1.5, 57344]),
    ],
)
def test_narrow_codes_saturate(name, expected):
    dtype = np.dtype(getattr(ml_dtypes, name))
    try:
        code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    except ValueError:
        pytest.skip(f"this onnx lacks {name}")
    y = run_node("QuantizeLinear", f32([-1e6, -2, 1, 3, 1e6]), f32(2), output_dtype=code, opset=28)
    assert_close(y, f32(expected).astype(dtype))
    assert_close(run_node("DequantizeLinear", y, f32(2), opset=28), f32(expected) * 2)


def test_float8_overflows_without_saturate():
    zero = np.zeros((), ml_dtypes.float8_e5m2)
    y = run_node("QuantizeLinear", f32([1e6, -1e6]), f32(1), zero, saturate=0)
    assert y.astype(np.float32).tolist() == [np.inf, -np.inf]


def test_the_division_has_the_precision_of_the_scale_unless_one_is_given():
    inputs = f32([2049]), np.array(1, np.float16), np.array(0, np.int16)
    assert run_node("QuantizeLinear", *inputs) == 2048
    assert run_node("QuantizeLinear", *inputs, precision=TensorProto.FLOAT) == 2049


def test_integer_and_exponent_scales():
    x, power = np.array([3, 5, 600], np.int32), np.array(2, ml_dtypes.float8_e8m0fnu)
    assert_close(run_node("QuantizeLinear", x, np.array(2, np.int32)), u8([2, 2, 255]))
    assert_close(run_node("QuantizeLinear", x, power, opset=24), u8([2, 2, 255]))
    y = run_node("DequantizeLinear", x, power, output_dtype=TensorProto.FLOAT16, opset=24)
    assert_close(y, np.array([6, 10, 1200], np.float16))


@pytest.mark.parametrize("x", [normal(7, 300), abs(normal(9)), -abs(normal(9)), f32([0]), f32(3)])
def test_dynamic_quantization_is_bit_exact(x):
    same_as_ort("DynamicQuantizeLinear", x, outputs=3)


def test_empty_tensors():
    y, scale, zero = run_node("DynamicQuantizeLinear", normal(0, 3), outputs=3)
    assert (y.shape, scale, zero) == ((0, 3), 1, 0)
    assert run_node("DequantizeLinear", y, f32([1, 2, 3])).shape == (0, 3)
    assert_close(run_node("MatMulInteger", y.T, y), np.zeros((3, 3), np.int32))


@given(
    st.sampled_from(
        [((3, 9), (9, 4)), ((2, 3, 9), (9, 4)), ((2, 3, 9), (2, 9, 4)), ((9,), (9, 4))]
    ),
    FACTOR_TYPES,
    st.booleans(),
    SEEDS,
)
def test_integer_gemms_are_bit_exact(shapes, dtypes, per_column, rng):
    a, b = codes(rng, dtypes[0], *shapes[0]), codes(rng, dtypes[1], *shapes[1], weights=True)
    columns = ((4,) if b.ndim == 2 else (2, 1, 4)) if per_column else ()
    a_zero, b_zero = codes(rng, a.dtype), codes(rng, b.dtype, *columns, weights=True)
    same_as_ort("MatMulInteger", a, b, a_zero, b_zero)
    factors = a, scales(rng), a_zero, b, scales(rng, *columns), b_zero
    same_as_ort("QLinearMatMul", *factors, scales(rng) * f32([20]), a_zero, opset=10)


@pytest.mark.parametrize("depth", [258, 259, 1001, 40001])
@pytest.mark.parametrize("signs", [[0], [0, 255]])
def test_long_sums_are_exact_and_wrap_around(depth, signs):
    a, b = np.full((2, depth), 255, np.uint8), np.resize(u8(signs), (1, depth)).T
    a[1] = b[:, 0]
    expected = a.astype(np.int64) @ (b.astype(np.int64) - 255)
    assert_close(run_node("MatMulInteger", a, b, None, u8(255)), expected.astype(np.int32))


def test_a_vector_of_zero_points_for_a_is_per_row():
    a, b = u8([[1, 2], [3, 4]]), u8([[1, 0], [0, 1]])
    assert run_node("MatMulInteger", a, b, u8([1, 3])).tolist() == [[0, 1], [0, 1]]
    y = run_node("QLinearMatMul", a, f32([1, 5]), u8([1, 3]), b, f32(2), u8(0), f32(1), u8(0))
    assert y.tolist() == [[0, 2], [0, 10]]


@pytest.mark.parametrize("name", FLOAT_CODES)
def test_qlinear_matmul_of_float8(name):
    a, b, zero = (f32(x).astype(getattr(ml_dtypes, name)) for x in ([[0.5, 2]], [[2], [1]], 0))
    y = run_node("QLinearMatMul", a, f32(1), zero, b, f32(2), zero, f32(4), zero)
    assert_close(y, f32([[1.5]]).astype(a.dtype))


@given(
    st.integers(1, 2),
    st.sampled_from([1, 2]),
    st.integers(1, 2),
    st.integers(1, 2),
    st.integers(0, 2),
    FACTOR_TYPES,
    st.sampled_from([(), (4,)]),
    SEEDS,
)
def test_convolutions_are_bit_exact(rank, group, stride, dilation, pad, dtypes, filters, rng):
    x = codes(rng, dtypes[0], 2, 6, *[7] * rank)
    w = codes(rng, dtypes[1], 4, 6 // group, *[3] * rank, weights=True)
    x_zero, w_zero = codes(rng, x.dtype), codes(rng, w.dtype, weights=True)
    options = {"strides": [stride] * rank, "dilations": [dilation] * rank, "group": group}
    options["pads"] = [pad] * rank + [1] * rank
    same_as_ort("ConvInteger", x, w, x_zero, w_zero, **options)
    factors = x, scales(rng), x_zero, w, scales(rng, *filters), w_zero
    bias = rng.integers(-9000, 9000, 4, np.int32)
    same_as_ort("QLinearConv", *factors, scales(rng) * f32([90]), x_zero, bias, **options)


def test_a_deep_integer_convolution_is_exact():
    x = np.full((1, 101, 3, 3), 255, np.uint8)
    assert run_node("ConvInteger", x, x).item() == 909 * 255 * 255


ENCODINGS = st.integers(1, 8).map(lambda bits: {"bits": bits}) | st.sampled_from(
    [{"radix": r, "group_size": g} for r, g in [(3, 5), (3, 39), (2, 62), (4, 3), (8, 2), (255, 7)]]
)


@needs_opset_29
@given(ENCODINGS, st.integers(0, 70), st.integers(-2, 1), st.booleans(), SEEDS)
def test_packing_and_unpacking(encoding, count, axis, wide, rng):
    radix = encoding.get("radix") or 2 ** encoding["bits"]
    x = np.moveaxis(rng.integers(0, radix, (3, count), np.uint8), 1, axis)
    options = encoding | {"axis": axis, "opset": 29}
    word = TensorProto.UINT32 if wide else TensorProto.UINT8
    packed = run_node("Pack", x, output_type=word, **options)
    assert_close(packed, reference_node("Pack", x, output_type=word, **options))
    assert_close(run_node("Unpack", packed, i64(count), **options), x)


@needs_opset_29
@pytest.mark.parametrize(
    "layout",
    """q1_0:128:18 q2_0:64:18 q4_0:32:18 q4_1:32:20 q5_0:32:22 q5_1:32:24 q8_0:32:34 q8_1:32:36
    q2_k:256:84 q3_k:256:110 q4_k:256:144 q5_k:256:176 q6_k:256:210 q8_k:256:292 iq4_nl:32:18
    iq4_xs:256:136 tq1_0:256:54 tq2_0:256:66 mxfp4:32:17 nvfp4:64:36""".split(),  # noqa: SIM905
)
def test_gguf_formats_are_bit_exact(layout):
    name, elements, size = layout.split(":")
    blocks = 1024 if "fp4" in name else 16
    payload = codes(np.random.default_rng(0), np.uint8, blocks * int(size))
    options = {"format": f"gguf:{name}", "shape": [blocks // 2, 2 * int(elements)], "opset": 29}
    with np.errstate(all="ignore"):
        expected = reference_node("DequantizePacked", payload, **options)
    assert_close(run_node("DequantizePacked", payload, **options), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("QuantizeLinear", [normal(2, 3), f32([1, 2])], {}, "shape of the scale"),
        ("QuantizeLinear", [normal(2, 3), f32([1, 2])], {"axis": 2}, "axis 2 is outside"),
        ("QuantizeLinear", [normal(2, 5), normal(2, 2)], {"block_size": 2}, "2 ≠ 3"),
        ("QuantizeLinear", [normal(2), f32(1), u8(0)], {"output_dtype": 3}, "the zero point"),
        ("QuantizeLinear", [normal(2), f32(1)], {"output_dtype": 1}, "cannot quantise to float32"),
        ("DequantizeLinear", [normal(2), f32(1)], {}, "cannot dequantise float32"),
        ("DequantizeLinear", [u8([[1, 2]]), f32([1, 2]), u8(0)], {}, "zero points and scales"),
        ("MatMulInteger", [normal(2), normal(2)], {}, "int8 or uint8"),
        ("MatMulInteger", [u8([[1]]), u8([[1]]), u8([1, 2])], {}, "zero point of A"),
        ("Pack", [u8([1])], {}, "either bits"),
        ("Pack", [u8([1])], {"radix": 256, "group_size": 8}, "below 2"),
        ("Pack", [u8([4])], {"bits": 2}, "the code 4 is outside"),
        ("Unpack", [u8([1]), i64(3)], {"bits": 4}, "that of 3 codes"),
        ("Unpack", [u8([243]), i64(5)], {"radix": 3, "group_size": 5}, "243 is not a group"),
        ("DequantizePacked", [u8([1])], {"format": "gguf:q4_0", "shape": [32]}, "1 ≠ 18"),
        ("DequantizePacked", [u8([1])], {"format": "gguf:q4_0", "shape": [3]}, "multiple of 32"),
        ("DequantizePacked", [u8([1])], {"format": "q4", "shape": [32]}, "are supported"),
    ],
)
def test_errors(op, inputs, attributes, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, *inputs, **attributes)
