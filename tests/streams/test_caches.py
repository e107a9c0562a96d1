"""KV caches in streams: the results of a loop by hand, from one plan and without a copy."""

import functools
import threading

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.runtime import plan, state_memory
from interp.runtime.executor import BoundProgram
from tests.helpers import assert_close, normal, parse_model
from tests.streams.decoders import (
    HEADS,
    KINDS,
    SIZE,
    STATE,
    WIDTH,
    by_hand,
    decoder,
    empty_past,
    steps,
)


def assert_like_a_loop(proto, feeds, state=STATE, first=None, stream=None):
    stream = stream or interp.load(proto).stream(state)
    first = empty_past(len(feeds[0]["x"])) if first is None else first
    expected = list(by_hand(interp.load(proto, optimize=False), feeds, state, first))
    for feed, (outputs, _) in zip(feeds, expected, strict=True):
        found = stream.run(feed)
        assert found.keys() == outputs.keys()
        for name, x in outputs.items():
            assert_close(found[name], x, rtol=1e-4, atol=1e-5)
    for name, x in expected[-1][1].items():
        assert_close(stream.state[name], x, rtol=1e-4, atol=1e-5)
    return stream


@functools.cache
def loaded(kind):
    return interp.load(decoder(kind))


@pytest.fixture
def moves(monkeypatch):
    """The sizes of the blocks that states have been given."""
    sizes, allocate = [], state_memory._untouched_bytes
    monkeypatch.setattr(state_memory, "_untouched_bytes", lambda n: sizes.append(n) or allocate(n))
    return sizes


