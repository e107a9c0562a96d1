import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import interp
from interp.ir.graph import Value, nodes_behind
from interp.ir.types import TensorType
from interp.ops.microsoft.block_quantized import MatMulNBits
from interp.ops.semantics import MAX_FOLDED
from interp.ops.tensor import Tensor, as_tensor
from models.agreement import relative_error
from tests.helpers import (
    assert_close,
    f32,
    i64,
    node_model,
    normal,
    ort_model,
    ort_node,
    run_model,
    run_node,
)
from tests.ops.codes import BYTES, FACTOR_TYPES, SEEDS, codes, fewer_examples, scales

X, SKIP = normal(2, 3, 8), normal(2, 3, 8, seed=1)
GAMMA, BETA, BIAS = (normal(8, seed=seed) for seed in range(3))
IMAGE, FILTERS = normal(2, 4, 5, 5), normal(6, 2, 3, 3)
CONV = {"group": 2, "pads": [1, 1, 1, 1], "strides": [2, 1]}
GEMM = [normal(4, 3), normal(5, 4), normal(5)], {"transA": 1, "transB": 1, "alpha": 0.5}


def check(name, *inputs, tolerance=1e-4, **options):
    op = f"com.microsoft::{name}"
    actual = run_node(op, *inputs, rtol=tolerance, atol=tolerance, **options)
    assert_close(actual, ort_node(op, *inputs, **options), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
        ("FusedMatMul", [X, BIAS], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [X[:0], normal(8, 2)], {}),
        ("FusedGemm", GEMM[0], GEMM[1] | {"activation": "Tanh", "beta": 2.0}),
        ("FusedGemm", GEMM[0], GEMM[1] | {"activation": "LeakyRelu", "activation_alpha": 0.3}),
        ("FusedConv", [IMAGE, FILTERS], CONV),
        ("SkipLayerNormalization", [X, SKIP, GAMMA], {}),
        ("SkipLayerNormalization", [X, SKIP[0], GAMMA, BETA], {"epsilon": 0.1}),
        ("SkipLayerNormalization", [X, SKIP[:1], GAMMA, BETA, BIAS], {"outputs": 4}),
        ("SkipSimplifiedLayerNormalization", [X[0], SKIP[0], GAMMA], {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA, BIAS], {"outputs": 4}),
    ],
)
def test_float_operators(name, inputs, attributes):
    check(name, *inputs, **attributes)


@pytest.mark.parametrize("name", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_normalizations_in_float16(name):
    check(name, *(x.astype(np.float16) for x in (X * 300, SKIP, GAMMA, BETA)), tolerance=2e-3)


@pytest.mark.parametrize(("axis", "outputs"), [(-1, 1), (-1, 2), (1, 2)])
def test_simplified_layer_normalization(axis, outputs):
    arguments = "SimplifiedLayerNormalization", X, normal(*X.shape[axis:])
    options = {"axis": axis, "outputs": outputs, "epsilon": 0.01}
    assert_close(run_node(*arguments, **options), ort_node(*arguments, **options))


@fewer_examples
@given(st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_fused_matmul(a, b, batch_a, batch_b):
    flags = {"transA": a, "transB": b, "transBatchA": batch_a, "transBatchB": batch_b}
    check("FusedMatMul", normal(3, 3, 3, 3), normal(3, 3, 3, 3, seed=1), alpha=0.25, **flags)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", []),
        ("Sigmoid", []),
        ("LeakyRelu", [0.2]),
        ("Clip", [0.0, 2.0]),
        ("HardSigmoid", [0.1, 0.4]),
    ],
)
@pytest.mark.parametrize("residual", [None, normal(2, 6, 3, 5)])
def test_fused_conv(activation, parameters, residual):
    options = CONV | {"activation": activation, "activation_params": parameters or None}
    check("FusedConv", IMAGE, FILTERS, normal(6), residual, **options)


@fewer_examples
@given(st.booleans(), st.booleans(), st.sampled_from([0, 1, 2]), SEEDS)
def test_embed_layer_normalization(segmented, masked, position_rows, rng):
    ids, segment_ids, position_ids = (rng.integers(0, n, (2, 3), np.int32) for n in (9, 2, 5))
    check(
        "EmbedLayerNormalization",
        *(ids, segment_ids if segmented else None, normal(9, 8), normal(5, 8)),
        *(normal(2, 8) if segmented else None, GAMMA, BETA),
        np.array([[1, 1, 0], [1, 1, 1]], np.int32) if masked else None,
        position_ids[:position_rows] if position_rows else None,
        outputs=3,
    )


