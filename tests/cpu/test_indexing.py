"""GatherND, GatherElements and ScatterND."""

import numpy as np
import pytest

import interp
from tests.cpu.native import Native, check
from tests.cpu.sketch import Sketch, quarters, seeded
from tests.helpers import i64, node_model


def _indices(s, sizes, shape):
    random = np.random.default_rng(s.getrandbits(32))
    columns = [random.integers(-size, size, shape) for size in sizes]
    return np.stack(columns, -1).astype(s.choice([np.int32, np.int64]))


@seeded(0.4)
def test_gather_nd(seed):
    s = Sketch(seed)
    shape = s.sizes(s.randint(1, 4))
    batch = s.randrange(len(shape))
    addressed = shape[batch : s.randint(batch + 1, len(shape))]
    indices = _indices(s, addressed, shape[:batch] + s.sizes(s.randint(0, 2), most=40))
    x = s.operand(shape, s.choice([np.float32, bool]))
    s.check(s.node("GatherND", x, s.input(i64(indices), fixed=True), batch_dims=batch), atol=0)


@seeded(0.4)
def test_gather_elements(seed):
    s = Sketch(seed)
    shape = s.sizes(s.randint(1, 3))
    axis = s.randrange(-len(shape), len(shape))
    wanted = [s.randint(1, size) for size in shape]
    wanted[axis] = s.randint(1, 9)
    indices = _indices(s, [shape[axis]], wanted)[..., 0]
    s.check(s.node("GatherElements", s.operand(shape), s.input(indices), axis=axis), atol=0)


@pytest.mark.parametrize("op", ["GatherND", "GatherElements"])
def test_an_index_beyond_its_own_axis_is_refused(op):
    attributes = {"axis": 1} if op == "GatherElements" else {}
    proto, feeds = node_model(op, [quarters(5, 3), i64([[0, 3]])], **attributes)
    with pytest.raises(interp.InputError, match=r"the index 3 is outside \[-3, 2\]"):
        interp.load(proto).run(feeds)


@seeded(0.5)
def test_scatter_in_which_the_last_update_wins(seed):
    s = Sketch(seed)
    shape, dtype = s.sizes(s.randint(1, 3)), s.choice([np.float32, np.float32, np.int64, bool])
    length, places = s.randint(1, len(shape)), s.sizes(s.randint(0, 2), most=70)
    sizes = i64(shape[:length])
    indices = np.random.default_rng(seed).integers(-sizes, sizes, (*places, length))
    updates = s.operand(places + shape[length:], dtype)
    y = s.node("ScatterND", s.operand(shape, dtype), s.input(indices, fixed=True), updates)
    assert "scatterrows" in s.check(y, rtol=0, atol=0)


def test_wide_rows_are_shared_between_threads():
    check(*node_model("ScatterND", [quarters(4, 30001), i64([[3], [0], [3]]), quarters(3, 30001)]))


@pytest.mark.parametrize("index", [3, -4, 2**62])
def test_a_scatter_index_out_of_bounds_is_refused(index):
    proto, feeds = node_model("ScatterND", [quarters(2, 3), i64([[0, index]]), quarters(1)])
    with pytest.raises(interp.InputError, match=rf"index {index} is outside \[-3, 2\]"):
        Native(proto)(feeds)
