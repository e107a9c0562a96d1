"""Access to the elements of any value: a tensor, a sequence, a map or an optional."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from interp.ir.dtypes import Array, is_float
from interp.ir.types import Data
from interp.model.lod import without_lod


def arrays_in(data: Data) -> list[Array]:
    """Return a value's arrays. A map gives two: its sorted keys, and their values."""
    if isinstance(data, list):
        return [array for item in data for array in arrays_in(item)]
    if isinstance(data, dict):
        keys = sorted(data)
        return [np.array(keys, object), np.array([data[key] for key in keys])]
    return [] if data is None else [np.asarray(without_lod(data))]


def with_arrays(data: Data, arrays: Iterator[Array]) -> Data:
    """Invert `arrays_in`: return a value like `data` that holds `arrays`."""
    if isinstance(data, list):
        return [with_arrays(item, arrays) for item in data]
    if isinstance(data, dict):
        return dict(zip(next(arrays).tolist(), next(arrays).tolist(), strict=True))
    return None if data is None else next(arrays)


def is_inexact(array: Array) -> bool:
    return is_float(array.dtype) or array.dtype.kind == "c"


def is_finite(data: Data) -> bool:
    return all(np.isfinite(array).all() for array in arrays_in(data) if is_inexact(array))


class Element(NamedTuple):
    array: int
    """An index into `arrays_in`."""
    offset: int
    """A flat index into that array."""

    def of(self, data: Data) -> Any:
        return arrays_in(data)[self.array].flat[self.offset]

    def index_in(self, data: Data) -> tuple[int, ...]:
        """Return the index to show. In a sequence, it starts with the number of the item."""
        if isinstance(data, list):
            ends = np.cumsum([len(arrays_in(item)) for item in data])
            item = int(np.searchsorted(ends, self.array, "right"))
            inner = self._replace(array=self.array - (int(ends[item - 1]) if item else 0))
            return (item, *inner.index_in(data[item]))
        return tuple(map(int, np.unravel_index(self.offset, arrays_in(data)[self.array].shape)))


def non_finite(arrays: list[Array]) -> list[tuple[int, Array]]:
    """Return (array number, flat indices) for all NaN, then infinity, then minus infinity.

    That is the order of suspicion, as minus infinity is often meant.
    """
    found: list[list[tuple[int, Array]]] = [[], [], []]
    for number, array in enumerate(arrays):
        if is_inexact(array) and (offsets := np.flatnonzero(~np.isfinite(array))).size:
            values = array.flat[offsets]
            with np.errstate(invalid="ignore"):
                kinds = np.where(np.isnan(values), 0, np.where(values.real < 0, 2, 1))
            for kind in np.unique(kinds):
                found[kind].append((number, offsets[kinds == kind]))
    return [pair for kind in found for pair in kind]


def locate(values: list[Data], element: Element) -> tuple[int, Element]:
    """Return which of `values` holds an element of their list, and where."""
    position = element.index_in(values)[0]
    return position, element._replace(array=element.array - len(arrays_in(values[:position])))
