"""Loops over long sequences give the right items, with work that is linear in their length."""

from collections import Counter

import numpy as np
import pytest

import interp
from interp.ir.types import TensorType
from interp.ops.training.accumulation import Accumulate, ZerosLike
from interp.support import persistent
from interp.support.limits import RUN_MEMORY
from tests.helpers import assert_close, i64, normal, parse_model

SPLIT = "s0 = SplitToSequence <keepdims = 0> (x)"
EMPTY = "s0 = SequenceEmpty()"
STACK = "y = ConcatFromSequence <axis = 0, new_axis = 1> (last)"


def editing(start, edit):
    return f"""{start} last = Loop(n, "", s0) <body = b (i, k, s) => (k, t) {{ {edit} }}> {STACK}"""


CASES = {
    "append": (editing(EMPTY, "t = SequenceInsert(s, v)"), lambda x, v: 0 * x + v),
    "prepend": (
        editing(f"{EMPTY} rows = SplitToSequence <keepdims = 0> (x)",
                "row = SequenceAt(rows, i) t = SequenceInsert(s, row, zero)"),
        lambda x, v: x[::-1],
    ),
    "queue": (
        editing(SPLIT, """row = SequenceAt(s, zero) rest = SequenceErase(s, zero)
            new = Mul(row, v) t = SequenceInsert(rest, new)"""),
        lambda x, v: x * v,
    ),
    "overwrite, as Paddle's arrays do": (
        editing(SPLIT, """row = SequenceAt(s, i) new = Mul(row, v)
            longer = SequenceInsert(s, new, i) length = SequenceLength(s) inside = Less(i, length)
            t = If(inside) <
                then_branch = a () => (u) { next = Add(i, one) u = SequenceErase(longer, next) },
                else_branch = e () => (w) { w = Identity(longer) }>"""),
        lambda x, v: x * v,
    ),
    "an inner loop": (
        editing(SPLIT, """t = Loop(one, "", s) <body = c (j, l, p) => (l, q) {
            row = SequenceAt(p, zero) rest = SequenceErase(p, zero) q = SequenceInsert(rest, row)
        }>"""),
        lambda x, v: x,
    ),
    "captured by a Scan": (
        f"""{SPLIT} all = Range(zero, n, one) y = Scan(all) <num_scan_inputs = 1,
            body = b (i) => (row) {{ row = SequenceAt(s0, i) }}>""",
        lambda x, v: x,
    ),
    "captured by a SequenceMap": (
        f"""{SPLIT} last = SequenceMap(s0) <body = b (row) => (t) {{
            first = SequenceAt(s0, zero) t = Add(row, first) }}> {STACK}""",
        lambda x, v: x + x[0],
    ),
}  # fmt: skip


def load(case, **options):
    text = f"g (int64 n, float[m, 2] x, float[2] v) => (y) {{ {CASES[case][0]} }}"
    return interp.load(parse_model(text, zero=i64(0), one=i64(1)), **options)


def feeds_for(n):
    return {"n": i64(n), "x": normal(n, 2), "v": normal(2)}


@pytest.fixture
def assert_linear(monkeypatch):
    """Counts the calls of what is done for each item where a whole sequence is walked."""
    counts = Counter()

    def count(owner, name):
        original = getattr(owner, name)

        def counted(*arguments, **keywords):
            counts[owner, name] += 1
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, counted)

    for each in (
        (TensorType, "of"),
        (ZerosLike, "eval"),
        (Accumulate, "eval"),
        (persistent, "_leaf"),
    ):
        count(*each)

    def check(run):
        counts.clear()
        run(40)
        few = counts.copy()
        run(100)
        assert all(many <= 3 * few[key] + 1000 for key, many in (counts - few).items())

    return check


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_the_work_is_linear(case, optimize, assert_linear):
    model, feeds = load(case, optimize=optimize), feeds_for(40)
    assert_close(model.run(feeds)["y"], CASES[case][1](feeds["x"], feeds["v"]))
    assert_linear(lambda n: model.run(feeds_for(n)))


@pytest.mark.parametrize("case", CASES)
def test_the_backward_pass_is_right_and_linear(case, assert_linear):
    model = load(case)

    def backward(n):
        return model.backward(feeds_for(n), {"y": normal(n, 2, seed=1)})

    grads, feeds = backward(40), feeds_for(40)
    for name in ("x", "v"):  # Each case is linear in either.
        direction = normal(*feeds[name].shape, seed=2)
        moved = feeds | {name: feeds[name] + direction}
        change = CASES[case][1](moved["x"], moved["v"]) - CASES[case][1](feeds["x"], feeds["v"])
        expected = (change * normal(40, 2, seed=1)).sum()
        assert (grads[name] * direction).sum() == pytest.approx(expected, abs=1e-3)
    assert_linear(backward)


@pytest.mark.parametrize("optimize", [False, True])
def test_callers_get_lists_and_keep_their_own(optimize):
    proto = parse_model(
        """g (int64 n, seq(float) s0, float[2] v) => (last) {
            last = Loop(n, "", s0) <body = b (i, k, s) => (k, t) { t = SequenceInsert(s, v) }>
        }"""
    )
    model, given = interp.load(proto, optimize=optimize), list(normal(50, 2))
    feeds = {"n": i64(3), "s0": given, "v": normal(2)}
    last = model.run(feeds)["last"]
    assert type(last) is list and len(given) == 50
    assert_close(last, [*given, *[normal(2)] * 3])
    assert all(type(y) is list for step in model.steps(feeds) for y in step.outputs.values())


def test_a_sequence_cannot_outgrow_the_memory_of_a_run(monkeypatch):
    monkeypatch.setenv(RUN_MEMORY.variable, "100000")
    with pytest.raises(interp.Error, match=RUN_MEMORY.variable):
        load("append").run(feeds_for(1) | {"n": np.array(10**9)})
