import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

import interp
from tests.helpers import assert_close, f32, normal, ort_node, reference_node, run_node

SHAPES = st.lists(st.integers(1, 4), min_size=1, max_size=4)
EPSILONS = st.sampled_from([1e-3, 0.5])
LARGE = np.arange(40000, 40004, dtype=np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def parameters(*shape):
    """The scale, bias, mean and variance of a BatchNormalization."""
    return [*(normal(*shape, seed=seed) for seed in (1, 2, 3)), abs(normal(*shape, seed=4)) + 0.1]


def assert_agrees(oracle, op, *inputs, **options):
    actual = run_node(op, *inputs, atol=1e-4, **options)
    assert_close(actual, oracle(op, *inputs, **options), atol=1e-4)


@given(SHAPES, EPSILONS, st.data())
def test_layer_and_rms_normalization(shape, epsilon, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    broadcast = [data.draw(st.sampled_from([size, 1])) for size in shape]
    scale = normal(*data.draw(st.sampled_from([shape[axis:], broadcast])), seed=1)
    bias = data.draw(st.sampled_from([[], [normal(*shape[axis:], seed=2)]]))
    x, options = normal(*shape), {"axis": axis, "epsilon": epsilon}
    assert_agrees(reference_node, "LayerNormalization", x, scale, *bias, outputs=3, **options)
    assert_agrees(reference_node, "RMSNormalization", x, scale, **options)


@given(SHAPES, st.integers(1, 3), st.integers(1, 3), EPSILONS)
def test_instance_and_group_normalization(shape, groups, size, epsilon):
    x = normal(shape[0], groups * size, 2, *shape[1:])
    by_channel, by_group = parameters(groups * size)[:2], parameters(groups)[:2]
    assert_agrees(ort_node, "InstanceNormalization", x, *by_channel, epsilon=epsilon)
    options = {"num_groups": groups, "epsilon": epsilon}
    assert_agrees(ort_node, "GroupNormalization", x, *by_channel, **options)
    expected = ort_node("GroupNormalization", x, *(p.repeat(size) for p in by_group), **options)
    assert_close(run_node("GroupNormalization", x, *by_group, opset=18, **options), expected)


@given(SHAPES, EPSILONS, st.sampled_from([7, 9, 14, 15]))
def test_batch_normalization(shape, epsilon, opset):
    inputs = normal(3, *shape), *parameters(shape[0])
    assert_agrees(ort_node, "BatchNormalization", *inputs, epsilon=epsilon, opset=opset)
    training = {"training_mode": 1, "momentum": 0.7, "outputs": 3}
    assert_agrees(ort_node, "BatchNormalization", *inputs, epsilon=epsilon, **training)


@given(SHAPES, st.sampled_from([1, 2]), st.data())
def test_lp_and_mean_variance_normalization(shape, p, data):
    x, axes = normal(*shape), st.integers(-len(shape), len(shape) - 1)
    assert_agrees(ort_node, "LpNormalization", x, p=p, axis=data.draw(axes))
    chosen = data.draw(st.lists(axes, min_size=1, unique_by=lambda axis: axis % len(shape)))
    moments = {"axis": tuple(chosen), "keepdims": True}
    expected = (x - x.mean(**moments)) / (x.std(**moments) + np.float32(0.01))
    actual = run_node("MeanVarianceNormalization", x, axes=chosen, epsilon=0.01, opset=29)
    assert_close(actual, expected)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("LayerNormalization", [LARGE, ones(4)], {}),
        ("InstanceNormalization", [LARGE.reshape(1, 1, 4), ones(1), f32([0])], {}),
        ("GroupNormalization", [LARGE.reshape(1, 2, 2), ones(2), f32([0, 0])], {"num_groups": 1}),
        ("MeanVarianceNormalization", [LARGE.reshape(1, 1, 2, 2)], {}),
        ("BatchNormalization", [LARGE, ones(1), f32([0]), ones(1), ones(1)], {"training_mode": 1}),
    ],
)
def test_a_large_mean_does_not_cancel(op, inputs, attributes):
    y = run_node(op, *inputs, **attributes)
    assert_close(y.ravel(), f32([-1.3416, -0.4472, 0.4472, 1.3416]))


