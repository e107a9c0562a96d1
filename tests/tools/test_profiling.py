import json
from itertools import pairwise

import numpy as np
import pytest

import interp
from interp.program.steps import StepInfo
from interp.runtime.recording import StepRecord
from interp.tools.profiling.profile import self_seconds
from tests.helpers import i64, normal, parse_model
from tests.paddle.archives import archive_path, read_archive

LAYERS = """g (float[n,8] x) => (y) {
    [one] a = MatMul(x, w) [bias] b = Add(a, c) [act] r = Relu(b)
    [two] m = MatMul(r, v) [soft] y = Softmax(m)
}"""
LOOP = """g (float[2,8] x, int64 n) => (y) {
    [loop] y = Loop(n, , x) <body = b (i, go, s) => (on, t) {
        on = Identity(go) [inner] t = MatMul(s, w)
    }>
}"""
X = {"x": normal(5, 8)}


def layers(**options):
    proto = parse_model(LAYERS, w=normal(8, 16), c=normal(16), v=normal(16, 4))
    return interp.load(proto, threads=1, **options)


def by_name(costs):
    return {cost.name: cost for cost in costs}


def test_a_fused_step_counts_for_its_costliest_node():
    found = interp.profile(layers(), X, runs=3)
    nodes = by_name(found.nodes)
    assert nodes.keys() == {'MatMul "one"', 'MatMul "two"', 'Softmax "soft"'}
    assert nodes['MatMul "one"'].nodes == ('MatMul "one"', 'Add "bias"', 'Relu "act"')
    assert nodes['MatMul "one"'].flops == 2 * 5 * 8 * 16
    assert nodes['Softmax "soft"'].bytes in (80, 160)
    assert by_name(found.operators)["MatMul"].flops == 2 * 5 * 16 * (8 + 4)
    assert all(step.seconds > 0 and step.calls == 1 <= step.tasks for step in found.steps)
    assert found.peak_memory >= 5 * 16 * 4


def test_without_optimisation_each_node_is_a_step():
    found = interp.profile(layers(optimize=False), X, runs=1)
    assert [step.name.split('"')[1] for step in found.steps] == [
        "one",
        "bias",
        "act",
        "two",
        "soft",
    ]
    assert "Bytes moved" not in found.facts()


def test_only_what_the_outputs_need_is_profiled():
    found = interp.profile(layers(), X, iter(["a"]), runs=1)
    assert [cost.nodes for cost in found.nodes] == [('MatMul "one"',)]


def test_a_loops_body_counts_once_for_each_iteration():
    model = interp.load(parse_model(LOOP, w=normal(8, 8)), threads=1)
    nodes = by_name(interp.profile(model, {"x": normal(2, 8), "n": i64(20)}, runs=1).nodes)
    assert nodes['MatMul "inner"'].calls >= 20
    assert nodes['MatMul "inner"'].flops == 20 * 2 * 2 * 8 * 8


def test_arithmetic_on_sizes_that_data_decides():
    text = (
        "g (float[5,8] x, bool[5] keep) => (y) { k = Compress<axis=0>(x, keep) y = MatMul(k, w) }"
    )
    model = interp.load(parse_model(text, w=normal(8, 4)), threads=1)
    found = interp.profile(model, X | {"keep": np.arange(5) < 3}, runs=1)
    assert found.total.flops == 2 * 3 * 8 * 4


def test_a_step_is_not_charged_for_its_subgraphs():
    spans = [(0, 1), (3, 1), (2.5, 2), (5, 2), (2, 6), (8, 1)]
    steps = [StepRecord(StepInfo(None, ()), start, length, 0, 1) for start, length in spans]
    assert self_seconds(steps) == [1, 1, 1, 2, 2, 1]
    assert self_seconds(steps, overhead=0.25) == [1, 1, 0.75, 2, 1.5, 1]


def test_the_trace_has_each_step_in_order(tmp_path):
    interp.profile(layers(), X, runs=2).trace(tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [each["name"] for each in slices] == ['MatMul "one"', 'MatMul "two"', 'Softmax "soft"']
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(slices))


def test_the_trace_follows_the_rules_of_its_format(tmp_path):
    model = interp.load(parse_model(LOOP, w=normal(8, 8)), threads=1)
    found = interp.profile(model, {"x": normal(2, 8), "n": i64(20)}, runs=1)
    found.trace(tmp_path / "t.json")
    document = json.loads((tmp_path / "t.json").read_text())
    assert document["displayTimeUnit"] in ("ms", "ns")
    process, thread, *slices = document["traceEvents"]
    assert [(each["ph"], each["name"], [*each["args"]]) for each in (process, thread)] == [
        ("M", "process_name", ["name"]),
        ("M", "thread_name", ["name"]),
    ]
    assert {(each["ph"], each["pid"], each["tid"]) for each in slices} == {
        ("X", thread["pid"], thread["tid"])
    }
    spans = [(round(1e3 * each["ts"]), round(1e3 * (each["ts"] + each["dur"]))) for each in slices]
    assert spans == sorted(spans, key=lambda span: (span[0], -span[1]))
    assert spans[0][0] == 0
    open_ = []
    for (start, end), each in zip(spans, slices, strict=True):
        open_ = [until for until in open_ if until > start]
        assert start <= end <= min(open_, default=end), "slices of a thread nest or are apart"
        assert len(open_) == (each["name"] == 'MatMul "inner"')
        open_.append(end)
    microseconds = sum(each["dur"] for each in slices[1:])
    inner = by_name(found.nodes)['MatMul "inner"']
    assert microseconds == pytest.approx(1e6 * inner.seconds, abs=1e-3 * len(slices))


def test_paddle_goes_by_its_own_names(tmp_path):
    recording = read_archive(archive_path("control", "2.6.2"))["if-then-while"]
    model = interp.load(recording.write_model(tmp_path), threads=1)
    found = interp.profile(model, {x.name: x.array for x in recording.runs[0][0]}, runs=1)
    assert "while" in by_name(found.operators)
    found.report(tmp_path / "r.html")


def test_a_model_without_steps(tmp_path):
    found = interp.profile(interp.load(parse_model("g (float[5,8] x) => (x) {}")), X, runs=1)
    found.trace(tmp_path / "t.json")
    found.report(tmp_path / "r.html")
    assert found.summary()["flops"] == 0


@pytest.mark.parametrize("options", [{"runs": 0}, {"runs": 1.5}, {"seconds": float("nan")}])
def test_bad_settings_are_refused(options):
    with pytest.raises(interp.InputError, match=next(iter(options))):
        interp.profile(layers(), X, **options)
