"""Results that take the memory of those that the caller has dropped."""

import numpy as np
import pytest

from interp.backends.cpu.allocation import ALIGNMENT, Recycler
from interp.ir.dtypes import FLOAT32

SIZES = pytest.mark.parametrize(("count", "length"), [(100, 1 << 15), (2, 1 << 20)])


@SIZES
def test_dropped_results_are_used_again(count, length):
    recycler, layouts = Recycler(), [((length,), FLOAT32)] * count
    first = recycler.arrays(layouts)
    memories = [array.base for array in first]
    del first
    second = recycler.arrays(layouts)
    assert {id(array.base) for array in second} == set(map(id, memories))
    assert all(array.ctypes.data % ALIGNMENT == 0 for array in second)


@SIZES
def test_a_view_keeps_its_result_from_being_used_again(count, length):
    recycler, layouts = Recycler(), [((length,), FLOAT32)] * count
    view = recycler.arrays(layouts)[1][5:][::2]
    assert not any(np.may_share_memory(view, array) for array in recycler.arrays(layouts))
