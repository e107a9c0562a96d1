"""Faults planted in real models are found."""

import onnx
import pytest
from click.testing import CliRunner
from onnx import helper, numpy_helper

import interp
from interp.cli.main import commands
from models.catalogue import CATALOGUE
from models.inputs import sentences
from tests.helpers import assert_close

pytestmark = pytest.mark.models


def perturbed(proto, node, index, amount):
    """Adds to one element of the node's weight."""
    stored = {tensor.name: tensor for tensor in proto.graph.initializer}
    stored |= {n.output[0]: n.attribute[0].t for n in proto.graph.node if n.op_type == "Constant"}
    tensor = stored[node.input[1]]
    weight = numpy_helper.to_array(tensor).copy()
    weight[index] += amount
    tensor.CopyFrom(numpy_helper.from_array(weight, tensor.name))


def test_one_weight_of_resnet50(tmp_path):
    entry = CATALOGUE["resnet50"]
    proto = onnx.load(entry.path())
    conv = [node for node in proto.graph.node if node.op_type == "Conv"][30]
    perturbed(proto, conv, (7, 11, 0, 0), 0.05)
    found = interp.compare(entry.path(), proto, entry.inputs())
    assert [node.label for node in found.nodes if node.differs] == [f'Conv "{conv.name}"']
    assert found.weights[conv.input[1]].index == (7, 11, 0, 0)
    found.write_case(tmp_path)
    result = CliRunner().invoke(commands, ["conformance", str(tmp_path), "-j", "1"])
    assert f'"{conv.output[0]}" differs in' in result.stdout


def test_minilm_s_quantised_layers_are_ranked():
    paths = (CATALOGUE[name].path() for name in ("minilm", "minilm-quantized"))
    ranked = interp.compare(*paths, sentences(2, 16)).ranked()
    quantised = [
        node for node in ranked if any("quantize" in label.lower() for label in node.nodes)
    ]
    assert len(quantised) == 36 + 3
    assert ranked[: len(quantised)] == quantised == [node for node in ranked if node.differs]


def test_a_nan_deep_in_minilm():
    proto = onnx.load(CATALOGUE["minilm"].path())
    assert interp.check_finite(interp.load(proto), sentences(2, 16)) is None
    node = next(n for n in proto.graph.node if n.name == "/encoder/layer.4/intermediate/dense/Add")
    proto.graph.node.append(helper.make_node("Log", ["before"], node.output, "planted"))
    node.output[0] = "before"
    found = interp.check_finite(interp.load(proto), sentences(2, 16))
    assert (found.cause, found.step.name) == ("node", "planted")
    assert found.step.inputs["before"][found.origin.index] < 0


def test_a_paddle_model_and_its_twin_with_no_name_in_common():
    proto = onnx.load(CATALOGUE["ocr-cls"].path())
    conv = [node for node in proto.graph.node if node.op_type == "Conv"][7]
    perturbed(proto, conv, (1, 0, 1, 1), 0.5)
    twin = onnx.compose.add_prefix(proto, "twin/")
    entry = CATALOGUE["ocr-cls-paddle"]
    found = interp.compare(entry.path(), twin, entry.inputs())
    assert [node.label for node in found.nodes if node.differs] == [f'Conv "twin/{conv.name}"']
    assert len(found.nodes) > 150


def test_the_two_halves_of_minilm_make_the_whole(tmp_path):
    model, inputs = interp.load(CATALOGUE["minilm"].path()), sentences(2, 16)
    cut = "/encoder/layer.2/output/LayerNorm/Add_1_output_0"
    rest = interp.load(model.extract(cut).save(tmp_path / "rest.onnx").file)
    assert [info.name for info in rest.inputs] == [cut, "attention_mask"]
    middle = model.extract(outputs=cut).run(inputs)
    found = rest.run(middle | {"attention_mask": inputs["attention_mask"]})
    assert_close(found["last_hidden_state"], model.run(inputs)["last_hidden_state"])
