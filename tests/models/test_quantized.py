"""Rounding to 8 bits amplifies last-bit differences, so whole runs cannot be compared closely."""

import onnx
import pytest
from onnx import helper, numpy_helper

import interp
from models.agreement import relative_error
from models.catalogue import CATALOGUE
from models.inputs import sentences
from tests.helpers import assert_close, node_model, ort_model
from tests.models.engines import oracle, ours

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def trace():
    """The model's nodes, its weights, and every other value as ONNX Runtime computes it."""
    proto = onnx.load(CATALOGUE["minilm-quantized"].path())
    graph = proto.graph
    names = [name for node in graph.node for name in node.output]
    del graph.output[:]
    graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    values = dict(zip(names, ort_model(proto, sentences(3, 21)), strict=True))
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return graph.node, weights, values


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("op", ["DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger"])
def test_each_integer_node_matches_on_identical_inputs(trace, op, optimize):
    nodes, weights, values = trace
    chosen = [node for node in nodes if node.op_type == op]
    assert chosen
    for node in chosen:
        proto, feeds = node_model(
            op,
            [weights[name] if name in weights else values[name] for name in node.input],
            opset=11,
            outputs=len(node.output),
            constants=[index for index, name in enumerate(node.input) if name in weights],
            **{item.name: helper.get_attribute_value(item) for item in node.attribute},
        )
        actual = interp.load(proto, optimize=optimize).run(feeds)
        assert_close([*actual.values()], [values[name] for name in node.output], rtol=1e-6, atol=0)


@pytest.mark.parametrize("optimize", [True, False])
def test_is_as_close_to_the_float_model_as_onnxruntime(optimize):
    feeds = sentences(8, 64)
    exact, theirs, actual = (
        run(feeds)["last_hidden_state"]
        for run in (
            oracle("minilm"),
            oracle("minilm-quantized"),
            ours("minilm-quantized", optimize),
        )
    )
    assert relative_error(actual, exact) <= 1.2 * relative_error(theirs, exact)


def test_kernels_are_as_close_to_the_float_model_as_the_definitions():
    feeds = sentences(8, 64)
    runs = oracle("minilm"), ours("minilm-quantized", False), ours("minilm-quantized", True)
    exact, defined, actual = (run(feeds)["last_hidden_state"] for run in runs)
    assert relative_error(actual, exact) <= 1.2 * relative_error(defined, exact)
