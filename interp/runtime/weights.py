"""Packed weights: made from their recipes, and shared by the programs of a model."""

import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from interp.ir.dtypes import Array
from interp.program.calls import Call, Evaluator
from interp.runtime.plan_cache import NO_CACHE, PlanCache
from interp.support.folding import maybe_spill


class PackedWeights:
    """The packed arrays that some linked program still holds, by their recipes."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[weakref.ref[Array], weakref.ref[Array]]] = {}

    def get(self, recipe: Call, cache: PlanCache = NO_CACHE) -> Array:
        """Return a recipe's array, packing it unless another program has it."""
        key, source = _identity(recipe)
        owner = source.base if isinstance(source.base, np.ndarray) else source
        known, earlier = self._known, None
        if (references := known.get(key)) and references[0]() is owner:  # Addresses are used again.
            earlier = references[1]()
        packed: Array = Evaluator({})(recipe) if earlier is None else earlier
        if (shared := cache.shared(packed, dense=True)) is not None:
            packed = shared
        elif earlier is None:
            packed = maybe_spill(packed)
        known[key] = weakref.ref(owner), weakref.ref(packed, lambda _: known.pop(key, None))
        return packed


def _identity(recipe: Call | Array) -> tuple[Hashable, Array]:
    """Return a key for a recipe, and its source constant.

    The source counts by its address. Parameters, such as scales, count by their contents, since
    each plan may have folded its own.
    """
    if not isinstance(recipe, Call):
        return (recipe.ctypes.data, recipe.dtype, recipe.shape, recipe.strides), recipe
    key, source = _identity(recipe.arguments[0])
    return (recipe.function, key, *map(_contents, recipe.arguments[1:])), source


def _contents(parameter: Any) -> Hashable:
    if not isinstance(parameter, np.ndarray):
        return parameter
    import hashlib

    return parameter.dtype, parameter.shape, hashlib.sha256(parameter.tobytes()).digest()
