"""Calls like an earlier one skip the checks, and must behave as if they had not."""

import threading

import numpy as np
import pytest

import interp
from interp.runtime.recording import recording
from tests.cpu.sketch import text_model
from tests.helpers import node_model

_BRANCHES = """is_fast = Greater(rate, limit); y = If(is_fast) <
    then_branch = yes () => (float[n] a) { a = Mul(x, x) },
    else_branch = no () => (float[n] b) { b = Neg(x) } >"""


def _branching():
    return interp.load(text_model("float[n] x, int64 rate", _BRANCHES, limit=np.int64(3)))


def test_each_call_reads_its_own_arrays_in_any_layout():
    model = interp.load(text_model("float[n, n] x, float[n, n] z", "y = Sub(x, z)"))
    x = np.arange(16, dtype=np.float32).reshape(4, 4)
    unaligned = np.frombuffer(b"?" + x.tobytes(), np.float32, offset=1).reshape(4, 4)
    givens = [x, x + 1, x.T, x[::-1], unaligned, x.astype(">f4"), x.astype(float), x.tolist()]
    results = [model.run({"x": given, "z": x})["y"] for given in givens * 2]
    results.append(model.run({"z": x, "x": x + 2})["y"])
    for result, given in zip(results, [*givens, *givens, x + 2], strict=True):
        np.testing.assert_array_equal(result, np.asarray(given) - x)


def test_bad_data_is_still_refused():
    model = interp.load(text_model("int64[2] i", "y = Gather(w, i)", w=np.float32([5, 6, 7])))
    for _ in range(2):
        assert model.run({"i": np.array([2, 0])})["y"].tolist() == [7, 5]
    with pytest.raises(interp.InputError, match="index 3"):
        model.run({"i": np.array([3, 0])})
    with pytest.raises(interp.InputError, match="size 2"):
        model.run({"i": np.array([1])})


def test_an_input_that_chooses_a_branch_is_heeded_on_every_call():
    model, x, rate = _branching(), np.float32([2, 3]), np.array(0)
    for rate[()] in [*range(8), 0, 0, 7, 7, 1, 1]:
        expected = x * x if rate > 3 else -x
        np.testing.assert_array_equal(model.run({"x": x, "rate": rate})["y"], expected)


def test_a_branch_that_an_input_chooses_runs_without_its_if():
    with recording() as made:
        _branching().run({"x": np.float32([2, 3]), "rate": np.array(5)})
    assert [step.info.kernel for step in made.steps] == ["formula"]


def test_large_results_are_reused_only_once_they_are_dropped():
    model = interp.load(text_model("float[n] x", "y = Neg(x)"))
    x = np.ones(9 << 20, np.float32)
    model.run({"x": x})
    kept = model.run({"x": x})["y"][-4:].reshape(2, 2)
    x[:] = 2
    dropped = model.run({"x": x})["y"].ctypes.data
    assert model.run({"x": x})["y"].ctypes.data == dropped
    assert (kept == -1).all()


def test_a_fifth_choice_of_branch_does_not_take_over_from_the_first_four():
    model, x = _branching(), np.float32([2, 3])
    for rate in range(5, 11):
        model.run({"x": x, "rate": np.array(rate)})
    with recording() as made:
        model.run({"x": x, "rate": np.array(5)})
    assert [step.info.kernel for step in made.steps] == ["formula"]


def test_calls_outlive_the_plans_that_they_came_from(monkeypatch):
    body = "; ".join(f"v{i + 1} = Sin(v{i})" for i in range(20))
    model, feeds = interp.load(text_model("float[4] v0", body, "v20")), {"v0": np.ones(4, "f")}
    first = [model.run(feeds, [f"v{i + 1}"]) for i in range(20)]
    monkeypatch.setattr("interp.runtime.plan.plan_segment", lambda *_: pytest.fail("planned again"))
    np.testing.assert_equal([model.run(feeds, [f"v{i + 1}"]) for i in range(20)], first)


def test_a_plan_that_nothing_leads_to_is_freed():
    body = "; ".join(f"v{i + 1} = Sin(v{i})" for i in range(20))
    model = interp.load(text_model("float[1] v0", body, "v20"))
    for i in range(20):
        model.run({"v0": [1.0]}, [f"v{i + 1}"])
    assert len(model.dispatch._segments) == 16


def test_a_definition_that_was_quick_once_is_still_stopped():
    may_end = threading.Event()

    @interp.custom_op("repeated::Wait", shapes=lambda x: [x])
    def wait(x):
        may_end.wait(60 * float(x[0]))
        return x + 1

    model = interp.load(node_model("repeated::Wait", [np.float32([0])])[0])
    for _ in range(3):
        model.run({"x0": np.float32([0])}, timeout=60)
    with pytest.raises(interp.RunTimeoutError):
        model.run({"x0": np.float32([1])}, timeout=0.05)
    may_end.set()
