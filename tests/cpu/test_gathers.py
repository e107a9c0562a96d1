"""Gathering by tuples of indices, and by an index for each element."""

import numpy as np
import pytest

import interp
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
