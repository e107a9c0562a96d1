import re
import sys
import tracemalloc

import numpy as np
import onnx
import pytest

import interp
from interp.ops.registry import find_operator
from interp.tools.debugging.difference import Tolerance, difference
from interp.tools.debugging.graph_runner import InterpEngine
from tests.debugging.faults import spoil_fusion
from tests.debugging.graphs import (
    COUNTDOWN,
    LAYERS,
    WEIGHTS,
    X,
    countdown,
    layers,
    load,
    paddle_case,
    planted,
)
from tests.helpers import f32, i64, normal, parse_model

CHANGED = planted(WEIGHTS["w1"], (2, 1), 3)
RENAMED = """g (float[n,4] in) => (float[n,3] out) {
    [gemm] a = Gemm(in, k1, k0)
    [max] b = Max(a, zero)
    [product] c = MatMul(b, k2)
    [tanh] out = Tanh(c)
}"""


def renamed(**changes):
    weights = {"k1": WEIGHTS["w1"], "k0": WEIGHTS["b1"], "k2": WEIGHTS["w2"], "zero": f32(0)}
    return load(RENAMED, **weights | changes)


def blamed(found):
    return [node.label for node in found.nodes if node.differs]


@pytest.mark.parametrize("way", ["unoptimized", "onnxruntime"])
def test_a_model_agrees_with_itself(way):
    for found in (interp.compare(way, layers(), X), interp.compare(layers(), way, X)):
        assert (found.differs, found.first, found.cause) == (False, None, None)
        assert [node.value for node in found.nodes] == list("hsrmy")


def test_made_and_inherited_errors_are_told_apart():
    found = interp.compare(layers(), layers(w1=CHANGED), X)
    assert blamed(found) == ['MatMul "first"']
    assert found.first is found.ranked()[0] is found.nodes[0]
    expected, gaps = X["x"] @ WEIGHTS["w1"], abs(X["x"] @ (CHANGED - WEIGHTS["w1"]))
    assert found.first.own.relative == pytest.approx(gaps.max() / abs(expected).max(), 1e-5)
    assert found.first.own.index == (gaps[:, 1].argmax(), 1)
    assert {name: change.index for name, change in found.weights.items()} == {"w1": (2, 1)}
    for later in found.nodes[1:]:
        assert later.own.relative < 1e-6 < 1e-2 < later.total.relative
        assert later.inherited.absolute == pytest.approx(later.total.absolute, 1e-4)


def test_a_second_fault_is_not_hidden_by_the_first():
    found = interp.compare(layers(), layers(w1=CHANGED, w2=WEIGHTS["w2"] * 1.01), X)
    assert blamed(found) == ['MatMul "first"', 'MatMul "second"']
    assert found.nodes[3].own.relative == pytest.approx(0.01, 1e-3)


def test_tolerances_and_chosen_outputs():
    other = layers(w2=WEIGHTS["w2"] * 1.01)
    assert not interp.compare(layers(), other, X, rtol=0.1).differs
    assert not interp.compare(layers(), other, X, atol=1).differs
    assert not interp.compare(layers(), other, X, outputs=["r"]).differs


def test_models_without_a_name_in_common_are_aligned():
    found = interp.compare(layers(), renamed(), X)
    pairs = {node.value: node.reference_value for node in found.nodes}
    assert (pairs, found.differs) == ({"a": "s", "b": "r", "c": "m", "out": "y"}, False)
    assert found.nodes[0].reference_nodes == ('MatMul "first"', 'Add "shift"')


def test_structure_aligns_what_lies_behind_a_fault():
    found = interp.compare(layers(), renamed(k1=CHANGED), {"in": X["x"]})
    assert blamed(found) == ['Gemm "gemm"']
    assert [node.reference_value for node in found.nodes] == ["r", "m", "y"]


def test_names_that_mean_other_values_do_not_mislead():
    swapped = re.sub(r"\b[hs]\b", lambda name: {"h": "s", "s": "h"}[name[0]], LAYERS)
    found = interp.compare(layers(), layers(swapped), X)
    assert not found.differs
    assert [(node.value, node.reference_value) for node in found.nodes[:2]] == [
        ("s", "h"),
        ("h", "s"),
    ]


def test_a_float16_copy_is_judged_by_its_own_precision():
    halves = {name: weight.astype(np.float16) for name, weight in WEIGHTS.items()}
    twin = load(LAYERS.replace("float[", "float16["), **halves)
    assert not interp.compare(layers(), twin, X).first
    assert interp.compare(layers(), twin, X, rtol=1e-5).first.label == 'MatMul "first"'


