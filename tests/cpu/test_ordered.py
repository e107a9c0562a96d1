"""CumSum and ScatterND."""

import numpy as np
import pytest

import interp
from tests.cpu.native import Native, check
from tests.cpu.sketch import Sketch, quarters, seeded
from tests.helpers import i64, node_model


@seeded(0.5)
def test_running_sum(seed):
    s = Sketch(seed)
    shape = s.sizes(s.randint(1, 4))
    x = s.operand(shape, s.choice([np.float32, np.float32, np.int64]))
    axis = np.array(s.randrange(-len(shape), len(shape)))
    y = s.node("CumSum", x, axis, exclusive=s.randint(0, 1), reverse=s.randint(0, 1))
    assert "runningsum" in s.check(y, rtol=0, atol=0)


@seeded(0.5)
def test_scatter_in_which_the_last_update_wins(seed):
    s = Sketch(seed)
    shape, dtype = s.sizes(s.randint(1, 3)), s.choice([np.float32, np.float32, np.int64, bool])
    length, places = s.randint(1, len(shape)), s.sizes(s.randint(0, 2), most=70)
    sizes = i64(shape[:length])
    indices = np.random.default_rng(seed).integers(-sizes, sizes, (*places, length))
    updates = s.operand(places + shape[length:], dtype)
    y = s.node("ScatterND", s.operand(shape, dtype), s.input(indices, fixed=True), updates)
    assert "placerows" in s.check(y, rtol=0, atol=0)


def test_wide_rows_are_shared_between_threads():
    check(*node_model("ScatterND", [quarters(4, 30001), i64([[3], [0], [3]]), quarters(3, 30001)]))
    check(*node_model("CumSum", [quarters(9, 30001), i64(0)], constants=(1,)))


@pytest.mark.parametrize("index", [3, -4, 2**62])
def test_a_place_outside_is_refused(index):
    proto, feeds = node_model("ScatterND", [quarters(2, 3), i64([[0, index]]), quarters(1)])
    with pytest.raises(interp.InputError, match=rf"index {index} is outside \[-3, 2\]"):
        Native(proto)(feeds)
