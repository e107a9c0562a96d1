"""LoD, Paddle's "level of detail": lists of offsets that cut axis 0 into sequences."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from operator import index
from typing import Any

import numpy as np

from interp.formats.source import LodOrigin
from interp.ir.dtypes import INT64, Array
from interp.support.errors import InputError

LOD_SUFFIX = "@LOD"
"""The suffix that names a value's LoD in files and on the command line, as in `x@LOD`."""


class LoDArray:
    """An input or an output that carries LoD.

    Each level of `lod` lists where its sequences start, and where the last one ends. The last level
    counts rows of `data`, and each level before it counts sequences of the next.
    """

    __slots__ = ("data", "lod")

    def __init__(self, data: Any, lod: Iterable[Iterable[int]]) -> None:
        try:
            self.data: Array = np.asarray(data)
        except ValueError as error:
            raise InputError(f"the data of a LoDArray must be rectangular: {error}") from error
        self.lod = _levels(lod)
        if self.lod and not self.data.ndim:
            raise InputError("LoD cuts axis 0, but the data has no axes")
        for depth, level in enumerate(self.lod, start=1):
            is_last = depth == len(self.lod)
            end = len(self.data) if is_last else len(self.lod[depth]) - 1
            if level[:1] != [0] or level[-1] != end or any(a > b for a, b in pairwise(level)):
                counted = "rows" if is_last else "sequences in the next level"
                raise InputError(
                    f"a level of LoD must rise from 0 to {end}, the number of {counted}, "
                    f"but is {level}"
                )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"LoDArray({self.data!r}, lod={self.lod})"


def without_lod(data: Any) -> Any:
    return data.data if isinstance(data, LoDArray) else data


def _levels(lod: Iterable[Iterable[int]]) -> list[list[int]]:
    try:
        return [[index(offset) for offset in level] for level in lod]
    except TypeError as error:
        raise InputError(
            f"LoD is a list of lists of integer offsets, such as [[0, 2, 5]], but is {lod!r}"
        ) from error


def _levels_from(origin: LodOrigin, inputs: Mapping[str, object]) -> list[list[int]]:
    given = inputs.get(origin.input)
    levels = given.lod if isinstance(given, LoDArray) else []
    return levels[: max(len(levels) - origin.dropped, 0)]


def last_level(origin: LodOrigin, inputs: Mapping[str, object]) -> Array:
    if not (levels := _levels_from(origin, inputs)):
        raise InputError(
            f'the input "{origin.input}" needs {origin.dropped + 1} or more levels of LoD: '
            "give it as interp.LoDArray(data, lod)"
        )
    return np.array(levels[-1], INT64)


def with_lod(result: Any, origin: LodOrigin | None, inputs: Mapping[str, object]) -> Any:
    """Attach to `result` the LoD that reaches it, if that still covers its axis 0."""
    levels = _levels_from(origin, inputs) if origin else []
    if levels and isinstance(result, np.ndarray) and result.shape[:1] == (levels[-1][-1],):
        return LoDArray(result, levels)
    return result