def test_a_wrong_shape_is_a_difference():
    text = "g (float[2,3] x) => (float[a,b] y) {{ [turn] t = Transpose<perm={}>(x) y = Neg(t) }}"
    found = interp.compare(
        load(text.format([0, 1])), load(text.format([1, 0])), {"x": normal(2, 3)}
    )
    assert blamed(found) == ['Transpose "turn"']
    assert str(found.first.own) == "is float32[3, 2], not float32[2, 3]"


@pytest.mark.parametrize("way", ["unoptimized", "onnxruntime"])
def test_a_fault_that_needs_fusion_is_located(monkeypatch, way):
    spoil_fusion(monkeypatch, "Add", "Relu", wrong="Abs")
    found = interp.compare(way, layers(), X)
    assert (found.cause, blamed(found)) == ("fusion", [])
    assert found.first.nodes == ('Add "shift"', 'Relu "rectify"')


def test_small_errors_that_add_up():
    body = " ".join(f"v{i + 1} = Mul(v{i}, k)" for i in range(6))
    a, b = (load(f"g (float[2] v0) => (float[2] v6) {{ {body} }}", k=f32(k)) for k in (1, 1.00005))
    found = interp.compare(a, b, {"v0": [1, 2]})
    assert (found.cause, found.first, found.outputs[0].differs) == ("accumulation", None, True)


def test_a_tie_that_fusion_rounds_the_other_way_is_no_fault_of_it(monkeypatch):
    """Near 0, Sin and Tanh agree to 3e-5. The first element lies between them."""
    text = """g (float[n] x) => (uint8[n] y) {
        a = Abs(x)  s = Sin(a)  y = QuantizeLinear(s, scale) }"""
    spoil_fusion(monkeypatch, "Abs", "Sin", wrong="Tanh")
    model = load(text, scale=f32(np.sin(0.01) * (1 - 1e-5) / 200.5))
    found = interp.compare("unoptimized", model, {"x": [0.01, 0.005]})
    assert (found.cause, found.outputs[0].error.absolute) == ("accumulation", 1)


def test_a_fault_inside_a_loop_is_found_with_its_iteration():
    reference, candidate = (countdown(text=COUNTDOWN.replace("Sqrt", op)) for op in ("Abs", "Relu"))
    found = interp.compare(reference, candidate, {"x": [9, 2.5], "trips": 5})
    assert str(found.first) == 'Relu "root" in Loop "loop", iteration 2'


def test_onnx_runtime_is_followed_into_a_loop(monkeypatch):
    monkeypatch.setattr(find_operator("Abs"), "eval", lambda _, x: np.maximum(x, 0))
    model = load(COUNTDOWN.replace("Sqrt", "Abs"), optimize=False, step=f32(1))
    found = interp.compare("onnxruntime", model, {"x": [9, 2.5], "trips": 5})
    assert str(found.first) == 'Abs "root" in Loop "loop", iteration 2'


def test_both_sides_get_the_same_random_numbers():
    text = "g (float[8] x) => (float[8] y) { [noise] n = RandomNormalLike(x) y = Add(x, n) }"
    found = interp.compare("onnxruntime", load(text), {"x": normal(8)})
    assert (found.differs, found.random) == (False, ['RandomNormalLike "noise"'])


def test_onnx_runtime_runs_the_file_itself(tmp_path):
    proto = parse_model(LAYERS, **WEIGHTS)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert not interp.compare("onnxruntime", tmp_path / "m.onnx", X).differs


def test_onnx_runtime_runs_the_file_of_a_loaded_model_while_that_is_unchanged(tmp_path):
    """Loading misreads nothing here, so the file is one that ONNX Runtime alone refuses."""
    proto = parse_model(LAYERS.replace("[second]", "[first]"), **WEIGHTS)
    onnx.save(proto, tmp_path / "m.onnx")
    model = interp.load(tmp_path / "m.onnx")
    with pytest.raises(interp.UnsupportedError, match=r"the reference: ONNX Runtime .* same"):
        interp.compare("onnxruntime", model, X)
    onnx.save(parse_model(LAYERS, **WEIGHTS | {"w1": CHANGED}), tmp_path / "other.onnx")
    (tmp_path / "other.onnx").replace(tmp_path / "m.onnx")
    assert not interp.compare("onnxruntime", model, X).differs


def test_onnx_runtime_runs_a_quantised_layer_as_written():
    text = "g (float[n,4] x) => (y) { w = DequantizeLinear(q, s) h = MatMul(x, w) y = Tanh(h) }"
    model = load(text, opset=21, q=(30 * WEIGHTS["w1"]).astype(np.int8), s=f32(0.03))
    assert blamed(interp.compare("onnxruntime", model, X)) == []


def test_values_that_onnx_runtime_cannot_hand_over_are_judged_with_the_next():
    model = load("g (float[n,4] x) => (y) { b = Cast<to=16>(x) c = Cast<to=1>(b) y = Neg(c) }")
    found = interp.compare("onnxruntime", model, X)
    assert ([node.value for node in found.nodes], found.differs) == (["c", "y"], False)


