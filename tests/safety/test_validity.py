"""What is no valid graph is a ModelError, and nothing in a file is ever run."""

import json
import pickle
import subprocess
import sys

import pytest
from onnx import AttributeProto

import interp
from interp.converters.paddle.schema import parse
from tests.helpers import f32, parse_model
from tests.paddle.archives import archive_path, read_archive

PDMODEL = read_archive(archive_path("arithmetic", "2.6.2"))["floats"].model["model.pdmodel"]
PIR = read_archive(archive_path("arithmetic", "3.3.1"))["floats"].model["model.json"]
DOMAIN = '<domain: "my", opset_import: ["": 23, "my": 1]>'


def model_of(nodes, inputs="float[2] x", functions=(), opset=23, **constants):
    defined = "".join(f"\n{DOMAIN} {function}" for function in functions)
    return parse_model(f"g ({inputs}) => (y) {{ {nodes} }} {defined}", opset, **constants)


def twice_stored():
    proto = model_of("y = Add(x, w)", w=f32([1, 2]))
    proto.graph.initializer.append(proto.graph.initializer[0])
    return proto


def with_axis(**fields):
    proto = model_of("y = Softmax(x)")
    proto.graph.node[0].attribute.add(name="axis", **fields)
    return proto


NEGATE = "F (a) => (b) { b = Neg(a) }"
BY_DEFAULT = """F <t: graph = d () => (r) { r = my.F(a) }> (a) => (b) {
    b = If(a) <then_branch: graph = @t, else_branch: graph = @t> }"""
INVALID = {
    "cycle": (model_of("a = Neg(y) y = Neg(a)"), "its own result"),
    "dangling input": (model_of("y = Neg(z)"), "nothing defines"),
    "input twice": (model_of("y = Neg(x)", "float[2] x, float[2] x"), "input x twice"),
    "weight twice": (twice_stored(), "a second time"),
    "result named as an input": (model_of("x = Neg(w) y = Neg(x)", w=f32(1)), "a second time"),
    "result named as a weight": (model_of("w = Neg(x) y = Neg(w)", w=f32(1)), "a second time"),
    "results alike": (model_of("y, y = Split <num_outputs = 2> (x)"), "a second time"),
    "function twice": (
        model_of("y = my.F(x)", functions=[NEGATE, NEGATE.replace("Neg", "Abs")]),
        "function F a second time",
    ),
    "function input twice": (
        model_of("y = my.F(x, x)", functions=[NEGATE.replace("(a) =>", "(a, a) =>")]),
        "input a twice",
    ),
    "recursion through a default": (model_of("y = my.F(x)", functions=[BY_DEFAULT]), "never end"),
    "text for a number": (with_axis(type=AttributeProto.STRING, s=b"0"), "of type int"),
    "list for a number": (with_axis(type=AttributeProto.INTS, ints=[0]), "of type int"),
    "graph for a number": (with_axis(type=AttributeProto.GRAPH, g={}), "of type int"),
    "value in another field": (with_axis(type=AttributeProto.INT, f=1.0), "wrong type"),
    "no type": (with_axis(i=0), "wrong type"),
    "number for a choice": (model_of("y = Gelu <approximate = 1> (x)"), "of type str"),
    "floats for old axes": (model_of("y = Unsqueeze <axes = [0.5]> (x)", opset=11), "of type int"),
    "number for a graph": (
        model_of("y = If <then_branch = 1, else_branch = 1> (x)"),
        "of type Graph",
    ),
}


@pytest.mark.parametrize(("proto", "problem"), INVALID.values(), ids=INVALID)
def test_invalid_onnx(proto, problem):
    with pytest.raises(interp.ModelError, match=problem):
        interp.load(proto)


def dangling(block, op):
    op.inputs[0].variables[0] = "nowhere"


def reading_its_own_result(block, op):
    op.inputs[0].variables[0] = op.outputs[0].variables[0]


def holding_its_own_block(block, op):
    op.attributes.add(name="sub_block", kind=8, block=0)


def text_for_a_number(block, op):
    op = next(each for each in block.ops if any(a.name == "axis" for a in each.attributes))
    axis = next(attribute for attribute in op.attributes if attribute.name == "axis")
    axis.kind, axis.string = 2, "last"


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (dangling, "nothing defines"),
        (reading_its_own_result, "nothing defines"),
        (holding_its_own_block, "used twice"),
        (text_for_a_number, "of type int"),
    ],
)
def test_invalid_program_desc(edit, problem):
    program = parse("Program", PDMODEL, "")
    block = program.blocks[0]
    edit(block, next(op for op in block.ops if op.type.startswith("elementwise")))
    with pytest.raises(interp.ModelError, match=problem):
        interp.load(program.SerializeToString())


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (lambda ops: ops.reverse(), "nothing defines"),
        (lambda ops: ops.insert(1, ops[0]), "a second time"),
    ],
)
def test_invalid_pir(edit, problem):
    document = json.loads(PIR)
    edit(document["program"]["regions"][0]["blocks"][0]["ops"])
    with pytest.raises(interp.ModelError, match=problem):
        interp.load(json.dumps(document).encode())


class Trap:
    def __reduce__(self):
        return print, ("ran",)


LOADER = """
import sys, interp
watched = ("pickle.", "subprocess.", "socket.", "os.system")
sys.addaudithook(lambda event, _: event.startswith(watched) and print(event))
for path in sys.argv[1:]:
    try:
        interp.load(path)
    except interp.Error:
        print("refused")
"""


def test_loading_runs_nothing_that_a_model_holds_names_or_lies_beside(tmp_path):
    (tmp_path / "trap.py").write_text("print('ran')")
    trap = pickle.dumps(Trap())
    files = {
        "pickle.onnx": trap,
        "pickle.pdparams": trap,
        "domain.onnx": model_of("y = trap.Op(x)").SerializeToString(),
        "python.onnx": model_of(
            'y = ai.onnx.contrib.PyOp <module = "trap"> (x)'
        ).SerializeToString(),
        "python.json": PIR.replace(b'"1.add"', b'"1.py_func"'),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-c", LOADER, *files]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["refused"] * len(files)


@pytest.mark.parametrize("wrong", [None, 3, [None], object()], ids=lambda x: type(x).__name__)
def test_an_argument_of_the_wrong_kind_is_an_error_of_ours(wrong):
    model = interp.load(model_of("y = Neg(x)"), optimize=False)
    for call in (
        lambda: interp.load(wrong),
        lambda: model.run(wrong),
        lambda: model.save(wrong),
        lambda: model.backward({"x": f32([1, 2])}, wrong),
        lambda: model.gradient(wrong),
        lambda: interp.build(wrong, {}),
        lambda: interp.build(lambda x: x, wrong),
        lambda: interp.Trainer(model, lambda find: find("y"), wrong, interp.SGD(0.1)),
    ):
        with pytest.raises(interp.Error):
            call()


def test_a_parameter_that_is_no_tensor():
    document = json.loads(PIR)
    parameter = {"#": "p", "A": [0, 1, 1, "w"], "O": {"%": 999, "TT": {"#": "0.t_f32"}}}
    document["program"]["regions"][0]["blocks"][0]["ops"].insert(0, parameter)
    with pytest.raises(interp.ModelError, match='parameter "w" is not a tensor'):
        interp.load(json.dumps(document).encode())