@pytest.fixture
def plans(monkeypatch):
    made, plan_segment = [], plan.plan_segment
    monkeypatch.setattr(plan, "plan_segment", lambda *a: made.append(a) or plan_segment(*a))
    return made


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_a_cache_grows_in_place_under_one_plan(kind, batch, moves, plans):
    stream = assert_like_a_loop(decoder(kind), list(steps([5, 1, 1, 40, 1, 2], batch)))
    assert (len(plans), len(moves), stream.length) == (1, 2, 50)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cache_that_outgrows_its_room_moves_ever_more_seldom(kind, moves, monkeypatch):
    monkeypatch.setattr(state_memory, "_FIRST_BYTES", 1)
    assert_like_a_loop(decoder(kind), list(steps([1] * 30)))
    assert [size // (4 * WIDTH) for size in moves[::2]] == [4, 20, 84]


@pytest.mark.parametrize("guard", "01")
@pytest.mark.parametrize("kind", KINDS)
def test_steps_of_one_size_are_not_bound_afresh(kind, guard, monkeypatch):
    monkeypatch.setenv("INTERP_GUARD", guard)
    binds, lay_out = [], BoundProgram._lay_out
    monkeypatch.setattr(BoundProgram, "_lay_out", lambda *a: binds.append(1) or lay_out(*a))
    assert_like_a_loop(decoder(kind), list(steps([40, *[1] * 60, *[20] * 12, 3, *[1] * 9], 2)))
    assert len(binds) <= 20


def test_tables_definitions_and_outputs_follow_a_growing_state():
    proto = parse_model(
        """g (float[1] x, float[p] past) => (y, z, present) {
            present = Concat<axis = 0>(past, x)
            count = Size(present) places = Range(zero, count, one) weights = Cast<to = 1>(places)
            y = Mul(present, weights)
            z = Hardmax<axis = 0>(y)
        }""",
        zero=np.array(0),
        one=np.array(1),
    )
    feeds = [{"x": normal(1, seed=step)} for step in range(40)]
    assert_like_a_loop(proto, feeds, {"past": "present"}, {"past": np.zeros(0, np.float32)})


def test_a_guard_that_fails_as_the_state_grows_leads_to_another_program():
    proto = parse_model(
        """g (float[1] x, float[p] past) => (y, present) {
            present = Concat<axis = 0>(past, x)
            y = Slice(present, start, end)
        }""",
        start=np.array([-12]),
        end=np.array([15]),
    )
    feeds = [{"x": normal(1, seed=step)} for step in range(30)]
    assert_like_a_loop(proto, feeds, {"past": "present"}, {"past": np.zeros(0, np.float32)})


@pytest.mark.parametrize("kind", KINDS)
def test_kernels_stay_inside_the_state(kind, monkeypatch):
    monkeypatch.setenv("INTERP_GUARD", "1")
    monkeypatch.setattr(state_memory, "_FIRST_BYTES", 1)
    monkeypatch.setattr(state_memory, "_GROWTH", 1)
    assert_like_a_loop(decoder(kind), list(steps([3, 1, 1], 2)))


@pytest.mark.parametrize("kind", KINDS)
def test_without_optimising_a_stream_gives_the_same(kind):
    stream = interp.load(decoder(kind), optimize=False).stream(STATE)
    assert_like_a_loop(decoder(kind), list(steps([3, 1, 1])), stream=stream)
    assert stream.length == 5


@pytest.mark.parametrize("kind", KINDS)
def test_open_sizes_of_the_first_state_are_inferred(kind):
    past = "float[b1, h1, p1, d1] past_k, float[b2, h2, p2, d2] past_v"
    assert_like_a_loop(decoder(kind, past), list(steps([2, 1, 1], 3)))


def test_keys_and_values_in_one_tensor_grow_in_place(moves):
    proto = parse_model(
        f"""g (float[b, s, {WIDTH}] x, int64[b, t] mask, float[2, b, {HEADS}, p, {SIZE}] past)
        => (y, present) {{
            y, present = com.microsoft.Attention<num_heads = {HEADS}, unidirectional = 1>
                (x, w, bias, "", past)
        }}""",
        w=normal(WIDTH, 3 * WIDTH) / 6,
        bias=normal(3 * WIDTH),
    )
    first = {"past": np.zeros((2, 2, HEADS, 0, SIZE), np.float32)}
    assert_like_a_loop(proto, list(steps([4, 1, 1], 2)), {"past": "present"}, first)
    assert len(moves) == 1


def test_a_cache_of_fixed_size_is_scattered_into_in_place(moves):
    proto = parse_model(
        """g (float[2, 3, s, 4] x, int64[2] at, float[2, 3, 6, 4] past) => (y, present) {
            present = TensorScatter(past, x, at)
            y = ReduceSum(present)
        }""",
        opset=24,
    )
    feeds = [{"x": normal(2, 3, n, 4), "at": np.array(at)} for n, at in [(3, [0, 1]), (1, [5, 2])]]
    first = {"past": np.zeros((2, 3, 6, 4), np.float32)}
    stream = assert_like_a_loop(proto, feeds, {"past": "present"}, first)
    assert len(moves) == 1
    with pytest.raises(interp.InputError, match=r"write index 6 is outside \[0, 5\]"):
        stream.run(feeds[1] | {"at": np.array([0, 6])})


@pytest.mark.parametrize("mode", ["linear", "circular"])
@pytest.mark.parametrize("has_indices", [True, False])
@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 7), 1), ((2, 7, 3), -2), ((2, 3, 2, 7, 2, 3), 3), ((2, 3, 7), -1)]
)
def test_any_tensor_scatter_is_in_place(shape, axis, has_indices, mode, moves):
    new = np.moveaxis(np.moveaxis(np.zeros(shape), axis, 0)[:3], 0, axis).shape
    proto = parse_model(
        f"""g (float{list(new[::-1])} x, int32[2] at, float{list(shape)} past) => (y, present) {{
            new = Transpose(x)
            present = TensorScatter<axis = {axis}, mode = "{mode}">(past, new{", at" * has_indices})
            y = Neg(present)
        }}""",
        opset=24,
    )
    starts = [[0, 4], [2, 1], [4, 0]] if mode == "linear" else [[6, -1], [5, 23], [0, 7]]
    feeds = [{"x": normal(*new[::-1], seed=i), "at": np.int32(at)} for i, at in enumerate(starts)]
    first = {"past": np.zeros(shape, np.float32)}
    assert_like_a_loop(proto, feeds, {"past": "present"}, first)
    assert len(moves) == 1
    pure, plain = (interp.load(proto, optimize=x).run(feeds[0] | first) for x in (True, False))
    np.testing.assert_equal(pure, plain)


def test_a_branch_of_a_stream_can_be_truncated():
    first, second, _ = feeds = list(steps([3, 1, 1]))
    trunk, branch = (loaded("concat").stream(STATE) for _ in range(2))
    trunk.run(first)
    branch.run(second | trunk.state)
    branch.run(feeds[2])
    assert branch.length == 5
    branch.truncate(3)
    np.testing.assert_equal(branch.run(second), trunk.run(second))


