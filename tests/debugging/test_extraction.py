import numpy as np
import onnx
import pytest

import interp
from tests.debugging.graphs import X, countdown, layers, load, paddle_case
from tests.helpers import assert_close, f32, i64, ort_model


def names(infos):
    return [info.name for info in infos]


def test_a_part_computes_what_the_whole_does(tmp_path):
    model = layers()
    part, values = model.extract(["s"], ["m"]), model.run(X, ["s", "m"])
    assert list(map(str, part.inputs + part.outputs)) == ["s: float32[n, 6]", "m: float32[n, 3]"]
    assert_close(part.run({"s": values["s"]})["m"], values["m"])
    saved = onnx.load(part.save(tmp_path / "part.onnx").file)
    onnx.checker.check_model(saved, full_check=True)
    assert [node.name for node in saved.graph.node] == ["rectify", "second"]
    assert names(saved.graph.initializer) == ["w2"]
    assert_close(ort_model(saved, {"s": values["s"]})[0], values["m"])
    assert list(model.run(X)) == ["y"]


def test_either_end_may_be_left_out_and_globs_match():
    assert names(layers().extract(outputs="h").inputs) == ["x"]
    assert names(layers().extract("r").outputs) == ["y"]
    assert names(layers().extract("w*", "h").inputs) == ["w1", "x"]


def test_an_input_that_goes_round_the_cut_stays():
    model = load("g (float[2] x) => (float[2] y) { a = Neg(x) b = Exp(a) y = Add(b, x) }")
    part = model.extract("a")
    assert names(part.inputs) == ["a", "x"]
    assert_close(part.run({"a": [0, 0], "x": [1, 2]})["y"], f32([2, 3]))


def test_one_result_of_a_node_is_cut_and_the_other_is_not():
    text = "g (float[4] x) => (float[2] y) { a, b = Split<num_outputs=2>(x) y = Sub(a, b) }"
    assert_close(load(text).extract("a").run({"a": [9, 9], "x": [1, 2, 3, 4]})["y"], f32([6, 5]))


def test_computed_sizes_become_plain_symbols():
    text = """g (float[n] x) => (int64[1,k] z, float[m] y) {
        twice = Concat<axis=0>(x, x)  y = Neg(twice)  found = NonZero(x)  z = Neg(found) }"""
    part = load(text).extract(["twice", "found"])
    assert list(map(str, part.inputs)) == ["twice: float32[twice_0]", "found: int64[1, found_1]"]
    assert_close(part.run({"twice": [1, 2, 3], "found": [[4]]})["z"], i64([[-4]]))


def test_a_weight_that_a_subgraph_reads_becomes_an_input():
    part = countdown().extract("step", "y")
    assert_close(part.run({"step": 2, "x": [9, 7], "trips": 3})["y"], f32([6, 2]))


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (["m"], ["h"], '"m" is not needed to compute "h"'),
        (["w11"], None, 'did you mean "w1"'),
        (None, ["z*"], 'matches "z\\*"'),
        (None, [], "at least one output"),
        ([3], None, "which are strings"),
    ],
)
def test_a_cut_that_cannot_be_made(inputs, outputs, message):
    with pytest.raises(interp.InputError, match=message):
        layers().extract(inputs, outputs)


def test_a_paddle_part_takes_its_lod_from_the_cut(tmp_path):
    model, inputs = paddle_case(tmp_path, "sequences", "two-levels")
    second = model.outputs[1].name
    pooled = next(name for step in model.steps(inputs, [second]) for name in step.outputs)
    values = model.run(inputs, [pooled, second])
    found = model.extract(pooled, second).run({pooled: values[pooled]})
    assert_close(np.asarray(found[second]), np.asarray(values[second]))
