"""Timeouts and Ctrl-C. Each model here would run for ever, or for many minutes."""

import os
import signal
import threading

import numpy as np
import pytest

import interp
from tests.cpu.sketch import text_model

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


CASES = pytest.mark.parametrize(
    "case",
    [_endless, lambda: _endless(optimize=False), _one_long_step],
    ids=["loop", "loop as written", "one native step"],
)


@CASES
def test_a_timeout_stops_the_run_and_leaves_the_model_usable(case):
    model, long, short = case()
    expected = model.run(short)["y"]
    with pytest.raises(interp.RunTimeoutError, match=r"timeout of 0\.05 s"):
        model.run(long, timeout=0.05)
    np.testing.assert_array_equal(model.run(short, timeout=1000)["y"], expected)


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
    monkeypatch.setattr("interp.ir.deadline._PATIENCE", 0)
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
