"""Graphs with so many breaks that each segment is looked for among the next few nodes only."""

import gc
import random
import sys
import weakref

import numpy as np
import onnx
import pytest

import interp
from benchmarks.long_graphs import long_graph
from interp.passes import partition, window
from interp.runtime.dispatch import DispatchCache
from interp.runtime.plan import Plan
from tests.cpu.sketch import quarters, seeded, text_model
from tests.helpers import assert_close
from tests.passes.planning import Definitions, count, planned

_KINDS = ("sizes", "weights", "shapes", "live", "branches", "loops")
_X = {"v0": quarters(3, 4)}


@pytest.fixture
def rests(monkeypatch):
    """What each segment that is planned leaves to do."""
    found = []

    def recorded(*arguments):
        rest, types = window.next_window(*arguments)
        found.append(rest)
        return rest, types

    monkeypatch.setattr(partition, "next_window", recorded)
    return found


@pytest.fixture
def narrow(monkeypatch):
    """Windows of a node or a few, from the first break on."""
    monkeypatch.setattr(window, "_FIRST_CREDIT", 0)
    monkeypatch.setattr(window, "_LEAST_WINDOW", 1)


def _has_backlog(rests):
    return any(rest.backlog.stretches for rest in rests)


@pytest.mark.parametrize("kind", _KINDS)
def test_windows_and_live_values_add_up_to_a_multiple_of_the_graph(kind, rests):
    content = long_graph(kind, 900)
    run = planned(interp.load(content), Definitions())
    assert_close(run(_X), list(interp.load(content, optimize=False).run(_X).values()))
    assert _has_backlog(rests)
    assert sum(len(rest.nodes) for rest in rests) < 24 * 900
    assert sum(len(rest.inputs) + len(rest.outputs) for rest in rests) < 12 * 900
    assert max(len(part) for rest in rests for part in rest.backlog) < 8


def test_a_graph_with_thirty_breaks_in_a_row_is_cut_only_at_them(rests):
    planned(interp.load(long_graph("weights", 7 * 30)), Definitions())(_X)
    assert len(rests) == 31
    assert not _has_backlog(rests)


def test_no_window_ends_within_a_long_stretch_without_breaks(rests):
    lines = [
        f"k{i} = NonZero(v{i}); c{i} = Cast<to=1>(k{i}); v{i + 1} = ReduceMax(c{i})"
        for i in range(200)
    ]
    lines += [f"v{i + 1} = Cos(v{i})" for i in range(200, 1200)]
    model = interp.load(text_model("float[n, 4] v0", ";".join(lines), "v1200"))
    planned(model, Definitions())(_X)
    assert _has_backlog(rests)
    assert len(rests) == 200 + 1


def _tangle(seed):
    """Return a model whose nodes read any earlier values, and the names of its float vectors."""
    chance, names, lines = random.Random(seed), ["x", "c"], []
    for i in range(14):
        a, b, y = chance.choice(names), chance.choice(names), f"y{i}"
        total = f"s{i} = ReduceSum({b})"
        size = f"s{i} = Shape({b}); f{i} = Cast<to=1>(s{i})"
        branches = (
            f"then_branch = t () => (float p{i}) {{ p{i} = Neg({a}) }}, "
            f"else_branch = e () => (float q{i}) {{ q{i} = Abs({b}) }}"
        )
        forms = [
            f"m{i} = Greater({a}, zero); {y} = Compress({a}, m{i})",
            f"{y}, i{i} = Unique({a})",
            f"{total}; {y} = Sub(s{i}, {a})",
            f"{size}; {y} = Sub(f{i}, {a})",
            f"{y} = Concat<axis=0>({a}, {b})",
            f"{total}; m{i} = Less(s{i}, zero); {y} = If(m{i}) <{branches}>",
        ]
        lines.append(chance.choice(forms))
        names.append(y)
    outputs = " ".join([*chance.sample(names[1:-1], 4), names[-1]])
    return text_model("float[n] x", ";".join(lines), outputs, c=quarters(3), zero=0.0), names


@seeded(0.5)
def test_narrow_windows_change_no_result(seed, narrow):
    proto, names = _tangle(seed)
    model, plain = interp.load(proto), interp.load(proto, optimize=False)
    graph, cache = model.source.graph, DispatchCache()
    overridden = [value for value in graph.values() if value.name == names[2 + seed % 12]]
    for given in ([], overridden):
        part = graph.cut([*graph.inputs, *given], graph.outputs)
        plan = Plan(part, [graph.inputs[0].type] * len(part.inputs), Definitions())
        for size in (5, 0, 1, 7, 5):
            data = [quarters(size, seed=seed + i) for i in range(len(part.inputs))]
            feeds = {value.name: x for value, x in zip(part.inputs, data, strict=True)}
            assert_close(plan.run(data, cache), list(plain.run(feeds).values()), rtol=0, atol=0)


@pytest.mark.parametrize(("last", "fused"), [("Neg", 1), ("Floor", 0)])
def test_a_decision_in_the_backlog_keeps_a_fusion_out_of_the_window(
    last, fused, monkeypatch, rests
):
    monkeypatch.setattr(window, "_FIRST_CREDIT", 0)
    lines = ["t = Neg(x); u = Unique(t); m = ReduceMax(u, axes); d = Sub(u, m); e = Exp(d)"]
    lines += ["s = ReduceSum(e, axes); v0 = Div(e, s); w = Unique(u)"]
    lines += [f"v{i + 1} = Sin(v{i})" for i in range(40)] + [f"y = {last}(v40)"]
    proto = text_model("float[n] x", ";".join(lines), "y w", axes=[0])
    model, backend = interp.load(proto), Definitions()
    planned(model, backend)({"x": quarters(9)})
    assert rests[0].backlog.stretches
    assert count(backend.graphs[1], "Softmax") == fused


def test_stored_plans_keep_their_backlog(narrow, rests, tmp_path, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path / "cache"))
    path, other = tmp_path / "m.onnx", {"v0": np.float32([[-np.inf] * 4, [1, 2, 3, 4]])}
    path.write_bytes(long_graph("live", 70))
    plain = interp.load(path, optimize=False)
    interp.load(path).run(_X)
    assert _has_backlog(rests)
    rests.clear()
    warm = interp.load(path)
    assert_close(warm.run(_X), plain.run(_X))
    assert not rests
    assert_close(warm.run(other), plain.run(other))


@pytest.mark.parametrize("kind", ["weights", "live"])
def test_an_inspection_plans_every_node(kind, narrow):
    content = long_graph(kind, 70)
    model = interp.load(content)
    steps = interp.inspect(model).steps
    expected = sum(node.op_type == "Compress" for node in onnx.load_from_string(content).graph.node)
    assert sum(step.labels[0].startswith("Compress") for step in steps) == expected


def test_a_long_chain_of_plans_is_freed_without_deep_recursion(monkeypatch):
    unraisable = []
    monkeypatch.setattr(sys, "unraisablehook", unraisable.append)
    graph, cache = interp.load(long_graph("branches", 3600)).source.graph, DispatchCache()
    plan = last = Plan(graph, [value.type for value in graph.inputs], Definitions())
    plan.run([_X["v0"]], cache)
    while rest := last._specialisations[0].rest:
        last = rest
    last = weakref.ref(last)
    gc.disable()
    try:
        del plan
        assert last() is None
    finally:
        gc.enable()
    assert not unraisable
