"""Nodes whose results' sizes depend on data."""

import numpy as np

import interp
from interp.runtime.recording import recording
from tests.cpu.sketch import text_model


def test_equal_ones_run_once_and_give_results_of_their_own():
    body = "a = NonZero(x); b = NonZero(x); y = Add(a, b)"
    model = interp.load(text_model("float[n] x", body, "a b y"))
    with recording() as made:
        a, b, y = model.run({"x": np.float32([0, 3, 0, 1])}).values()
    assert (a.tolist(), b.tolist(), y.tolist()) == ([[1, 3]], [[1, 3]], [[2, 6]])
    assert not np.shares_memory(a, b)
    assert sum("NonZero" in step.info.labels[0] for step in made.steps if not step.info.kernel) == 1