@pytest.mark.parametrize("first", [0, 2, 3, 8])
def test_a_window_that_is_cut_from_a_concat_starts_empty(first):
    proto = parse_model(
        """g (float[b, s] x, float[c, p] past) => (y, present) {
            y = Concat<axis = 1>(past, x) present = Slice(y, start, end, one)
        }""",
        start=np.array([-3]),
        end=np.array([1 << 40]),
        one=np.array([1]),
    )
    feeds = [{"x": normal(2, n)} for n in (first, 1, 4)]
    assert_like_a_loop(proto, feeds, {"past": "present"}, {"past": np.zeros((2, 0), np.float32)})


def test_a_cache_that_is_read_before_its_update_is_not_overwritten():
    proto = parse_model(
        """g (float[1, 1, 1, 2] x, int64[1] at, float[1, 1, 3, 2] past) => (y, present) {
            present = TensorScatter(past, x, at)
            y = Sub(present, past)
        }""",
        opset=24,
    )
    feeds = [{"x": normal(1, 1, 1, 2, seed=i), "at": np.array([i % 2])} for i in range(4)]
    first = {"past": np.zeros((1, 1, 3, 2), np.float32)}
    assert_like_a_loop(proto, feeds, {"past": "present"}, first)


def test_padded_rows_go_on_from_their_own_ends():
    feeds = list(steps([4, 1, 1], 2))
    for feed in feeds:
        feed["mask"][1, 2:4] = 0
    stream = interp.load(decoder("grouped")).stream(STATE)
    loop = by_hand(interp.load(decoder("grouped"), optimize=False), feeds, STATE, empty_past(2))
    for feed, (outputs, _) in zip(feeds, loop, strict=True):
        assert_close(stream.run(feed)["y"], outputs["y"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["grouped", "concat"])
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 6)), min_size=1, max_size=6))
def test_a_truncated_cache_is_that_of_the_earlier_tokens(kind, turns):
    model = loaded(kind)
    stream, values = model.stream(STATE), empty_past()
    for back, added in turns:
        kept = max(values["past_k"].shape[2] - back, 0)
        if stream.length is not None:
            stream.truncate(kept)
        values = {name: x[:, :, :kept] for name, x in values.items()}
        feeds = list(steps([added, 1], seen=kept))
        for feed, (outputs, after) in zip(feeds, by_hand(model, feeds, STATE, values), strict=True):
            assert_close(stream.run(feed)["y"], outputs["y"], rtol=1e-5, atol=1e-6)
            values = after


def test_truncating_keeps_the_memory(moves):
    stream = interp.load(decoder("grouped")).stream(STATE)
    for _ in range(5):
        assert_like_a_loop(decoder("grouped"), list(steps([3, 1])), stream=stream)
        stream.truncate(0)
    assert len(moves) == 2


@pytest.mark.parametrize("length", [-1, 4, 1.5, "2", None])
def test_a_length_that_the_cache_never_had_is_refused(length):
    stream = assert_like_a_loop(decoder("concat"), list(steps([3])))
    with pytest.raises(interp.InputError, match="from 0 to 3"):
        stream.truncate(length)


