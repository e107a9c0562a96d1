"""A plan serves many shapes, and is made again only for those that break its bets."""

import numpy as np
import pytest

import interp
from interp.backends.cpu.backend import CpuBackend
from interp.support.progress import on_compile
from tests.cpu.native import Native
from tests.cpu.sketch import quarters, text_model
from tests.helpers import assert_close, f32

FAR = [2**63 - 1]


@pytest.fixture
def lowered(monkeypatch):
    """The graphs of all segments that are planned."""
    graphs, lower = [], CpuBackend.lower
    monkeypatch.setattr(
        CpuBackend, "lower", lambda self, g, *more: graphs.append(g) or lower(self, g, *more)
    )
    return graphs


class Checked(Native):
    """Holds each run to the graph as written."""

    def __init__(self, *text, **constants):
        self._plain = interp.load(text_model(*text, **constants), optimize=False)
        super().__init__(self._plain, threads=2)

    def run(self, **feeds):
        assert_close(self(feeds), list(self._plain.run(feeds).values()))


def test_a_new_shape_plans_and_compiles_nothing(lowered):
    body = """e = Gather(table, ids); shape = Shape(ids); length = Gather(shape, one);
        places = Range(zero, length, one); p = Gather(table, places); s = Add(e, p);
        n = LayerNormalization(s, scale); q = MatMul(n, w); k = Transpose<perm=[0, 2, 1]>(n);
        scores = MatMul(q, k); a = Softmax(scores); y = MatMul(a, n)"""
    weights = {"table": quarters(90, 24), "w": quarters(24, 24) / 8, "scale": quarters(24)}
    plan, compiled = Checked("int64[b, t] ids", body, zero=0, one=1, **weights), []
    plan.run(ids=np.zeros((1, 1), np.int64))
    with on_compile(compiled.append):
        for length in [*range(1, 90), 2, 1]:  # There are more of them than bindings are kept.
            plan.run(ids=np.arange(length) % np.arange(5, 6 + length % 4)[:, None])
    assert (len(lowered), compiled) == (1, [])
    assert "numpy" not in plan.kernels


def test_sizes_of_one_that_broadcast_get_plans_of_their_own(lowered):
    plan = Checked("float[a, b] x, float[c, d] z", "y = Sub(x, z)")
    pairs = [((3, 4), (3, 4)), ((1, 4), (3, 4)), ((3, 4), (3, 1)), ((3, 1), (1, 5))]
    for x, z in pairs:
        plan.run(x=quarters(*x), z=quarters(*z, seed=1))
    lowered.clear()
    for x, z in [((1, 1), (1, 1)), ((9, 1), (1, 2)), ((1, 7), (2, 7)), ((6, 2), (6, 1)), *pairs]:
        plan.run(x=quarters(*x), z=quarters(*z, seed=1))
    assert not lowered


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("y = Add(x, z)", (3, 4), (5, 4)),
        ("y = MatMul(x, z)", (4, 2), (3, 2)),
        ("y = Concat<axis=0>(x, z)", (2, 4), (2, 5)),
        ("s = Shape(x); y = Reshape(z, s)", (2, 6), (2, 5)),
        ("s = Shape(x); y = Expand(z, s)", (3, 4), (2, 4)),
        ("y = LayerNormalization(x, z)", (3, 4), (3, 2)),
        ("s = Squeeze(z, first); y = Add(x, s)", (1, 4), (2, 4)),
        ("t = Add(x, z); y = Shape(t)", (3, 4), (5, 4)),
    ],
)
def test_sizes_that_break_a_requirement_never_reach_a_kernel(body, good, bad):
    plan, x = Checked("float[a, b] x, float[c, d] z", body, first=[0]), quarters(3, 4)
    plan.run(x=x, z=quarters(*good))
    with pytest.raises(interp.ShapeError):
        plan({"x": x, "z": quarters(*bad)})
    plan.run(x=x, z=quarters(*good))


