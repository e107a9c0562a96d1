"""The memory of a large run is given back once runs have become small."""

import threading
from pathlib import Path

import numpy as np
import pytest

import interp
from interp.support.retention import Retention
from tests.cpu.sketch import text_model

LARGE, SMALL = 1 << 30, 1 << 10
STATUS = Path("/proc/self/statm")


def _releases(needs):
    """Return the numbers of the runs before which memory is released."""
    retention, kept, released = Retention(), 0, []
    for number, needed in enumerate(needs):
        if retention.should_release(kept, needed):
            kept = 0
            released.append(number)
        kept = max(kept, needed)
    return released


def test_a_streak_of_small_runs_releases_once():
    assert _releases([LARGE] + [SMALL] * 5000) == [64]


@pytest.mark.parametrize(("period", "most"), [(1, 0), (60, 0), (100, 1), (1000, 2)])
def test_alternating_sizes_settle_on_keeping(period, most):
    assert len(_releases(([LARGE] + [SMALL] * period) * 20)) == most


def test_patience_is_bounded():
    assert len(_releases(([LARGE] + [SMALL] * 1100) * 8)) == 8


def test_sizes_that_differ_little_release_nothing():
    assert _releases([LARGE] + [LARGE // 3] * 5000) == []


def test_a_few_small_runs_release_if_they_are_far_apart(monkeypatch):
    clock = iter(range(0, 1000, 6))
    monkeypatch.setattr("interp.support.retention.time.monotonic", lambda: next(clock))
    assert _releases([LARGE] + [SMALL] * 5) == [3]


def _resident_megabytes():
    return int(STATUS.read_text().split()[1]) >> 8


_RANGE = """n = Size(x); i = Range(zero, n, one); k = Cast<to=1>(i); p = Mul(k, x);
    y = ReduceMax(p)"""


@pytest.mark.skipif(not STATUS.exists(), reason="needs /proc")
@pytest.mark.parametrize(
    "body",
    ["s = Softmax(x); t = Softmax(s); y = ReduceMax(t)", "y = Neg(x)", _RANGE],
    ids=["arena", "recycled results", "arrays made for a size"],
)
def test_a_large_run_is_forgotten(body):
    model = interp.load(text_model("float[n] x", body, zero=np.int64(0), one=np.int64(1)))
    small, large = ({"x": np.ones(size, np.float32)} for size in (8, 12 << 20))
    model.run(small)
    before, last = _resident_megabytes(), model.run(large)["y"][-1]
    assert _resident_megabytes() > before + 40
    for _ in range(100):
        model.run(small)
    assert _resident_megabytes() < before + 16
    assert model.run(large)["y"][-1] == last


def test_the_arenas_of_a_burst_of_threads_go(monkeypatch):
    model = interp.load(text_model("float[n] x", "s = Softmax(x); y = ReduceMax(s)"))
    feeds, memory = {"x": np.ones(1 << 19, np.float32)}, model.backend.memory
    everyone, give_back = threading.Barrier(6), memory.return_arena
    with monkeypatch.context() as patch:
        patch.setattr(memory, "return_arena", lambda arena: (everyone.wait(60), give_back(arena)))
        threads = [threading.Thread(target=model.run, args=[feeds]) for _ in range(6)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(memory._arenas) == 6
    for _ in range(100):
        model.run(feeds)
    assert len(memory._arenas) == 1