@pytest.mark.parametrize("kind", KINDS)
def test_streams_of_one_model_run_side_by_side(kind):
    model, results = interp.load(decoder(kind)), {}

    def talk(prompt):
        stream = model.stream(STATE)
        results[prompt] = [stream.run(feed)["y"] for feed in steps([prompt, *[1] * 20])]

    threads = [threading.Thread(target=talk, args=[prompt]) for prompt in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for prompt in range(1, 5):
        loop = by_hand(model, steps([prompt, *[1] * 20]), STATE, empty_past())
        for found, (outputs, _) in zip(results[prompt], loop, strict=True):
            assert_close(found, outputs["y"], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_that_fails_leaves_the_cache_as_it_was(kind):
    first, second, third = steps([3, 1, 1])
    stream = interp.load(decoder(kind)).stream(STATE)
    stream.run(first), stream.run(second)
    before = stream.state
    wrong = [
        third | {"x": normal(2, 1, WIDTH)},
        third | {"x": normal(1, 1, 3)},
        third | {"extra": 1},
        {"mask": third["mask"]},
        third | {"past_k": np.ones((1, HEADS, 4, SIZE + 1), np.float32)},
    ]
    for feed in wrong:
        with pytest.raises(interp.Error):
            stream.run(feed)
    np.testing.assert_equal(stream.state, before)
    ((outputs, _),) = by_hand(interp.load(decoder(kind)), [third], STATE, before)
    assert_close(stream.run(third)["y"], outputs["y"], rtol=1e-5, atol=1e-6)


def test_a_mask_that_runs_ahead_of_the_cache_is_refused():
    first, _, third = steps([3, 2, 1])
    stream = interp.load(decoder("grouped")).stream(STATE)
    stream.run(first)
    with pytest.raises(interp.InputError, match="5 tokens before the new ones, but the past has 3"):
        stream.run(third)
    assert stream.length == 3


@pytest.mark.parametrize("kind", KINDS)
def test_a_given_cache_is_copied_and_so_is_one_that_is_asked_for(kind):
    model, shared = interp.load(decoder(kind)), normal(1, HEADS, 4, SIZE)
    given, feeds = dict.fromkeys(STATE, shared), list(steps([1, 1], seen=4))
    stream = model.stream(STATE)
    shown = stream.run(feeds[0] | given, ["present_k"])["present_k"]
    shown[...] = 0
    stream.state["past_v"][...] = 0
    *_, (outputs, _) = by_hand(model, feeds, STATE, given)
    assert_close(stream.run(feeds[1])["y"], outputs["y"], rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(shared, normal(1, HEADS, 4, SIZE))


def test_a_cache_behind_a_graph_break_grows_in_place(moves):
    proto = parse_model(
        """g (float[s] x, float[p] past) => (y, present) {
            places = NonZero(x) flat = Squeeze(places, axes) kept = Gather(x, flat)
            present = Concat<axis = 0>(past, kept)
            y = ReduceSum(present)
        }""",
        axes=np.array([0]),
    )
    feeds = [{"x": np.array(x, np.float32)} for x in ([1, 0, 2], [0, 0], [3], [0, 4, 5], [0], [6])]
    stream = assert_like_a_loop(proto, feeds, {"past": "present"}, {"past": np.zeros(0, "f")})
    assert stream.length == 6
    assert len(moves) <= 3  # A run that appends nothing hands the cache on as a copy.


def test_a_stream_starts_from_the_stored_program_of_an_earlier_one(tmp_path, plans):
    onnx.save(decoder("grouped"), path := tmp_path / "model.onnx")
    feeds, results = list(steps([6, 1])), []
    for _ in range(2):
        stream = interp.Stream(interp.load(path), STATE, last={"y": 1})
        results.append([stream.run(feed)["y"] for feed in feeds])
    assert len(plans) == 1
    loop = by_hand(interp.load(path), feeds, STATE, empty_past())
    for cold, warm, (outputs, _) in zip(*results, loop, strict=True):
        np.testing.assert_array_equal(cold, warm)
        assert_close(warm, outputs["y"][:, -1:], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("good_runs", [1, 6])
def test_a_sliding_window_that_a_failed_run_has_moved_is_refused(good_runs):
    proto = decoder("grouped")
    (node,) = [node for node in proto.graph.node if node.domain]
    node.attribute.append(onnx.helper.make_attribute("local_window_size", 3))
    node.attribute.append(onnx.helper.make_attribute("sliding_window_cache", 1))
    proto.graph.input.append(onnx.helper.make_tensor_value_info("at", onnx.TensorProto.INT64, [1]))
    proto.graph.node.append(onnx.helper.make_node("Gather", ["y", "at"], ["z"], axis=2))
    proto.graph.output.append(onnx.helper.make_empty_tensor_value_info("z"))
    *feeds, last = (feed | {"at": np.array([0])} for feed in steps([1] * (good_runs + 1)))
    stream = interp.load(proto).stream(STATE)
    for index, feed in enumerate(feeds):
        stream.run(feed if index else feed | empty_past(slots=4))
    saved = stream.state
    with pytest.raises(interp.InputError, match="index"):
        stream.run(last | {"at": np.array([WIDTH])})
    for use in (lambda: stream.run(last), lambda: stream.state):
        with pytest.raises(interp.InputError, match="half moved"):
            use()
    ((outputs, _),) = by_hand(interp.load(proto), [last], STATE, saved)
    assert_close(stream.run(last | saved)["y"], outputs["y"], rtol=1e-5, atol=1e-6)
    assert stream.state.keys() == STATE.keys()
