"""Named functions that fill sized buffers, for the rules of any backend."""

import numpy as np

from interp.ir.dtypes import Array
from interp.ops.spatial.pool import AveragePool
from interp.ops.spatial.window import Window
from interp.program.calls import named


@named
def integers(values: tuple[int, ...], shape: tuple[int, ...] = ()) -> Array:
    return np.array(values).reshape(shape)


@named
def progression(count: int, start: int = 0, step: int = 1) -> Array:
    return start + step * np.arange(count)


@named
def pool_divisors(op: AveragePool, window: Window) -> Array:
    return op.divisors(window)