def n_bit_weights(rng, rows, columns, bits, block_size):
    blocks = -(-rows // block_size)
    b = codes(rng, np.uint8, columns, blocks, block_size * bits // 8)
    attributes = {"K": rows, "N": columns, "bits": bits, "block_size": block_size}
    return b, scales(rng, columns, blocks), attributes


@fewer_examples
@given(
    st.sampled_from([2, 4, 8]),
    st.sampled_from([16, 32]),
    st.sampled_from([16, 40, 96]),
    st.sampled_from(["default", "packed", "float"]),
    st.booleans(),
    st.booleans(),
    SEEDS,
)
def test_matmul_n_bits(bits, block_size, rows, zero_kind, reordered, biased, rng):
    b, scale, attributes = n_bit_weights(rng, rows, 5, bits, block_size)
    blocks = b.shape[1]
    packed = codes(rng, np.uint8, 5, -(-blocks * bits // 8))
    floats = normal(5, blocks) if bits == 4 else None  # The oracle has them for 4 bits only.
    zeros = {"default": None, "packed": packed, "float": floats}[zero_kind]
    groups = None
    if reordered and bits == 4 and rows % block_size == 0 and zero_kind != "packed":
        groups = rng.permutation(rows).astype(np.int32) // block_size
    bias = normal(5) if biased else None
    check("MatMulNBits", normal(2, 3, rows), b, scale, zeros, groups, bias, **attributes)


@pytest.mark.parametrize("block_size", [16, 32, 128, 256])
@pytest.mark.parametrize("with_zeros", [False, True])
def test_matmul_n_bits_rounds_activations_to_int8(block_size, with_zeros):
    """The answer in float32 lies a hundred times further away than the tolerance."""
    rng = np.random.default_rng(0)
    b, scale, attributes = n_bit_weights(rng, 300, 5, 4, block_size)
    zeros = codes(rng, np.uint8, 5, -(-b.shape[1] // 2)) if with_zeros else None
    op, inputs = "com.microsoft::MatMulNBits", (normal(2, 3, 300), b, scale, zeros)
    model = node_model(op, inputs, constants=(1, 2, 3), accuracy_level=4, **attributes)
    (expected,) = ort_model(*model)
    rounded, exact = (run_node(op, *inputs, accuracy_level=n, **attributes) for n in (4, 0))
    assert relative_error(rounded, expected) < 1e-5
    assert relative_error(exact, expected) > 1e-3


def test_matmul_n_bits_reorders_packed_zero_points():
    """ONNX Runtime drops packed zero points when g_idx is given, so it is asked with floats."""
    b, scale, attributes = n_bit_weights(np.random.default_rng(0), 32, 1, 4, 16)
    op, inputs = "com.microsoft::MatMulNBits", (normal(3, 32), b, scale)
    groups = np.arange(32, dtype=np.int32) % 2
    actual = run_node(op, *inputs, np.array([[0x31]], np.uint8), groups, **attributes)
    assert_close(actual, ort_node(op, *inputs, f32([[1, 3]]), groups, **attributes))


def test_matmul_n_bits_with_flat_scales_in_float16_and_with_no_weights():
    b, scale, attributes = n_bit_weights(np.random.default_rng(0), 32, 5, 4, 16)
    a, flat = normal(3, 32, dtype=np.float16), scale.ravel().astype(np.float16)
    check("MatMulNBits", a, b, flat, tolerance=5e-3, **attributes)
    y = run_node("com.microsoft::MatMulNBits", a, b[:0], flat, None, None, flat[:5], **attributes)
    assert_close(y, np.tile(flat[:5], (3, 1)))


@pytest.mark.parametrize("groups", [None, np.arange(2048, dtype=np.int32) % 16])
def test_large_n_bit_weights_fold_into_one_matrix(groups):
    columns = MAX_FOLDED // 1024
    b, scale, attributes = n_bit_weights(np.random.default_rng(0), 2048, columns, 2, 128)
    a = Tensor(Value(type=TensorType(scale.dtype, (1, 2048))))
    constants = (None if x is None else as_tensor(x) for x in (b, scale, None, groups))
    y = MatMulNBits(**attributes).expand(a, *constants)
    assert [node.op.name for node in nodes_behind([y.value])] == ["MatMul"]


def check_gather(data, indices, *parameters, **options):
    """ONNX Runtime takes 4-bit tensors as constants only."""
    op, inputs = "com.microsoft::GatherBlockQuantized", (data, indices, *parameters)
    expected = ort_model(*node_model(op, inputs, constants=(0, 2, 3), **options))[0]
    assert_close(run_node(op, *inputs, **options), expected)


@fewer_examples
@given(st.sampled_from([2, 4, 8]), st.sampled_from([32, 48]), st.booleans(), SEEDS)
def test_gather_from_packed_bytes(bits, width, with_zeros, rng):
    data, blocks = codes(rng, np.uint8, 5, width * bits // 8), width // 16
    zeros = codes(rng, np.uint8, 5, -(-blocks * bits // 8)) if with_zeros else None
    indices = rng.integers(-7, 7, (2, 3))
    check_gather(data, indices, scales(rng, 5, blocks), zeros, bits=bits, block_size=16)


@fewer_examples
@given(
    st.sampled_from(["int4", "uint4"]), st.integers(-3, 2), st.integers(-3, 2), st.booleans(), SEEDS
)
def test_gather_from_four_bit_codes(name, gather_axis, quantize_axis, with_zeros, rng):
    shape, dtype = [2, 3, 4], getattr(ml_dtypes, name)
    shape[quantize_axis] = 40
    data = rng.integers(0, 16, shape).astype(dtype)
    indices = rng.integers(-shape[gather_axis], shape[gather_axis], (3, 2), np.int32)
    shape[quantize_axis] = 3
    zeros = rng.integers(0, 16, shape).astype(dtype) if with_zeros else None
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    check_gather(data, indices, scales(rng, *shape), zeros, block_size=16, **axes)


@pytest.mark.parametrize("scale", [f32([[2]]), f32([[1], [2], [3]])])
def test_gather_from_float8_with_one_block(scale):
    check_gather(normal(3, 20).astype(ml_dtypes.float8_e4m3fn), i64(2), scale, block_size=0)


@fewer_examples
@given(FACTOR_TYPES, st.sampled_from([(), (4,)]), st.booleans(), st.booleans(), SEEDS)
def test_integer_gemms_with_float_results(dtypes, columns, with_zeros, biased, rng):
    a, b = codes(rng, dtypes[0], 2, 3, 8), codes(rng, dtypes[1], 8, 4, weights=True)
    a_zero = codes(rng, a.dtype) if with_zeros else None
    b_zero = codes(rng, b.dtype, *columns, weights=True) if with_zeros else None
    b_scale, bias = scales(rng, *columns), normal(4) if biased else None
    check("MatMulIntegerToFloat", a, b, scales(rng), b_scale, a_zero, b_zero, bias)
    check("DynamicQuantizeMatMul", X, b, b_scale, b_zero, bias)


@fewer_examples
@given(
    FACTOR_TYPES,
    st.sampled_from([(), (4,)]),
    st.lists(st.booleans(), min_size=4, max_size=4),
    SEEDS,
)
def test_qgemm(dtypes, columns, flags, rng):
    trans_a, trans_b, biased, quantized = flags
    a, b = codes(rng, dtypes[0], 3, 8), codes(rng, dtypes[1], 8, 4, weights=True)
    inputs = [a.T.copy() if trans_a else a, scales(rng), codes(rng, a.dtype)]
    inputs += [b.T.copy() if trans_b else b, scales(rng, *columns)]
    inputs.append(codes(rng, b.dtype, *columns, weights=True))
    inputs.append(rng.integers(-999, 999, 4, np.int32) if biased else None)
    inputs += [f32(0.9), codes(rng, a.dtype)] if quantized else []
    check("QGemm", *inputs, alpha=0.7, transA=trans_a, transB=trans_b, tolerance=1e-6)


def quantized(rng, dtype, *shape):
    return codes(rng, dtype, *shape), scales(rng), codes(rng, dtype)


@fewer_examples
@given(st.sampled_from(["QLinearAdd", "QLinearMul"]), st.sampled_from(BYTES), st.booleans(), SEEDS)
def test_qlinear_arithmetic(name, dtype, with_zeros, rng):
    inputs = [*quantized(rng, dtype, 3, 1, 20), *quantized(rng, dtype, 4, 20)]
    inputs += [f32(0.11), codes(rng, dtype)]
    op = f"com.microsoft::{name}"
    actual = run_node(
        op, *(x if with_zeros or i not in (2, 5, 7) else None for i, x in enumerate(inputs))
    )
    for index in () if with_zeros else (2, 5, 7):
        inputs[index] = np.zeros((), dtype)
    expected = ort_node(op, *inputs)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    # The oracle's order of operations depends on the CPU, which can move a code at a near tie.
    assert np.abs(actual.astype(int) - expected).sum() <= 1


@pytest.mark.parametrize(
    ("name", "y_scale", "attributes"),
    [
        ("QLinearSigmoid", 1 / 256, {}),
        ("QLinearLeakyRelu", 0.05, {"alpha": 0.3}),
        ("QLinearSoftmax", 1 / 256, {"opset": 13}),
        ("QLinearSoftmax", 1 / 256, {"opset": 13, "axis": 1}),
        ("QLinearSoftmax", 1 / 256, {"opset": 11, "axis": 2}),
        ("QLinearGlobalAveragePool", 0.03, {}),
        ("QLinearGlobalAveragePool", 0.03, {"channels_last": 1}),
        ("QLinearAveragePool", 0.03, {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
        ("QLinearAveragePool", 0.03, {"kernel_shape": [3, 2], "auto_pad": "SAME_UPPER"}),
        (
            "QLinearAveragePool",
            0.03,
            {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1, "channels_last": 1},
        ),
    ],
)
@pytest.mark.parametrize("dtype", BYTES)
def test_qlinear_functions(name, y_scale, attributes, dtype):
    x = quantized(np.random.default_rng(0), dtype, 2, 4, 5, 6)
    y_zero = np.array(np.iinfo(dtype).min + (0 if y_scale < 0.01 else 99), dtype)
    attributes = dict(attributes)
    opset = attributes.pop("opset", None)  # The helpers have an option of the same name.
    proto, feeds = node_model(f"com.microsoft::{name}", (*x, f32(y_scale), y_zero), **attributes)
    if opset:
        proto.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    assert_close(run_model(proto, feeds), ort_model(proto, feeds))


@fewer_examples
@given(st.sampled_from(BYTES), st.integers(-2, 1), SEEDS)
def test_qlinear_concat_and_where(dtype, axis, rng):
    a, b, y = (quantized(rng, dtype, 3, 9) for _ in range(3))
    check("QLinearConcat", *y[1:], *a, *b, *y, axis=axis)
    check("QLinearWhere", normal(2, 1, 9) > 0, *a, *b, *y[1:])


@fewer_examples
@given(st.sampled_from([*BYTES, np.int16, np.uint16]), st.sampled_from([(), (8,)]), SEEDS)
def test_quantize_and_dequantize(dtype, shape, rng):
    parameters = scales(rng, *shape), codes(rng, dtype, *shape)
    check("QuantizeLinear", X, *parameters, axis=2)
    check("DequantizeLinear", codes(rng, dtype, 2, 8), *parameters, axis=-1)


N_BITS = {"K": 8, "N": 1, "block_size": 16}
BLOB, ZERO = np.zeros((1, 1, 8), np.uint8), np.array(0, np.uint8)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("BiasGelu", [X, normal(3)], {}, "shape of the bias"),
        ("FusedConv", [IMAGE, FILTERS], CONV | {"activation": "Swish"}, "activation='Swish'"),
        ("FusedConv", [IMAGE, FILTERS], CONV | {"activation": "Clip"}, "2 activation_params"),
        ("SkipLayerNormalization", [X, SKIP[:, :2], GAMMA], {}, "skip"),
        ("MatMulNBits", [X, BLOB[..., :4], f32([1])], N_BITS, "the size of B"),
        ("MatMulNBits", [X, BLOB, f32([1])], N_BITS | {"block_size": 0}, "power of two"),
        ("MatMulNBits", [X, BLOB, f32([1])], N_BITS | {"weight_prepacked": 1}, "weight_prepacked"),
        ("QLinearSigmoid", [X, f32(1), None, f32(1)], {}, "int8 or uint8"),
        ("QLinearConcat", [f32(1), ZERO, BLOB], {"axis": 0}, "for each part"),
    ],
)
def test_errors(name, inputs, attributes, message):
    with pytest.raises(interp.Error, match=message):
        run_node(f"com.microsoft::{name}", *inputs, **attributes)
