"""Paddle programs that name a custom operator."""

import json

import pytest

import interp
from interp.converters.paddle.custom import translate_custom
from interp.converters.paddle.program import Operation
from interp.converters.paddle.scope import Scope
from interp.ir.graph import Value
from tests.helpers import f32

TENSOR = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [-1], "NCHW", [], 0]}
FEEDS = {"a": f32([5, 7]), "b": f32([1, 2])}


def operation(name, inputs, output, **attributes):
    tags = {str: "0.a_str", int: "0.a_i32", float: "0.a_f32"}
    return {
        "#": name,
        "A": [{"N": k, "AT": {"#": tags[type(v)], "D": v}} for k, v in attributes.items()],
        "I": [{"%": number} for number in inputs],
        "O": [{"%": output, "TT": TENSOR}],
    }


@pytest.fixture
def program(tmp_path):
    named = [{"N": "name", "AT": {"#": "0.a_str", "D": name}} for name in ("a", "b", "y")]
    ops = [
        operation("1.data", [], 1),
        operation("1.data", [], 2),
        operation("custom_op.take_away", [1, 2], 3, times=3.0),
        operation("1.fetch", [3], 4, col=0),
    ]
    for op, name in zip((ops[0], ops[1], ops[3]), named, strict=True):
        op["A"].append(name)
    regions = [{"blocks": [{"args": [], "ops": ops}]}]
    document = {"base_code": {"magic": "pir", "version": 4}, "program": {"regions": regions}}
    (tmp_path / "model.json").write_text(json.dumps(document))
    return tmp_path / "model.json"


def take_away(x, y, *, times=1.0):
    return x - y * times


def test_the_type_alone_finds_it(program, optimize):
    with pytest.raises(interp.UnsupportedError, match="does not know: take_away"):
        interp.load(program)
    interp.custom_op("example::take_away")(take_away)
    model = interp.load(program, optimize=optimize)
    assert model.run(FEEDS)["y"].tolist() == [2, 1]
    assert model.backward(FEEDS, {"y": [1, 2]})["b"].tolist() == [-3, -6]
    interp.custom_op("other::take_away")(take_away)
    with pytest.raises(interp.ModelError, match="example::take_away or other::take_away"):
        interp.load(program)


@pytest.mark.parametrize("slots", [{"Y": ["b"], "X": ["a"]}, {"Left": ["a"], "Right": ["b"]}])
def test_slots_go_by_name_or_else_in_order(slots):
    interp.custom_op("example::take_away")(take_away)
    scope = Scope(values={name: Value.of(x) for name, x in FEEDS.items()})
    use = Operation("take_away", slots, {"Out": ["y"]}, {"is_test": True})
    assert translate_custom(use, scope)[0].constant.tolist() == [4, 5]
