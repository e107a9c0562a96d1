"""Timeouts and Ctrl-C. Each model here would run for ever, or for a long time."""

import os
import signal
import threading

import numpy as np
import pytest

import interp
from interp.runtime.segment import plan_segment
from interp.support import supervision
from tests.cpu.sketch import text_model
from tests.helpers import normal

_LOOP = """y = Loop(trips, , x) < body = again (int64 i, bool c, float[n] a)
    => (bool c, float[n] a) {} >"""


def _endless(optimize=True):
    model = interp.load(text_model("float[n] x, int64 trips", _LOOP), optimize=optimize)
    x = np.float32([1, 2])
    return model, {"x": x, "trips": np.array(2**62)}, {"x": x, "trips": np.array(2)}


def _one_long_step():
    model = interp.load(text_model("float[1, 1, h, w] x, float[1, 1, 63, 63] k", "y = Conv(x, k)"))
    kernel = np.ones((1, 1, 63, 63), np.float32)
    long, short = (np.zeros((1, 1, size, size), np.float32) for size in (12_000, 64))
    return model, {"x": long, "k": kernel}, {"x": short, "k": kernel}


def _suppression(optimize=True):
    """No box overlaps another, so each is compared with all that came before."""
    body = "y = NonMaxSuppression(boxes, scores, most)"
    proto = text_model("float[1, n, 4] boxes, float[1, 1, n] scores", body, most=[2**40])

    def feeds(count):
        boxes = np.arange(count, dtype=np.float32)[None, :, None] + np.float32([0, 0, 1, 1])
        return {"boxes": boxes, "scores": np.ones((1, 1, count), np.float32)}

    return interp.load(proto, optimize=optimize), feeds(1_000_000), feeds(5)


def _recurrence(optimize=True):
    w, r = np.ones((1, 2048, 1), np.float32), np.eye(2048, dtype=np.float32)[None]
    proto = text_model("float[n, 1, 1] x", "y = RNN<hidden_size=2048>(x, w, r)", w=w, r=r)
    long, short = ({"x": np.ones((steps, 1, 1), np.float32)} for steps in (20_000, 3))
    return interp.load(proto, optimize=optimize), long, short


def _integer_product():
    model = interp.load(text_model("int64[n, n] x", "y = MatMul(x, x)"))
    return model, {"x": np.ones((4000, 4000), np.int64)}, {"x": np.ones((3, 3), np.int64)}


_CASES = {
    "loop": _endless,
    "loop as written": lambda: _endless(optimize=False),
    "one native step": _one_long_step,
    "suppression": _suppression,
    "suppression as written": lambda: _suppression(optimize=False),
    "recurrence": _recurrence,
    "recurrence as written": lambda: _recurrence(optimize=False),
    "integer product": _integer_product,
}
CASES = pytest.mark.parametrize("case", _CASES.values(), ids=_CASES)


def _runs_left_behind():
    return [job.ended for job in supervision._running.copy()]


@CASES
def test_a_timeout_stops_the_run_and_leaves_the_model_usable(case):
    model, long, short = case()
    expected = model.run(short)["y"]
    with pytest.raises(interp.RunTimeoutError, match=r"timeout of 0\.05 s"):
        model.run(long, timeout=0.05)
    np.testing.assert_array_equal(model.run(short, timeout=1000)["y"], expected)
    for ended in _runs_left_behind():
        ended.acquire(timeout=10)
    assert not _runs_left_behind()


def test_a_timeout_does_not_wait_for_a_call_that_cannot_be_interrupted(monkeypatch):
    model = interp.load(text_model("float[n, n] x", "d = Neg(x); y = Det(d)"))
    feeds, may_return = {"x": np.eye(2, dtype=np.float32)}, threading.Event()
    model.run(feeds)
    with monkeypatch.context() as patch, pytest.raises(interp.RunTimeoutError):
        patch.setattr(np.linalg, "det", lambda x: may_return.wait(60) and x[0, 0])
        model.run(feeds, timeout=0.1)
    assert _runs_left_behind()
    assert model.run(feeds)["y"] == 1
    may_return.set()


