"""Small versions of `benchmarks/scale.py`. They count calls and bytes, not seconds."""

import inspect
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from benchmarks import scale
from benchmarks.long_graphs import LAYERS, long_graph
from interp.formats import folder
from interp.passes import window
from interp.support import folding

X = {"v0": np.ones((3, 4), np.float32)}


@contextmanager
def shallow_stack():
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 150)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def calls_by_stage(kind, length, path):
    content, calls, found = long_graph(kind, length), 0, {}

    def count(*_):
        nonlocal calls
        calls += 1

    sys.settrace(count)
    try:
        for stage in scale.stages(content, X, path):
            found[stage], calls = calls, 0
    finally:
        sys.settrace(None)
    return found


@pytest.mark.parametrize("kind", LAYERS)
def test_each_stage_does_linear_work_and_never_recurses_along_the_graph(
    kind, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        window, "_FIRST_CREDIT", 1
    )  # So that short graphs are planned as long ones.
    list(scale.stages(long_graph(kind, 32), X, tmp_path / "m.onnx"))  # Imports and compiles.
    # A softmax looks at a bounded number of the nodes after it.
    lengths = (256, 1024) if kind == "softmax" else (64, 256)
    with shallow_stack():
        short, long = (calls_by_stage(kind, length, tmp_path / "m.onnx") for length in lengths)
    assert list(long) == ["load", "infer", "save", "run", "again", "backward"]
    for stage, calls in long.items():
        assert calls < 4.2 * short[stage], stage


def memory_as_if_large(layout):
    folder._LARGE_FILE = folding._LEAST_PRIVATE = 0
    return scale.measure_memory(120_000_000, layout)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("layout", scale.LAYOUTS.values(), ids=scale.LAYOUTS)
def test_a_large_model_loads_runs_and_saves_in_little_more_than_its_size(layout):
    assert scale.in_own_process(memory_as_if_large, layout) < 1.3
