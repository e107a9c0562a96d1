"""Asking for any value, and replacing any."""

import numpy as np
import pytest

import interp
from tests.cpu.sketch import text_model

_BODY = """conv1 = Mul(x, w); conv2 = Add(conv1, z); first, second = Split<num_outputs=2>(conv2);
    y = Sub(first, second)"""
_PROTO = text_model("float[n] x, float[n] z", _BODY, w=np.float32([2, 2]))
X, Z = np.float32([1, 5]), np.float32([10, 30])


@pytest.fixture(params=[True, False], ids=["optimised", "plain"])
def model(request):
    return interp.load(_PROTO, optimize=request.param)


def _lists(results):
    return {name: array.tolist() for name, array in results.items()}


def test_a_glob_gives_its_matches_in_the_graphs_order(model):
    results = model.run({"x": X, "z": Z}, ["y", "conv?", "*1"])
    assert list(_lists(results).items()) == [("y", [-28]), ("conv1", [2, 10]), ("conv2", [12, 40])]


def test_a_name_that_looks_like_a_glob_is_a_name_first():
    model = interp.build(lambda x: {"a*": x + 1, "a[0]": x + 2}, {"x": (np.float32, [2])})
    assert list(model.run({"x": X}, ["a*"])) == ["a*"]
    assert list(model.run({"x": X}, ["a[?]"])) == ["a[0]"]


@pytest.mark.parametrize("name", ["conv", "cnov*"])
def test_a_wrong_name_gets_the_nearest_matches(model, name):
    with pytest.raises(interp.InputError, match=r'did you mean "conv[12]" or "conv[12]"'):
        model.run({"x": X, "z": Z}, [name])


@pytest.mark.parametrize(
    ("feeds", "expected"),
    [
        ({"conv2": [7, 3]}, [4]),
        ({"conv2": np.float64([7, 8, 3, 3])}, [4, 5]),
        ({"conv1": X, "z": Z}, [-24]),
        ({"x": X, "z": Z, "w": [0, 1]}, [-25]),
        ({"x": X, "z": Z, "second": np.float32([2])}, [10]),
    ],
    ids=["no input needed", "another size", "one input needed", "a weight", "one of two results"],
)
def test_any_value_can_be_replaced(model, feeds, expected):
    for _ in range(2):
        assert _lists(model.run(feeds)) == {"y": expected}
    assert _lists(model.run({"x": X, "z": Z})) == {"y": [-28]}


def test_what_is_still_needed_must_be_given(model):
    with pytest.raises(interp.InputError, match='no data was given for the input "z"'):
        model.run({"conv1": X})