def test_a_plan_that_outlasts_the_timeout_is_finished_for_the_next_run(monkeypatch):
    model = interp.load(text_model("float[n] x", "c = Exp(one); y = Mul(x, c)", one=1.0))
    feeds, may_plan, plans = {"x": np.ones(3, np.float32)}, threading.Event(), []

    def slowly(*arguments):
        may_plan.wait(60)
        plans.append(plan_segment(*arguments))
        return plans[-1]

    monkeypatch.setattr("interp.runtime.plan.plan_segment", slowly)
    with pytest.raises(interp.RunTimeoutError):
        model.run(feeds, timeout=0.1)
    may_plan.set()
    np.testing.assert_allclose(model.run(feeds)["y"], np.e)
    assert len(plans) == 1


def test_an_error_within_a_timeout_reaches_the_caller():
    model = interp.load(text_model("float[n] x, int64 i", "y = Gather(x, i)"))
    with pytest.raises(interp.InputError, match="index 7"):
        model.run({"x": np.ones(3, np.float32), "i": np.array(7)}, timeout=1000)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_recurrence_goes_on_from_round_to_round(monkeypatch, threads):
    monkeypatch.setattr("interp.backends.cpu.rnn.recurrence._MAX_STEPS_PER_TASK", 3)
    body = 'y, h, c = LSTM<hidden_size=4, direction="bidirectional">(x, w, r, , lengths)'
    weights = {"w": normal(2, 16, 3), "r": normal(2, 16, 4)}
    proto = text_model("float[t, n, 3] x, int32[n] lengths", body, "y h c", **weights)
    feeds = {"x": normal(11, 12, 3), "lengths": np.arange(12, dtype=np.int32)}
    expected = interp.load(proto, optimize=False).run(feeds)
    for name, result in interp.load(proto, threads=threads).run(feeds).items():
        np.testing.assert_allclose(result, expected[name], atol=1e-5)


def test_a_suppression_goes_on_from_call_to_call():
    body = "y = NonMaxSuppression(boxes, scores, most, iou)"
    proto = text_model("float[1, n, 4] boxes, float[1, 2, n] scores", body, most=[2**40], iou=0.3)
    rng = np.random.default_rng(0)
    corners = np.tile(rng.integers(0, 200, (1, 5000, 2)), 2) + np.array([0, 0, 3, 3])
    feeds = {"boxes": np.float32(corners), "scores": np.float32(rng.integers(0, 9, (1, 2, 5000)))}
    expected = interp.load(proto, optimize=False).run(feeds)["y"]
    assert len(expected) > 6000  # So many take several calls.
    np.testing.assert_array_equal(interp.load(proto).run(feeds)["y"], expected)


@CASES
def test_ctrl_c_stops_the_run_and_leaves_the_model_usable(case):
    model, long, short = case()
    expected = model.run(short)["y"]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            model.run(long)
    finally:
        signal.signal(signal.SIGINT, before)
    np.testing.assert_array_equal(model.run(short)["y"], expected)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_run_that_pauses_after_every_wave_does_each_task_once(monkeypatch, threads):
    monkeypatch.setattr("interp.support.deadline._POLL_NANOSECONDS", 0)
    body = "a = Add(x, one); b = Softmax(a); c = Add(b, one); y = Transpose(c)"
    model = interp.load(text_model("float[n, n] x", body, one=1.0), threads=threads)
    assert (model.run({"x": np.zeros((2048, 2048), np.float32)})["y"] == 1 + 1 / 2048).all()


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "1", True])
def test_a_timeout_must_be_a_positive_number(timeout):
    model, _, short = _endless()
    with pytest.raises(interp.InputError, match="timeout must be"):
        model.run(short, timeout=timeout)


def test_a_run_beyond_the_memory_limit_is_refused_before_it_starts(monkeypatch):
    model = interp.load(text_model("float[n, 1] x, float[n] z", "y = Add(x, z)"))
    monkeypatch.setenv("INTERP_MAX_MEMORY", "1000000")
    with pytest.raises(interp.InputError, match=r"limit of 1,000,000.*INTERP_MAX_MEMORY"):
        model.run({"x": np.zeros((1000, 1), np.float32), "z": np.zeros(1000, np.float32)})


def test_strings_are_sorted_in_pieces(monkeypatch):
    monkeypatch.setattr("interp.ops.layout.selection._STRINGS_PER_SORT", 3)
    model = interp.load(text_model("string[n] x", "y, first, groups = Unique(x)", "y groups"))
    x = np.array(list("the quick brown fox"), object)
    expected = np.unique(x, return_inverse=True)
    for result, wanted in zip(model.run({"x": x}).values(), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
