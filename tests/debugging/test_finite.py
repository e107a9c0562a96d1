import ml_dtypes
import numpy as np
import onnx
import pytest

import interp
from tests.debugging.faults import spoil_fusion
from tests.debugging.graphs import WEIGHTS, X, countdown, layers, load, paddle_case, planted
from tests.helpers import f32, i64, normal

INF, NAN = np.inf, np.nan
MASKED = """g (float[2,3] x, bool[2,3] keep) => (float[2,3] y) {
    [grow] e = Exp(x)
    [mask] m = Where(keep, e, minus)
    [soften] y = Softmax(m)
}"""
KEEP = np.array([[0, 1, 1], [0, 0, 1]], bool)


def check(text, inputs, **constants):
    return interp.check_finite(load(text, **constants), inputs)


def where(found):
    return found.cause, found.step.name, found.origin.value, found.origin.index, found.origin.holds


def test_finite_outputs_are_no_finding():
    assert interp.check_finite(layers(), X) is None
    assert check(MASKED, {"x": normal(2, 3), "keep": KEEP}, minus=f32(-INF)) is None


def test_the_message_has_the_node_the_index_and_the_statistics():
    text = "g (float[3] x) => (float y) { [root] r = Sqrt(x) y = ReduceSum<keepdims=0>(r) }"
    assert str(check(text, {"x": [4, -1, 9]})).splitlines() == [
        'Sqrt "root" makes NaN at [1] of "r".',
        '  input "x": float32[3]  min -1  max 9  mean 4; [1] is -1.0',
        '  output "r": float32[3]  min 2  max 3  mean 2.5  nan 1',
        'The model gives NaN at [] of "y".',
    ]


def test_a_nan_that_is_dropped_is_not_blamed_for_one_that_is_not():
    text = """g (float[3] x, float[3] z) => (float[3] y) {
        [dropped] a = Log(x)  [kept] b = Sqrt(z)  ok = Greater(x, zero)  y = Where(ok, a, b) }"""
    assert check(text, {"x": [-1, 1, 2], "z": [1, -1, -1]}, zero=f32(0)) is None
    found = check(text, {"x": [-1, 1, -2], "z": [1, -1, -1]}, zero=f32(0))
    assert where(found) == ("node", "kept", "b", (2,), "NaN")


def test_only_the_elements_that_reach_the_output_count():
    text = """g (float[2] x) => (float[1] y) {
        [early] a = Sqrt(x)  [late] b = Acos(x)
        both = Concat<axis=0>(a, b)  y = Gather(both, at) }"""
    assert where(check(text, {"x": [-1, 2]}, at=i64([3]))) == ("node", "late", "b", (1,), "NaN")


def test_an_overflow_is_blamed_and_not_the_mask_beside_it():
    found = check(MASKED, {"x": [[0, 0, 0], [0, 0, 100]], "keep": KEEP}, minus=f32(-INF))
    assert where(found) == ("node", "grow", "e", (1, 2), "inf")
    assert 'It becomes NaN in Softmax "soften".' in str(found)


def test_a_row_that_is_all_masked_is_blamed_on_the_softmax():
    inputs = {"x": normal(2, 3), "keep": planted(KEEP, 1, False)}
    found = check(MASKED, inputs, minus=f32(-INF))
    assert where(found) == ("weight", "soften", "minus", (), "-inf")
    assert found.output.index == (1, 0)


@pytest.mark.parametrize("value", [NAN, INF])
def test_a_weight_or_an_input_that_holds_one_is_named(value):
    holds = "inf" if value == INF else "NaN"
    found = interp.check_finite(layers(w1=planted(WEIGHTS["w1"], (2, 5), value)), X, ["h"])
    assert where(found) == ("weight", "first", "w1", (2, 5), holds)
    found = interp.check_finite(layers(), {"x": planted(X["x"], (3, 1), value)}, ["s"])
    assert where(found) == ("input", "first", "x", (3, 1), holds)


