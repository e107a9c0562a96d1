import ml_dtypes
import numpy as np
import pytest

import interp
from interp.ir.dims import symbol
from interp.ir.graph import Value, nodes_behind
from interp.ir.types import TensorType
from interp.ops.nn.legacy import OverTrailingAxes
from tests.helpers import assert_close, f32, i64, normal, ort_node, reference_node, run_node

FUNCTIONS = ["Softmax", "LogSoftmax", "Hardmax"]
LOSSES = ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]


def test_softmax_of_opset_11_spans_the_trailing_axes():
    y = run_node("Softmax", np.zeros((1, 2, 2), np.float32), opset=11, axis=1)
    assert_close(y, np.full((1, 2, 2), 0.25, np.float32))


@pytest.mark.parametrize("op", FUNCTIONS)
@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("attributes", [{}, {"axis": 0}, {"axis": 2}, {"axis": -1}, {"axis": -2}])
def test_axes_in_each_opset(op, opset, attributes):
    x = normal(2, 3, 4)
    expected = ort_node(op, x, opset=opset, **attributes)
    assert_close(run_node(op, x, opset=opset, **attributes), expected)


def test_an_old_softmax_of_the_last_axis_needs_no_reshape():
    x = interp.Tensor(Value(type=TensorType(np.dtype("float32"), (symbol("batch"), 10))))
    y = OverTrailingAxes(function="Softmax").expand(x)
    assert [node.op.name for node in nodes_behind([y.value])] == ["Softmax"]


@pytest.mark.parametrize("op", FUNCTIONS)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_dtypes(op, dtype):
    x = normal(3, 5, dtype=dtype)
    expected = ort_node(op, x.astype(np.float32)).astype(dtype)
    assert_close(run_node(op, x, rtol=1e-2), expected, rtol=1e-2)


@pytest.mark.parametrize("op", FUNCTIONS)
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 3), (2, 3, 0)])
def test_empty_tensors(op, opset, shape):
    assert run_node(op, normal(*shape), opset=opset).shape == shape


@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        ("Softmax", [1e4, 1e4, -np.inf], [0.5, 0.5, 0]),
        ("Softmax", [-np.inf, -np.inf], [np.nan, np.nan]),
        ("Softmax", [0, np.nan], [np.nan, np.nan]),
        ("LogSoftmax", [0, -30], [-np.exp(-30), -30]),
        ("LogSoftmax", [7, 7, -np.inf], [-np.log(2), -np.log(2), -np.inf]),
        ("LogSoftmax", [0, np.nan], [np.nan, np.nan]),
        ("Hardmax", [1, 3, 3], [0, 1, 0]),
    ],
)
def test_extreme_values(op, x, expected):
    assert_close(run_node(op, f32(x), atol=0), f32(expected), atol=0)


@pytest.mark.parametrize("op", LOSSES)
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("weights", [None, f32([0.5, 2, 1])])
def test_losses_leave_out_ignored_labels(op, reduction, weights):
    inputs = normal(2, 3, 2), np.array([[0, -100], [2, 1]], np.int32), weights
    options = {"reduction": reduction, "ignore_index": -100}
    expected = reference_node(op, *inputs[: 2 if weights is None else 3], **options)
    assert_close(run_node(op, *inputs, **options), np.asarray(expected, np.float32))


def test_an_ignored_sample_may_hold_anything():
    scores = f32([[np.nan, -np.inf], [-1, -2]])
    assert_close(run_node(LOSSES[0], scores, i64([0, 1]), ignore_index=0), f32(2))


@pytest.mark.parametrize("op", LOSSES)
@pytest.mark.parametrize(("reduction", "expected"), [("none", []), ("sum", 0), ("mean", np.nan)])
def test_the_loss_of_no_samples(op, reduction, expected):
    assert_close(run_node(op, normal(0, 3), i64([]), reduction=reduction), f32(expected))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Softmax", [normal(2, 3)], {"axis": 2}, "axis 2 is outside"),
        ("Softmax", [normal(2, 3)], {"axis": 2, "opset": 11}, "axis 2 is outside"),
        ("LogSoftmax", [i64([1])], {}, "float type"),
        (LOSSES[0], [normal(2, 3), i64([0, 3])], {}, r"label 3 is outside \[0, 2\]"),
        (LOSSES[1], [normal(2, 3), i64([0, -1])], {}, "label -1 is outside"),
        (LOSSES[1], [normal(2, 3), i64([0])], {}, "the labels"),
        (LOSSES[0], [normal(2, 3), i64([0, 1]), normal(2)], {}, "the weights"),
        (LOSSES[0], [normal(2, 3), i64([0, 1])], {"reduction": "max"}, "reduction"),
    ],
)
def test_errors(op, inputs, attributes, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, *inputs, **attributes)
