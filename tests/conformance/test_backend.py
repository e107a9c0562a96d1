import numpy as np
import onnx.backend.base
import pytest
from onnx import helper

import interp
from interp import backend
from tests.helpers import assert_close, f32, i64, parse_model

A, B = f32([3, 5]), f32([1, 2])
SUBTRACT = parse_model("g (float[2] a, float[2] b) => (float[2] y, float[2] y) { y = Sub(a, b) }")


def test_the_class_is_onnx_backend():
    assert issubclass(backend.Backend, onnx.backend.base.Backend)
    assert isinstance(backend.prepare(SUBTRACT), onnx.backend.base.BackendRep)


@pytest.mark.parametrize("inputs", [[A, B], (A, B), {"b": B, "a": A}])
def test_inputs_and_outputs_go_by_position_or_by_name(inputs):
    outputs = backend.run_model(SUBTRACT, inputs, optimize=False, threads=1)
    assert_close([*outputs, outputs["y"]], [A - B] * 3)


@pytest.mark.parametrize("inputs", [A, [A], [A, B, A]])
def test_a_wrong_number_of_inputs(inputs):
    with pytest.raises(interp.InputError):
        backend.prepare(SUBTRACT).run(inputs)


def test_one_node_at_the_newest_or_a_given_opset():
    node = helper.make_node("Softmax", ["x"], ["y"], axis=1)
    zeros = np.zeros((1, 2, 2), np.float32)
    assert_close(backend.run_node(node, [zeros])[0], zeros + 0.5)
    assert_close(backend.run_node(node, zeros, opset_version=11)[0], zeros + 0.25)


def test_a_node_with_omitted_and_repeated_inputs():
    node = helper.make_node("Slice", ["x", "one", "end", "", "one"], ["y"])
    assert_close(backend.run_node(node, [A, i64([1]), i64([2]), i64([1])])[0], f32([5]))


def test_what_is_supported():
    assert backend.supports_device("CPU")
    assert backend.is_compatible(SUBTRACT)
    assert not backend.is_compatible(parse_model("g (float x) => (float y) { y = Frobnicate(x) }"))
    assert not backend.supports_device("ABACUS")
    with pytest.raises(interp.DeviceError, match="abacus"):
        backend.prepare(SUBTRACT, "ABACUS")
