"""What `Model.save` makes of names, declarations and subgraphs."""

import numpy as np
import pytest
from onnx import helper

import interp
from tests.helpers import f32, i64, normal, ort_model, parse_model
from tests.saving import assert_round_trip, checked_save, operators_of

X = normal(2, 3)
YES, NO = np.array(True), np.array(False)


def test_names_dims_and_metadata_are_kept(tmp_path):
    proto = parse_model(
        """g (float[batch, 3] x) => (float[batch, 3] "y:0") {
            [first] "/a b" = Mul(x, w)
            "y:0" = Relu("/a b")
        }""",
        w=f32([1, 2, 3]),
    )
    proto.producer_name, proto.doc_string = "someone", "About it."
    helper.set_model_props(proto, {"labels": "a,b"})
    saved = assert_round_trip(proto, [{"x": X}], tmp_path)
    before, after = interp.load(proto), interp.load(saved)
    assert after.infer_shapes() == before.infer_shapes()
    assert after.source.metadata == before.source.metadata
    assert list(saved.graph.output) == list(proto.graph.output)
    assert [node.name for node in saved.graph.node] == ["first", "Relu_1"]


def test_generated_names_avoid_the_users(tmp_path):
    proto = parse_model(
        """g (float[n, 3, 1] value_1) => (float[n, 3, 1] reshape_1) {
            [same] shape_1 = Softmax(value_1)
            [same] reshape_1 = Softmax(shape_1)
        }""",
        opset=11,
    )
    saved = assert_round_trip(proto, [{"value_1": X[..., None]}], tmp_path)
    assert len({node.name for node in saved.graph.node}) == len(saved.graph.node)
    assert interp.load(saved).infer_shapes()["shape_1"].shape[1:] == (3, 1)


def test_a_name_that_is_not_utf8_is_escaped(tmp_path):
    data = parse_model("g (float[2, 3] x) => (float[2, 3] y) { QQ = Neg(x) y = Abs(QQ) }")
    saved = assert_round_trip(data.SerializeToString().replace(b"QQ", b"Q\xff"), [], tmp_path)
    assert saved.graph.node[0].output == ["Q\\xff"]


def test_an_overridable_weight_is_not_folded(tmp_path):
    proto = parse_model(
        "g (float[2, 3, 2] x, float[3] w, float[1] idle) => (float[2, 3, 2] y) {"
        " y = Add <broadcast=1, axis=1> (x, w) }",
        opset=6,
        w=f32([1, 2, 3]),
        idle=f32([0]),
    )
    x = normal(2, 3, 2)
    saved = assert_round_trip(proto, [{"x": x}, {"x": x, "w": f32([7, 8, 9])}], tmp_path)
    assert interp.load(saved).source.overridable == {"w", "idle"}


def test_outputs_may_be_inputs_and_constants(tmp_path):
    proto = parse_model(
        """g (float[2, 3] x) => (float[2, 3] x, string[1] w, int64 c) {
            c = Constant <value_int=4> ()
        }""",
        w=np.array(["é"], object),
    )
    assert operators_of(assert_round_trip(proto, [{"x": X}], tmp_path)) == []


def test_an_output_of_unknown_rank_has_no_shape(tmp_path):
    proto = parse_model("g (float[n, 3] x) => (float[] y) { t = Squeeze(x) y = Softmax(t) }")
    path = interp.load(proto).save(tmp_path / "m.onnx").file
    assert str(interp.load(path).source.output_hints) == "[float32[...]]"


SUBGRAPHS = {
    "branches that return what they capture": """
        g (float[n, 3] x, bool c) => (float[n, 3] y, float[n, 3] z) {
            t = Neg(x)
            y, z = If(c) <then_branch = a () => (t, t) {},
                          else_branch = b () => (u, u) { u = Add(x, w) }>
        }""",
    "expansions in branches that share names": """
        g (float[n, 3] x, bool c) => (float[n, 3] y) {
            y = If(c) <then_branch = a () => (u) { u = Softmax <axis=0> (x) },
                       else_branch = b () => (u) { v = Mul(x, w) u = LogSoftmax <axis=0> (v) }>
        }""",
    "a loop whose value grows, around a branch": """
        g (float[n, 3] x, bool c) => (float[m, 3] y, float[k, n, 3] all) {
            y, all = Loop(three, c, x) <body = b (i, go, v) => (go, longer, x) {
                more = If(c) <then_branch = t () => (u) { u = Softmax <axis=0> (v) },
                              else_branch = e () => (v) {}>
                longer = Concat <axis=0> (v, more)
            }>
        }""",
    "a sequence that a loop fills": """
        g (float[n, 3] x, bool c) => (seq(float[]) y) {
            empty = SequenceEmpty()
            y = Loop(three, c, empty) <body = b (i, go, s) => (go, t) { t = SequenceInsert(s, x) }>
        }""",
}


@pytest.mark.parametrize("text", SUBGRAPHS.values(), ids=SUBGRAPHS)
def test_subgraphs(text, tmp_path):
    proto = parse_model(text, opset=11, w=f32([1, 2, 3]), three=i64(3))
    runs = [{"x": X, "c": YES}, {"x": X[:1], "c": YES}]
    assert_round_trip(proto, runs + [{"x": X, "c": NO}] * ("Loop" not in text), tmp_path)


def test_a_scan_with_a_batch_axis_becomes_two(tmp_path):
    proto = parse_model(
        """g (float[b, 1] s, float[b, n, 1] x, float[1] k) => (float[b, 1] last, float[b, n, 1] y) {
            last, y = Scan("", s, x) <num_scan_inputs=1, directions=[1], body = f (a, e) => (t, u) {
                t = Add(a, e)
                u = Mul(t, k)
            }>
        }""",
        opset=8,
    )
    assert_round_trip(proto, [{"s": normal(2, 1), "x": X[..., None], "k": f32([2])}], tmp_path)


def test_optionals(tmp_path):
    proto = parse_model(
        "g (optional(float[2, 3]) x) => (bool y, optional(float[2, 3]) z) {"
        " y = OptionalHasElement(x) z = Identity(x) }"
    )
    assert_round_trip(proto, [{"x": X}, {"x": None}], tmp_path)


def test_maps(tmp_path):
    proto = parse_model(
        """g (map(string, float) x) => (seq(map(int64, float)) y) {
            row = ai.onnx.ml.DictVectorizer <string_vocabulary=["a", "b"]> (x)
            y = ai.onnx.ml.ZipMap <classlabels_int64s=[5, 6]> (row)
        }"""
    )
    saved = checked_save(interp.load(proto), tmp_path)
    assert ort_model(saved, {"x": {"b": 2.0}}) == [[{5: 0.0, 6: 2.0}]]
    assert [(entry.domain, entry.version) for entry in saved.opset_import] == [
        ("", 18),
        ("ai.onnx.ml", 1),
    ]
