"""State that is not a cache: how it is named, how it starts, and whose arrays are whose."""

import numpy as np
import pytest

import interp
from tests.helpers import f32, parse_model

_SUM = "g (float[n] x, float[m] total) => (y, next) { next = Add(total, x) y = Neg(next) }"


def summing(**options):
    return interp.load(parse_model(_SUM), **options).stream({"total": "next"})


@pytest.mark.parametrize("optimize", [True, False])
def test_state_starts_as_zeros_and_is_carried_until_a_reset(optimize):
    stream = summing(optimize=optimize)
    assert stream.state == {}
    assert [stream.run({"x": f32([1, 2])})["y"].tolist() for _ in range(3)][-1] == [-3, -6]
    assert stream.state["total"].tolist() == [3, 6]
    assert stream.length is None
    stream.reset()
    assert stream.run({"x": [5]}).keys() == {"y"}
    assert stream.run({"x": [5]})["y"].tolist() == [-10]


def test_a_given_state_replaces_the_carried_one():
    stream = summing()
    for _ in range(2):
        stream.run({"x": f32([1])})
    assert stream.run({"x": f32([1]), "total": f32([10])})["y"] == -11
    assert stream.run({"x": f32([1])})["y"] == -12


def test_outputs_are_chosen_as_for_a_run():
    stream = summing()
    assert stream.run({"x": [1]}, []) == {}
    assert stream.run({"x": [1]}, "y").keys() == {"y"}
    results = stream.run({"x": [1]}, ["ne*", "y"])
    results["next"][...] = 0
    assert stream.run({"x": [1]})["y"] == -4


def test_a_state_that_is_an_earlier_input_does_not_follow_the_callers_array():
    text = "g (float[2] x, float[2] a, float[2] b) => (y, x2, a2) "
    proto = parse_model(text + "{ x2 = Identity(x) a2 = Identity(a) y = Identity(b) }")
    stream, x, delayed = interp.load(proto).stream({"a": "x2", "b": "a2"}), f32([0, 0]), []
    for step in range(1, 6):
        x[...] = step
        delayed.append((y := stream.run({"x": x})["y"])[0])
        y[...] = -1
    assert delayed == [0, 0, 1, 2, 3]


def test_one_output_may_replace_two_inputs():
    text = "g (float[1] x, float[p] a, float[q] b) => (y, both) "
    proto = parse_model(text + "{ both = Concat<axis = 0>(a, x) y = Concat<axis = 0>(b, b) }")
    stream = interp.load(proto).stream({"a": "both", "b": "both"})
    assert [stream.run({"x": [n]})["y"].tolist() for n in (1, 2, 3)][-1] == [1, 2, 1, 2]


def test_a_star_is_the_same_text_in_both_names():
    text = 'g (float[1] "in.0.k", float[1] "in.1.k") => ("out.0.k", "out.1.k") '
    proto = parse_model(text + '{ "out.0.k" = Exp("in.1.k") "out.1.k" = Neg("in.0.k") }')
    stream = interp.load(proto).stream({"in.*": "out.*"})
    stream.run({}), stream.run({})
    assert {name: x.item() for name, x in stream.state.items()} == {"in.0.k": 1, "in.1.k": -1}


def test_a_switch_is_obeyed_from_run_to_run():
    proto = parse_model(
        """g (bool up, float[1] total) => (next) {
            next = If(up) <
                then_branch = a () => (float[1] r) { r = Add(total, one) },
                else_branch = b () => (float[1] s) { s = Neg(total) }
            >
        }""",
        one=f32([1]),
    )
    stream = interp.load(proto).stream({"total": "next"})
    for up in (True, True, False, True, True, True, False):
        stream.run({"up": np.array(up)})
    assert stream.state["total"] == -1


def test_a_sequence_starts_empty():
    text = "g (float[1] x, seq(float[1]) items) => (n, more) "
    proto = parse_model(text + "{ more = SequenceInsert(items, x) n = SequenceLength(more) }")
    stream = interp.load(proto).stream({"items": "more"})
    assert [stream.run({"x": [1]})["n"] for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"totl": "next"}, 'no input "totl" .did you mean "total"'),
        ({"total": "nxt"}, 'no value "nxt" .did you mean "next"'),
        ({"z*": "n*"}, 'no input of the model matches "z\\*"'),
        ({"t*": "next"}, "same number of stars"),
        (["total"], "dict from the name of an input"),
        ({"total": 1}, "dict from the name of an input"),
    ],
)
def test_a_wrong_state_is_refused_at_once(state, message):
    with pytest.raises(interp.InputError, match=message):
        interp.load(parse_model(_SUM)).stream(state)


def test_a_size_that_nothing_tells_is_asked_for():
    body = "e = Exp(total) keep = Greater(e, total) next = Compress(e, keep)"
    proto = parse_model(f"g (float[m] total) => (next) {{ {body} }}")
    stream = interp.load(proto).stream({"total": "next"})
    with pytest.raises(interp.InputError, match=r"axis 0: give its first value"):
        stream.run({})
    stream.run({"total": [0, 0]})
    assert stream.state["total"].tolist() == [1, 1]


def test_only_what_has_grown_is_truncated():
    stream = summing()
    stream.run({"x": [1]})
    with pytest.raises(interp.InputError, match="all grows alike"):
        stream.truncate(0)


def test_a_timeout_stops_a_run_and_keeps_the_state():
    stream = summing()
    stream.run({"x": f32([1])})
    with pytest.raises(interp.RunTimeoutError):
        stream.run({"x": f32([1])}, timeout=1e-9)
    assert stream.state["total"] == 1