def test_sizes_of_one_name_need_not_be_equal():
    plan = Checked("float[n] x, float[n] z", "a = Neg(z); y = Concat<axis=0>(x, a)")
    for n, m in [(3, 3), (3, 5), (4, 5), (2, 7), (6, 6), (2, 0), (0, 2), (2, 1)]:
        plan.run(x=quarters(n), z=quarters(m))


@pytest.mark.parametrize("sizes", [(0, 1, 2), (1, 5), (1, 0, 5)])
def test_a_plan_for_empty_tensors_does_not_keep_full_ones_from_the_kernels(sizes):
    body = "rest = Slice(x, one, far); a = Neg(rest); y = Concat<axis=0>(x, a)"
    plan = Checked("float[n] x", body, one=[1], far=FAR)
    for n in sizes:
        plan.run(x=quarters(n))
    assert "numpy" not in plan.kernels
    for n in sizes:
        plan.run(x=quarters(n))


def test_more_variants_than_are_kept():
    """A size that is worked out to be 1, and then broadcast, is planned for exact sizes."""
    body = "n = Shape(x); last = Sub(n, m); part = Slice(x, last, far); y = Add(part, z)"
    plan = Checked("float[n] x, float[m] z, float[k] u", "m = Shape(u); " + body, far=FAR)
    for n in [*range(2, 22)] * 2:
        plan.run(x=quarters(n), z=quarters(n + 1), u=quarters(1))
        plan.run(x=quarters(n), z=quarters(2), u=quarters(2))


def test_an_input_of_unknown_rank():
    proto = text_model("float[1] x", "a = Softmax(x); y = Transpose(a)")
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    model, plain = interp.load(proto), interp.load(proto, optimize=False)
    for shape in [(3,), (3, 4), (4,), (2, 3, 4), (5, 4), (5, 1), (0, 4), (3,)]:
        feeds = {"x": quarters(*shape)}
        assert_close(model.run(feeds)["y"], plain.run(feeds)["y"])


def _with_positives(count, size=9):
    return f32(np.where(np.arange(size) < count, np.arange(size) + 1, -1))


def test_kernels_follow_a_size_that_depends_on_data(lowered):
    body = """keep = Greater(x, limit); kept = Compress(x, keep); column = Unsqueeze(kept, one);
        table = Mul(column, x); y = Softmax(table); z = Shape(x)"""
    plan = Checked("float[n] x", body, "y z", limit=0.0, one=[1])
    plan.run(x=_with_positives(4))
    assert plan.kernels[:2] == ["formula", "numpy"]
    assert "numpy" not in plan.kernels[2:]
    for count, size in [(9, 9), (1, 9), (2, 30), (1, 1), (17, 20)]:
        plan.run(x=_with_positives(count, size))
    assert len(lowered) == 2
    for count, size in [(0, 9), (3, 9), (0, 0), (0, 1), (5, 6)]:
        plan.run(x=_with_positives(count, size))


def test_two_sizes_from_data_are_equal_only_by_chance():
    body = """p = Greater(x, limit); q = Greater(z, limit); a = Compress(x, p); b = Compress(z, q);
        y = Add(a, b)"""
    plan = Checked("float[n] x, float[n] z", body, limit=0.0)
    for n, m in [(3, 3), (1, 3), (3, 1), (0, 1), (0, 0), (4, 4)]:
        plan.run(x=_with_positives(n), z=_with_positives(m))
    with pytest.raises(interp.ShapeError, match="Add"):
        plan({"x": _with_positives(4), "z": _with_positives(2)})


def test_shapes_that_are_inputs():
    body = "a = Neg(x); r = Reshape(a, shape); t = Transpose(r); y = Softmax(t)"
    plan = Checked("float[12] x, int64[k] shape", body)
    for shape in [[3, 4], [4, 3], [12], [2, -1, 2], [1, 12], [3, 4]]:
        plan.run(x=quarters(12), shape=np.array(shape))


