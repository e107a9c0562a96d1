"""Past a limit, the refusal names the variable that raises it, and that variable does."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

import interp
from interp.converters.paddle.schema import message_class
from interp.converters.paddle.writer import write_operation
from interp.ir.dtypes import FLOAT32
from interp.ops.paddle.rules import Stored
from interp.support import limits
from tests.helpers import assert_close, f32, i64, parse_model

DOMAIN = '<domain: "my", opset_import: ["": 23, "my": 1]>'
X = f32([1, 2])
both_ways = pytest.mark.parametrize("optimize", [False, True], ids=["plain", "optimised"])


def refused(variable):
    return pytest.raises(interp.Error, match=f"above the limit of .*Set {variable} to raise it")


def chain(template, length, inputs="float[2] v0", **constants):
    """`template` makes `{new}` of `{old}`."""
    nodes = " ".join(template.format(old=f"v{i}", new=f"v{i + 1}") for i in range(length))
    return parse_model(f"g ({inputs}) => (v{length}) {{ {nodes} }}", **constants)


def nested_ifs(depth):
    proto = parse_model("g (bool c, float[2] x) => (y) { y = Neg(x) }")
    graph = proto.graph
    for _ in range(depth):
        inner = parse_model("g () => (y) { y = Neg(x) }").graph
        node = helper.make_node("If", ["c"], ["y"], else_branch=inner, then_branch=inner)
        graph.node[0].CopyFrom(node)
        graph = graph.node[0].attribute[1].g
    return proto


def calls(depth, body="b = my.F{next}(a)", last="b = Neg(a)"):
    bodies = [*(body.format(next=level + 1) for level in range(depth - 1)), last]
    defined = "".join(f"\n{DOMAIN} F{i} (a) => (b) {{ {each} }}" for i, each in enumerate(bodies))
    return parse_model(f"g (float[2] x) => (y) {{ y = my.F0(x) }} {defined}")


DOUBLING = "t = my.F{next}(a) b = my.F{next}(t)"


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    for limit in (each for each in vars(limits).values() if isinstance(each, limits.Limit)):
        (row,) = re.findall(rf"^\| `{limit.variable}`.*", page, re.MULTILINE)
        assert limit is limits.RUN_MEMORY or f"{limit.default:,}" in row


def test_a_limit_must_be_a_number(monkeypatch):
    monkeypatch.setenv("INTERP_MAX_NODES", "many")
    with pytest.raises(interp.InputError, match="INTERP_MAX_NODES must be a whole number"):
        interp.load(calls(1))


@pytest.mark.parametrize("nest", [nested_ifs, calls])
def test_nesting(nest, monkeypatch):
    interp.load(nest(32))
    with refused("INTERP_MAX_NESTING"):
        interp.load(nest(33))
    monkeypatch.setenv("INTERP_MAX_NESTING", "1000")
    with refused("INTERP_MAX_NESTING"):
        interp.load(nest(65))


@both_ways
def test_the_deepest_nesting_runs_and_is_differentiated(optimize, monkeypatch):
    monkeypatch.setenv("INTERP_MAX_NESTING", "64")
    model, feeds = interp.load(nested_ifs(64), optimize=optimize), {"c": np.True_, "x": X}
    assert model.outputs[0].shape == (2,)
    assert_close(model.run(feeds)["y"], -X)
    assert_close(model.backward(feeds, {"y": X})["x"], -X)


def test_nesting_that_protobuf_cannot_parse():
    with pytest.raises(interp.ModelError, match="nesting"):
        interp.load(nested_ifs(40).SerializeToString())


def test_nesting_in_paddle():
    program, block = message_class("Program")(), {"args": [], "ops": []}
    for index in range(3000):
        op = program.blocks.add(index=index).ops.add(type="while")
        op.attributes.add(name="sub_block", kind=8, block=index + 1)
    for _ in range(40):
        block = {"args": [], "ops": [{"#": "1.if", "regions": [{"blocks": [block]}]}]}
    document = {"base_code": {"magic": "pir"}, "program": {"regions": [{"blocks": [block]}]}}
    program.blocks[0].parent = -1
    for content in (program.SerializeToString(), json.dumps(document).encode()):
        with refused("INTERP_MAX_NESTING"):
            interp.load(content)


def test_nested_loops_are_inferred_in_linear_time():
    """Each carries a vector that grows, which takes inference two passes at every level."""
    nodes = "r = Concat <axis = 0> (a, a)"
    for _ in range(22):
        body = f"b (i, go, a) => (go, r) {{ {nodes} }}"
        nodes = f"t = Loop(n, , x) <body = {body}> r = Concat <axis = 0> (t, a)"
    text = f"g (int64 n, float[2] x, float[2] a) => (r) {{ {nodes} }}"
    model = interp.load(parse_model(text))
    assert [info.name for info in model.outputs] == ["r"]
    assert_close(model.run({"n": 0, "x": X, "a": X})["r"], f32([1, 2, 1, 2]))


def test_nodes_after_inlining(monkeypatch):
    with refused("INTERP_MAX_NODES"):
        interp.load(calls(30, DOUBLING))
    monkeypatch.setenv("INTERP_MAX_NODES", "10")
    with refused("INTERP_MAX_NODES"):
        interp.load(calls(4, DOUBLING))
    monkeypatch.setenv("INTERP_MAX_NODES", "100")
    assert_close(interp.load(calls(4, DOUBLING), optimize=False).run({"x": X})["y"], X)


BOTH = "F (c) => (b) { b = If(c) <then_branch: graph = @g, else_branch: graph = @g> }"


def test_subgraphs_that_are_handed_to_functions_count_each_time():
    nodes = "y = Not(c)"
    for _ in range(15):
        nodes = f"y = my.G(c) <g = h () => (y) {{ {nodes} }}>"
    twice = "G (c) => (b) { a = my.F(c) <g: graph = @g> b = my.F(a) <g: graph = @g> }"
    with refused("INTERP_MAX_NODES"):
        interp.load(
            parse_model(f"g (bool c) => (y) {{ {nodes} }} {DOMAIN} {BOTH} {DOMAIN} {twice}")
        )


def test_a_subgraph_that_is_its_own_argument():
    own = "y = If(c) <then_branch: graph = @g, else_branch: graph = @g>"
    nodes = f"y = my.F(c) <g = h () => (y) {{ {own} }}>"
    with refused("INTERP_MAX_NESTING"):
        interp.load(parse_model(f"g (bool c) => (y) {{ {nodes} }} {DOMAIN} {BOTH}"))


def test_nodes_in_paddle(monkeypatch):
    program = write_operation("relu", {"X": Stored(FLOAT32, (2,))}, {"Out": ["y"]}, {})
    monkeypatch.setenv("INTERP_MAX_NODES", "0")
    with refused("INTERP_MAX_NODES"):
        interp.load(program)


@both_ways
def test_rank(optimize, monkeypatch):
    proto = chain("{new} = Unsqueeze({old}, zero)", 39, zero=i64([0]))
    with refused("INTERP_MAX_RANK"):
        interp.load(proto, optimize=optimize).run({"v0": X})
    monkeypatch.setenv("INTERP_MAX_RANK", "40")
    assert interp.load(proto, optimize=optimize).run({"v0": X})["v39"].ndim == 40


def test_rank_in_a_file():
    shape = (1,) * 33
    for source in (
        parse_model(f"g (float{list(shape)} x) => (y) {{ y = Neg(x) }}"),
        parse_model("g () => (y) { y = Neg(w) }", w=np.zeros(shape)),
        write_operation("relu", {"X": Stored(FLOAT32, shape)}, {"Out": ["y"]}, {}),
    ):
        with refused("INTERP_MAX_RANK"):
            interp.load(source)


@pytest.mark.parametrize(
    "template", ["{new} = Tile({old}, two)", "{new} = Concat <axis = 0> ({old}, {old})"]
)
def test_constants_that_double_at_each_node(template, monkeypatch):
    monkeypatch.setenv("INTERP_MAX_FOLDING", "1_000_000")
    with refused("INTERP_MAX_FOLDING"):
        interp.load(chain(template, 50, "", v0=X, two=i64([2]))).run({})
    with refused("INTERP_MAX_FOLDING"):
        interp.load(chain(template, 18, "", v0=X, two=i64([2]))).run({})
    monkeypatch.setenv("INTERP_MAX_FOLDING", "5_000_000")
    assert interp.load(chain(template, 18, "", v0=X, two=i64([2]))).run({})["v18"].size == 2**19


def test_what_is_folded_from_stored_weights_and_views_of_them_are_free(monkeypatch):
    monkeypatch.setenv("INTERP_MAX_FOLDING", "0")
    w = np.ones((100, 100), np.float32)
    for template, length in (("{new} = Neg({old})", 20), ("{new} = Transpose({old})", 200)):
        assert_close(interp.load(chain(template, length, "", v0=w)).run({})[f"v{length}"], w)


def test_a_sparse_tensor_counts_as_folded():
    proto = parse_model("g () => (y) { y = Identity(w) }")
    parts = numpy_helper.from_array(f32([1]), "w"), numpy_helper.from_array(i64([0]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2**20, 2**20]))
    with refused("INTERP_MAX_FOLDING"):
        interp.load(proto)


def test_attributes_that_inlining_repeats_count_as_folded():
    last = f"c = Constant <value_floats = {[1.5] * 10_000}> () b = Neg(a)"
    with refused("INTERP_MAX_FOLDING"):
        interp.load(calls(17, DOUBLING, last))


HUGE = {
    "ConstantOfShape": "y = ConstantOfShape(size)",
    "Expand": "e = Expand(x, size) y = Neg(e)",
    "Tile": "y = Tile(x, size)",
    "Range": "y = Range(zero, count, one)",
    "OneHot": "y = OneHot(zero, count, pair)",
    "Pad": "p = Concat <axis = 0> (size, size) y = Pad(x, p)",
    "Resize": "y = Resize(x, , , size)",
    "RandomNormal": f"y = RandomNormal <shape = [{2**46}]> ()",
    "HannWindow": "y = HannWindow(count)",
}


@both_ways
@pytest.mark.parametrize("is_constant", [False, True], ids=["given", "constant"])
@pytest.mark.parametrize("nodes", HUGE.values(), ids=HUGE)
def test_a_tiny_model_that_asks_for_all_memory(nodes, is_constant, optimize):
    sizes = {"size": i64([2**46]), "count": i64(2**46)}
    inputs = "float[1] x" + ("" if is_constant else ", int64[1] size, int64 count")
    constants = {"zero": i64(0), "one": i64(1), "pair": X, **(sizes if is_constant else {})}
    proto = parse_model(f"g ({inputs}) => (y) {{ {nodes} }}", **constants)
    with refused("INTERP_MAX_MEMORY"):
        interp.load(proto, optimize=optimize).run({"x": X[:1], **({} if is_constant else sizes)})


@both_ways
def test_values_that_fit_one_by_one_but_not_together(optimize, monkeypatch):
    monkeypatch.setenv("INTERP_MAX_MEMORY", "1_000_000")
    names = [f"y{i}" for i in range(20)]
    nodes = " ".join(f"{name} = RandomNormal <shape = [100000]> ()" for name in names)
    with refused("INTERP_MAX_MEMORY"):
        interp.load(
            parse_model(f"g () => ({', '.join(names)}) {{ {nodes} }}"), optimize=optimize
        ).run({})


@both_ways
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Loop(, yes) <body = b (i, go) => (go, row) { row = Neg(x) }>",
        "s = SequenceConstruct(x) "
        "y = Loop(, yes, s) <body = b (i, go, t) => (go, u) { u = SequenceInsert(t, x) }>",
        "y = Loop(, yes, word) <body = b (i, go, t) => (go, u) { u = StringConcat(t, t) }>",
    ],
    ids=["rows", "sequence", "string"],
)
def test_an_endless_loop_that_gathers_meets_the_limit(nodes, optimize, monkeypatch):
    monkeypatch.setenv("INTERP_MAX_MEMORY", "1_000_000")
    constants = {"yes": np.array(True), "word": np.array("ab", object)}
    model = interp.load(
        parse_model(f"g (float[n] x) => (y) {{ {nodes} }}", **constants), optimize=optimize
    )
    with refused("INTERP_MAX_MEMORY"):
        model.run({"x": np.zeros(10_000, np.float32)})


@pytest.mark.parametrize(
    "step",
    [
        "{new} = Mul({old}, {old})",
        "p{new} = Add({old}, one) q{new} = Mul({old}, p{new}) {new} = Div(q{new}, two)",
        "p{new} = Div({old}, m) {new} = Max(p{new}, n)",
    ],
)
def test_symbolic_sizes_that_double_at_each_node_are_left_to_the_run(step):
    proto = chain(step, 400, "float[a] x, float[b] z", one=i64([1]), two=i64([2]))
    for source, name in (("x", "v0"), ("x", "n"), ("z", "m")):
        proto.graph.node.append(helper.make_node("Shape", [source], [name]))
    model = interp.load(proto)
    assert model.outputs[0].shape == (1,)
    assert_close(model.run({"x": X[:1], "z": X})["v400"], i64([1]))


def test_a_product_of_many_sums_is_planned_for_exact_sizes():
    names = ", ".join(f"d{axis}" for axis in range(14))
    text = f"g (float[{names}] x) => (y) {{ p = Pad(x, pads) y = Flatten <axis = 0> (p) }}"
    model = interp.load(parse_model(text, pads=i64([0] * 14 + [1] * 14)))
    with refused("INTERP_MAX_TERMS"):
        model.infer_shapes()
    y = model.run({"x": np.ones((1,) * 14, np.float32)})["y"]
    assert (y.shape, y.sum()) == ((1, 2**14), 1)
