"""Copies that share a step, and results that bypass the caches."""

import numpy as np
import pytest

from interp.backends.cpu.elementwise import tiling as sweeps
from tests.cpu.native import check
from tests.cpu.sketch import quarters, text_model


@pytest.mark.parametrize(("count", "steps"), [(2, 1), (32, 1), (35, 2)])
@pytest.mark.parametrize("inner", [1, 5])
def test_unstacking_reads_its_input_in_few_passes(count, steps, inner):
    names = [f"y{i}" for i in range(count)]
    body = f"{', '.join(names)} = Split<axis=1, num_outputs={count}>(x)"
    proto = text_model(f"float[n, {count}, {inner}] x", body, " ".join(names))
    _, kernels = check(proto, *({"x": quarters(n, count, inner)} for n in (1500, 1)), atol=0)
    assert len(kernels) == steps


@pytest.mark.parametrize("count", [2, 3, 4, 7])
@pytest.mark.parametrize("streamed", [False, True])
def test_deinterleaving_some_of_the_last_axis(monkeypatch, count, streamed):
    monkeypatch.setattr(sweeps, "_STREAMED_BYTES", 1000 if streamed else 2**40)
    names = [f"y{i}" for i in range(count)]
    body = f"rest, {', '.join(names)} = Split<axis=2>(x, sizes)"
    proto = text_model(
        f"int32[n, m, {2 + count}] x", body, " ".join(names), sizes=[2] + [1] * count
    )
    runs = ({"x": quarters(*sizes, 2 + count, dtype=np.int32)} for sizes in ((3, 1111), (2, 16)))
    assert check(proto, *runs, rtol=0, atol=0)[1] == ["deinterleave"]


def test_stacking_is_one_step():
    proto = text_model("float[n, 1] a, float[n, 1] b", "c = Neg(a); y = Concat<axis=1>(c, b, c)")
    _, kernels = check(proto, {"a": quarters(99, 1), "b": quarters(99, 1, seed=1)}, atol=0)
    assert len(kernels) <= 2


@pytest.mark.parametrize("columns", [64, 68, 71, 72])
@pytest.mark.parametrize("last", ["Relu", "Cast<to=3>", "Cast<to=9>", "Cast<to=11>"])
def test_streamed_results_whatever_their_alignment(monkeypatch, last, columns):
    monkeypatch.setattr(sweeps, "_STREAMED_BYTES", 1000)
    monkeypatch.setattr(sweeps, "_STREAMED_ROW_BYTES", 1)
    proto = text_model("float[n, m] x, float[m] b", f"s = Add(x, b); y = {last}(s)")
    runs = ({"x": np.abs(quarters(n, columns)), "b": quarters(columns)} for n in (300, 3))
    check(proto, *runs, rtol=0, atol=0)
