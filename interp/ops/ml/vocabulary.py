"""Looking up every element of a tensor in a list of keys."""

from itertools import repeat

import numpy as np

from interp.ir.dtypes import INT64, STRING, Array


class Vocabulary:
    """Of equal keys the last counts, and NaN is equal to NaN."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys
        if keys.dtype == STRING:
            self._positions = {key: position for position, key in enumerate(keys)}
        else:
            self._order = np.argsort(keys, kind="stable")
            self._sorted = keys[self._order]

    def find(self, x: Array) -> Array:
        """The position of each element among the keys, or -1."""
        if not self.keys.size:
            return np.full(x.shape, -1, INT64)
        if self.keys.dtype == STRING:
            found = map(self._positions.get, x.flat, repeat(-1))
            return np.fromiter(found, INT64, x.size).reshape(x.shape)
        place = np.searchsorted(self._sorted, x, side="right") - 1
        nearest = self._sorted[place]
        matches = (nearest == x) | ((nearest != nearest) & (x != x))
        return np.where(matches, self._order[place], -1)

    def translate(self, x: Array, values: Array) -> Array:
        """`values` has an item for each key, and a last one for all that is not a key."""
        return values[self.find(x).ravel()].reshape(x.shape)