def test_interp_s_own_layer_is_not_taken_for_onnx_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", interp.onnxruntime)
    with pytest.raises(interp.UnsupportedError, match="onnxruntime is interp itself"):
        interp.compare("onnxruntime", layers(), X)


def test_without_onnx_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(interp.UnsupportedError, match="pip install onnxruntime"):
        interp.compare("onnxruntime", layers(), X)


@pytest.mark.parametrize(("family", "name"), [("layers", "convolutions"), ("control", "nested")])
def test_a_paddle_model_agrees_with_its_onnx_export(tmp_path, family, name):
    model, inputs = paddle_case(tmp_path, family, name)
    found = interp.compare("onnxruntime", model, inputs)
    assert not found.differs
    assert len(found.nodes) >= len(model.outputs)


@pytest.mark.parametrize("way", ["unoptimized", "onnxruntime"])
def test_outputs_that_are_weights_or_inputs(way):
    model = load("g (float[3] x) => (y, float[3] k, float[3] x) { y = Add(x, k) }", k=normal(3))
    found = interp.compare(way, model, {"x": normal(3)})
    assert ([y.name for y in found.outputs], found.differs) == (["y", "k", "x"], False)


def test_nodes_that_differ_only_in_name_share_a_plan(monkeypatch):
    def chain(factor, alpha):
        body = " ".join(f"v{i + 1} = LeakyRelu<alpha=0.9>(v{i})" for i in range(8))
        rest = f"a = Mul(v8, j) b = Mul(a, k) y = LeakyRelu<alpha={alpha}>(b)"
        return load(f"g (float[n,4] v0) => (y) {{ {body} {rest} }}", j=f32(2), k=f32(factor))

    prepare, isolated_nodes = InterpEngine.prepare, []

    def counting(engine, part, types, *, isolated):
        isolated_nodes.extend(part.nodes * isolated)
        return prepare(engine, part, types, isolated=isolated)

    monkeypatch.setattr(InterpEngine, "prepare", counting)
    found = interp.compare(chain(2, 0.9), chain(3, 0.5), {"v0": X["x"]})
    assert [node.value for node in found.nodes if node.differs] == ["b", "y"]
    assert (
        len(isolated_nodes) == 3 + 5
    )  # The first node has a plan of its own, over its input's symbols.


def test_a_comparison_as_text_as_data_and_as_a_page(tmp_path):
    found = interp.compare(layers(), renamed(k2=-WEIGHTS["w2"]), X)
    assert str(found).startswith('The first node over the tolerance is MatMul "product"\n')
    assert found.summary()["first"]["reference_value"] == "m"
    found.report(tmp_path / "r.html")
    assert "float32[5, 3]" in (tmp_path / "r.html").read_text()


def test_memory_does_not_grow_with_depth():
    body = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(60))
    model = load(f"g (float[n] v0) => (float[n] v60) {{ {body} }}", optimize=False)
    x = normal(1 << 18)
    tracemalloc.start()
    try:
        assert len(interp.compare(model, model, {"v0": x}).nodes) == 60
        assert tracemalloc.get_traced_memory()[1] < 16 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("unoptimized", "onnxruntime", X), {}, "must be a model"),
        (("unoptimized", None, {}), {}, "the reference: no data was given"),
        (("unoptimized", None, [1]), {}, "a dict by name"),
        (("unoptimized", None, X), {"rtol": -1}, "rtol must be"),
        (("unoptimized", None, X), {"atol": np.nan}, "atol must be"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(interp.InputError, match=message):
        interp.compare(*(layers() if each is None else each for each in arguments), **options)


@pytest.mark.parametrize(
    ("expected", "found", "differs"),
    [
        (f32([np.nan, -np.inf, 1]), f32([np.nan, -np.inf, 1]), False),
        (f32([np.inf, 1]), f32([np.inf, 1.1]), True),
        (f32([1, 1]), f32([1, np.nan]), True),
        (f32([np.inf]), f32([-np.inf]), True),
        (f32([100, 1e-3]), f32([100, 2e-3]), False),
        (i64([2**60]), i64([2**60 + 1]), True),
        (np.array([0], np.uint8), np.array([255], np.uint8), True),
        (np.array([True]), np.array([False]), True),
        (np.array(["a"], object), np.array(["b"], object), True),
        (np.array([1j]), np.array([1j]), False),
        (f32([]), f32([]), False),
        ([f32(1), f32(2)], [f32(1)], True),
        ([{"a": 1.0, "b": 2.0}], [{"b": 2.0, "a": 1.0}], False),
        ({1: 1.0}, {2: 1.0}, True),
        (None, None, False),
    ],
)
def test_what_counts_as_a_difference(expected, found, differs):
    assert Tolerance().is_exceeded_by(difference(expected, found)) == differs