def test_an_input_that_is_the_output_has_no_node():
    found = interp.check_finite(layers(), {"x": planted(X["x"], (0, 1), NAN)}, ["x"])
    assert str(found).startswith('The input holds NaN at [0, 1] of "x".')


@pytest.mark.parametrize("op", ["Atanh", "Acosh", "Log", "Reciprocal"])
def test_a_node_that_passes_a_nan_on_is_not_blamed(op):
    text = f"g (float[1] x) => (float[1] y) {{ [root] r = Sqrt(x) y = {op}(r) }}"
    assert check(text, {"x": [-1]}).step.name == "root"


def test_a_nan_in_a_loop_body_is_traced_to_its_iteration():
    found = interp.check_finite(countdown(), {"x": [9, 2.5], "trips": 5})
    assert where(found) == ("node", "root", "root", (1,), "NaN")
    assert (found.step.iteration, found.output.index) == (2, (2, 1))
    assert str(found).startswith('Sqrt "root" in Loop "loop", iteration 2 makes NaN')


def test_a_carried_nan_is_followed_back_through_a_long_loop():
    text = """g (float x) => (float y) { y = Loop(trips, , x) <body =
        b (int64 i, bool c, float v) => (bool c, float w) { [log] w = Log(v) }> }"""
    found = check(text, {"x": 10}, trips=i64(500))
    assert (found.step.name, found.step.iteration) == ("log", 3)


def test_what_a_subgraph_only_passes_on_is_followed_out_of_it():
    text = """g (float[3,2] x) => (float[2] y) {
        [root] r = Sqrt(x)
        y = Scan(zeros, r) <num_scan_inputs = 1, scan_input_directions = [1],
            body = b (float[2] sum, float[2] row) => (float[2] more) { more = Add(sum, row) }> }"""
    found = check(text, {"x": [[1, -1], [1, 1], [1, 1]]}, zeros=f32([0, 0]))
    assert where(found) == ("node", "root", "r", (0, 1), "NaN")


def test_sequences_and_maps_are_looked_into():
    text = """g (float[1,2] x) => (seq(float[1,2]) s, seq(map(int64, float)) m) {
        [root] r = Sqrt(x)  s = SequenceConstruct(x, r)
        m = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 3]>(r) }"""
    for output in "sm":
        found = interp.check_finite(load(text), {"x": [[1, -1]]}, [output])
        assert where(found) == ("node", "root", "r", (0, 1), "NaN")
    assert check(text, {"x": [[1, -1]]}).output.index == (1, 0, 1)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.float8_e5m2])
def test_a_narrow_float_that_overflows(dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    saturate = ", saturate = 0" * (dtype != np.float16)
    text = f"""g (float[2] x) => (float[2] y) {{
        [narrow] h = Cast<to = {code}{saturate}>(x)  y = Cast<to = 1>(h) }}"""
    assert where(check(text, {"x": [1, 1e6]})) == ("node", "narrow", "h", (1,), "inf")


def test_a_nan_that_only_the_optimised_plan_makes(monkeypatch):
    spoil_fusion(monkeypatch, "MatMul", "Tanh", wrong="Sqrt")
    found = interp.check_finite(layers(), X)
    assert (found.cause, found.origin.value, found.origin.holds) == ("optimization", "y", "NaN")
    assert found.step.name == "squash"


def test_a_paddle_weight_is_named(tmp_path):
    model, inputs = paddle_case(tmp_path, "layers", "transformer")
    weight = next(w for w in model.source.weights if w.constant.ndim == 2)
    found = interp.check_finite(
        model, inputs | {weight.name: planted(weight.constant, (1, 2), NAN)}
    )
    assert (found.origin.value, found.origin.index) == (weight.name, (1, 2))
    assert found.step.operator.startswith("matmul")


def test_a_path_is_no_model():
    with pytest.raises(interp.InputError, match=r"takes what interp\.load gives"):
        interp.check_finite("m.onnx", {})