def test_a_loop_whose_state_grows_is_not_planned_for_each_step(lowered):
    body = """y = Loop<body = b (int64 i, bool go, float[] past) => (bool on, float[] more) {
        on = Identity(go); joined = Concat<axis=0>(past, x); more = Tanh(joined)
        }>(trips, "", start)"""
    plan = Checked("float[n] x, int64 trips", body, start=f32([]))
    plan.run(x=quarters(3), trips=np.array(4))
    lowered.clear()
    plan.run(x=quarters(3), trips=np.array(80))
    assert not lowered
    for n, trips in [(2, 3), (3, 0), (0, 2), (1, 5)]:
        plan.run(x=quarters(n), trips=np.array(trips))


def test_a_size_from_data_inside_a_body_may_be_zero():
    body = """totals, counts = Loop<
        body = b (int64 i, bool go) => (bool on, float[] sum, int64 size) {
        on = Identity(go); row = Gather(x, i); keep = Greater(row, limit);
        kept = Compress(row, keep); squares = Mul(kept, kept); sum = ReduceSum(squares);
        size = Size(kept) }>(trips, ""); y = Neg(totals)"""
    plan = Checked("float[n, 9] x, int64 trips", body, "y counts", limit=0.0)
    for counts in [(3, 0, 1, 9, 0), (0, 0), (1,)]:
        plan.run(x=np.stack(list(map(_with_positives, counts))), trips=np.array(len(counts)))


def test_a_size_from_data_that_leaves_a_branch_may_be_zero():
    body = """found = If<then_branch = a () => (int64[] r) { r = NonZero(x) },
        else_branch = b () => (int64[] r) { r = NonZero(x) }>(flag);
        shape = Shape(found); y = Min(shape, one); z = Neg(found)"""
    plan = Checked("float[n] x, bool flag", body, "y z", one=[1])
    for x in [[1, 2, 0], [0, 0, 0], [0, 1, 0]]:
        plan.run(x=f32(x), flag=np.array(True))


def test_only_a_branch_that_is_taken_must_fit():
    body = """y = If<then_branch = a () => (float[] r) { r = MatMul(x, w) },
        else_branch = b () => (float[] r) { r = Neg(x) }>(flag)"""
    plan = Checked("float[n] x, bool flag", body, w=quarters(4, 2))
    for n, flag in [(3, False), (4, True), (4, False), (5, False)]:
        plan.run(x=quarters(n), flag=np.array(flag))
    with pytest.raises(interp.ShapeError, match="MatMul"):
        plan({"x": quarters(5), "flag": np.array(True)})


def test_a_body_sees_the_sizes_of_each_run():
    body = """shape = Shape(x);
        y = If<then_branch = a () => (float[] r) { r = Expand(half, shape) },
        else_branch = b () => (float[] r) { r = Cast<to=1>(shape) }>(flag)"""
    plan = Checked("float[n] x, bool flag", body, half=0.5)
    for n in (3, 5, 0, 1, 3):
        for flag in (True, False):
            plan.run(x=quarters(n), flag=np.array(flag))


def test_an_overridden_weight_is_not_folded_or_packed_once():
    proto = text_model(
        "float[n, 4] x, float[4, 3] w", "v = Neg(w); y = MatMul(x, v)", w=quarters(4, 3)
    )
    model, x = interp.load(proto), quarters(2, 4)
    for seed in (0, 1, 2, 0):
        w = quarters(4, 3, seed=seed)
        assert_close(model.run({"x": x, "w": w} if seed else {"x": x})["y"], x @ -w)


def test_random_nodes_are_neither_merged_nor_folded():
    body = "y = RandomUniform<shape=[8]>(); z = RandomUniform<shape=[8]>()"
    model = interp.load(text_model("", body, "y z"))
    assert len({y.tobytes() for _ in range(2) for y in model.run({}).values()}) == 4