EACH = [
    ("LayerNormalization", parameters(1)[:2], {"axis": 1}),
    ("RMSNormalization", parameters(1)[:1], {}),
    ("BatchNormalization", parameters(4), {}),
    ("InstanceNormalization", parameters(4)[:2], {}),
    ("GroupNormalization", parameters(4)[:2], {"num_groups": 2}),
    ("MeanVarianceNormalization", [], {"axes": [0, 2]}),
    ("LpNormalization", [], {}),
]


@pytest.mark.parametrize(("op", "weights", "attributes"), EACH)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_dtypes_where_squares_overflow_float16(op, weights, attributes, dtype):
    inputs = [x.astype(dtype) for x in (normal(2, 4, 3) * 500, *weights)]
    expected = ort_node(op, *(x.astype(np.float32) for x in inputs), **attributes)
    assert_close(run_node(op, *inputs, rtol=1e-2, **attributes), expected.astype(dtype), rtol=1e-2)


@pytest.mark.parametrize(("op", "weights", "attributes"), EACH)
@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0)])
def test_empty_tensors(op, weights, attributes, shape):
    assert run_node(op, normal(*shape), *weights, **attributes).shape == shape


def test_dtypes_that_differ_from_the_input():
    x, half = normal(2, 3), normal(3, dtype=np.float16)
    assert run_node("RMSNormalization", x, half, rtol=1e-2).dtype == np.float16
    stash = {"stash_type": TensorProto.BFLOAT16, "outputs": 2}
    assert run_node("LayerNormalization", x, ones(3), **stash)[1].dtype == ml_dtypes.bfloat16
    results = run_node("BatchNormalization", x, *[half] * 3, abs(half), training_mode=1, outputs=3)
    assert [result.dtype for result in results] == [np.float32, np.float16, np.float16]


def test_lp_normalization_keeps_zeros():
    assert_close(run_node("LpNormalization", f32([[0, 0], [3, 4]])), f32([[0, 0], [0.6, 0.8]]))


def test_batch_normalization_that_is_not_spatial():
    inputs = normal(2, 3, 4), *parameters(3, 4)
    assert_agrees(ort_node, "BatchNormalization", *inputs, spatial=0, opset=7)


@pytest.mark.parametrize("is_test", [0, 1])
def test_is_test_chooses_the_mode(is_test):
    inputs = normal(2, 3, 4), *parameters(3)
    expected = run_node("BatchNormalization", *inputs, training_mode=1 - is_test)
    assert_close(run_node("BatchNormalization", *inputs, is_test=is_test, opset=6), expected)


@pytest.mark.parametrize("outputs", [3, 5])
def test_further_outputs_of_old_batch_normalization_mean_training(outputs):
    inputs = x, *_ = normal(2, 3, 4), *parameters(3)
    trained = ort_node("BatchNormalization", *inputs, training_mode=1, outputs=3)
    expected = [*trained, x.mean((0, 2)), x.var((0, 2))][:outputs]
    assert_close(run_node("BatchNormalization", *inputs, opset=9, outputs=outputs), expected)


@pytest.mark.parametrize(
    ("op", "weights", "attributes", "message"),
    [
        ("LayerNormalization", [ones(4)], {}, "the scale"),
        ("LayerNormalization", [ones(3), ones(2, 2, 4, 3)], {}, "the bias"),
        ("LayerNormalization", [ones(3)], {"stash_type": TensorProto.INT32}, "stash_type"),
        ("RMSNormalization", [ones(3)], {"axis": 3}, "axis 3 is outside"),
        ("BatchNormalization", [*parameters(4)[:3], ones(1)], {}, "the variance"),
        ("BatchNormalization", parameters(4), {"outputs": 3}, "has 3 outputs"),
        ("InstanceNormalization", [ones(3), ones(4)], {}, "the scale"),
        ("GroupNormalization", [ones(4)] * 2, {"num_groups": 3}, "multiple of 3"),
        ("GroupNormalization", [ones(4)] * 2, {"num_groups": -2}, "num_groups"),
        ("GroupNormalization", [ones(4)] * 2, {"num_groups": 2, "opset": 18}, "the scale"),
        ("MeanVarianceNormalization", [], {}, "axis 3 is outside"),
        ("LpNormalization", [], {"p": 3}, "p=3"),
    ],
)
def test_errors(op, weights, attributes, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, normal(2, 4, 3), *weights, **attributes)
