import threading

import numpy as np
import pytest

import interp
from tests.debugging.graphs import WEIGHTS, X, countdown, layers, load, paddle_case
from tests.helpers import assert_close, f32

NESTED = """g (float[2,2] rows) => (float[2,2] y) {
    [scan] y = Scan(rows) <num_scan_inputs = 1, body = b (float[2] row) => (float[2] out) {
        total = ReduceSum<keepdims = 0>(row)
        positive = Greater(total, zero)
        [choose] out = If(positive) <
            then_branch = t () => (float[2] a) { [keep] a = Identity(row) },
            else_branch = e () => (float[2] b) { [negate] b = Neg(row) }>
    }>
}"""


def test_each_node_comes_with_its_inputs_and_outputs_by_name():
    steps = list(layers().steps(X))
    assert [step.name for step in steps] == ["first", "shift", "rectify", "second", "squash"]
    first = steps[0]
    assert (first.operator, first.label, first.path) == ("MatMul", 'MatMul "first"', ())
    assert list(first.inputs) == ["x", "w1"]
    assert_close(first.outputs["h"], X["x"] @ WEIGHTS["w1"])
    assert_close(steps[-1].outputs["y"], layers().run(X)["y"])


def test_overrides_and_outputs_choose_the_nodes():
    steps = layers().steps({"s": np.ones((1, 6))}, ["m"])
    assert [step.name for step in steps] == ["rectify", "second"]


def test_a_loop_comes_after_its_iterations():
    steps = list(countdown().steps({"x": [5, 10], "trips": 2}))
    assert [(step.name, step.iteration) for step in steps] == [
        *((name, i) for i in range(2) for name in ("keep", "lower", "root")),
        ("loop", None),
        ("double", None),
    ]
    assert str(steps[4]) == 'Sub "lower" in Loop "loop", iteration 1'
    assert_close(steps[4].outputs["w"], f32([3, 8]))


def test_the_path_leads_through_nested_subgraphs():
    steps = load(NESTED, zero=f32(0)).steps({"rows": [[1, 2], [-3, 1]]})
    inner = {step.name: step for step in steps if len(step.path) == 2}
    assert inner["keep"].path == (('Scan "scan"', "body", 0), ('If "choose"', "then_branch", None))
    assert (inner["negate"].path[1].subgraph, inner["negate"].iteration) == ("else_branch", 1)


def test_nothing_runs_ahead_and_a_dropped_iterator_leaves_no_thread():
    steps = countdown().steps({"x": [5, 10], "trips": 2**62})
    assert [next(steps).iteration for _ in range(4)] == [0, 0, 0, 1]
    threads = [each for each in threading.enumerate() if each.name == "interp-steps"]
    del steps
    for thread in threads:
        thread.join(30)
    assert threads
    assert not any(thread.is_alive() for thread in threads)


def test_bad_inputs_fail_at_once_and_a_bad_node_at_its_step():
    with pytest.raises(interp.InputError, match="no data was given"):
        layers().steps({})
    steps = layers(w2=np.ones((5, 3), np.float32)).steps(X)
    assert [next(steps).name for _ in range(3)] == ["first", "shift", "rectify"]
    with pytest.raises(interp.ShapeError, match='MatMul "second"'):
        next(steps)


def test_a_step_cannot_change_the_run():
    with pytest.raises(ValueError, match="read-only"):
        next(layers().steps(X)).outputs["h"][...] = 0


def test_a_node_of_an_old_opset_is_one_step():
    text = "g (float[2,3] x, float[2] b) => (float[2,3] y) { y = Add<broadcast=1, axis=0>(x, b) }"
    (step,) = load(text, opset=6).steps({"x": np.zeros((2, 3)), "b": [1, 2]})
    assert (step.operator, [*step.inputs], [*step.outputs]) == ("Add", ["x", "b"], ["y"])


@pytest.mark.parametrize("version", ["2.6.2", "3.3.1"])
def test_paddle_steps_go_into_its_blocks(tmp_path, version):
    model, inputs = paddle_case(tmp_path, "control", "nested", version)
    steps = list(model.steps(inputs))
    assert any(step.iteration == 1 for step in steps)
    assert all(step.operator.islower() for step in steps)
    made = {name: x for step in steps if not step.path for name, x in step.outputs.items()}
    for name, result in model.run(inputs).items():
        assert_close(made[name], result)
