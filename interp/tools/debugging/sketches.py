"""A few numbers for each value of a run: enough to recognise it in another model's run."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from interp.ir.dtypes import FLOAT64, INT32, INT64, Array, dtype_name, in_numpy_dtype, is_float
from interp.ir.graph import Value
from interp.ir.types import Data
from interp.model.stepping import Execution, Walker

from .sides import Side

_SAMPLES = 64
_NOTHING = np.zeros(0)
_LARGE = 1e30
"""Stands in for what is not finite."""


class Sketch(NamedTuple):
    form: tuple[str, tuple[int, ...]]
    """The kind of element and the shape. Only values of one form can stand in for each other."""
    numbers: Array
    """Some elements, and then the least and the greatest."""

    @property
    def is_float(self) -> bool:
        return self.form[0] == "float"

    @property
    def is_telling(self) -> bool:
        """Whether another value is unlikely to have the same numbers by chance."""
        return self.is_float and len(set(self.numbers.tolist())) > 2

    def distances(self, others: Array) -> Array:
        """To each row of numbers, relative to the size of these."""
        gaps = np.linalg.norm(others - self.numbers, axis=-1)
        return gaps / (np.linalg.norm(self.numbers) or 1.0)

    def distance(self, other: Sketch) -> float:
        return float(self.distances(other.numbers))


def sketches(side: Side) -> dict[Value, Sketch]:
    """From a run on the definitions, which keeps no value beyond its last use."""
    found = {value: _sketch(data) for value, data in side.given.items()}
    stored = (value for value in side.graph.values() if value.constant is not None)
    found |= {value: Sketch(_form(value.constant), _NOTHING) for value in stored}

    def note(done: Execution) -> None:
        if not done.path:
            found.update(zip(done.node.outputs, map(_sketch, done.outputs), strict=True))

    Walker(note).run(side.graph, list(side.given.values()))
    return found


def _form(data: Data) -> tuple[str, tuple[int, ...]]:
    if not isinstance(data, np.ndarray):
        return "container", ()
    dtype = data.dtype
    kind = "float" if is_float(dtype) else "index" if dtype in (INT32, INT64) else dtype_name(dtype)
    return kind, data.shape


def _sketch(data: Data) -> Sketch:
    if not isinstance(data, np.ndarray) or not data.size or data.dtype.kind in "OUc":
        return Sketch(_form(data), _NOTHING)
    array = in_numpy_dtype(data)
    numbers = np.array([*array.flat[_positions(array.size)], array.min(), array.max()], FLOAT64)
    return Sketch(_form(data), np.nan_to_num(numbers).clip(-_LARGE, _LARGE))


@lru_cache(256)
def _positions(size: int) -> Array:
    """Scattered, since a regular stride would keep meeting one channel."""
    return np.random.default_rng(size).choice(size, min(size, _SAMPLES), replace=False)
