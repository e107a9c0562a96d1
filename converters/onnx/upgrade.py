"""Nodes of older opsets, rewritten into the newest meaning. The rewrites are in `upgrades/`."""

import importlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from interp.ir.dtypes import INT64, DType
from interp.ops.tensor import Tensor, as_tensor
from interp.support.errors import ModelError


@dataclass
class Draft:
    """A node as its file has it. Its inputs' types are not known yet."""

    key: str
    """`Name` or `domain::Name`. An upgrade may change it."""
    inputs: list[Tensor | None]
    attributes: dict[str, Any]
    outputs: int

    def input(self, index: int) -> Tensor:
        if index >= len(self.inputs) or (tensor := self.inputs[index]) is None:
            raise ModelError(f"lacks its input {index}")
        return tensor

    def set_input(self, index: int, tensor: Tensor | None) -> None:
        self.inputs += [None] * (index + 1 - len(self.inputs))
        self.inputs[index] = tensor

    def move_to_input(self, attribute: str, index: int, dtype: DType = INT64) -> None:
        """Turn an attribute, if it is given, into a constant input."""
        if attribute in self.attributes:
            given = np.array(self.attributes.pop(attribute))
            if given.size and not np.can_cast(given.dtype, dtype, "same_kind"):
                raise ModelError(f"needs {attribute} to be of type {dtype}, not {given.dtype}")
            self.set_input(index, as_tensor(given.astype(dtype)))


Upgrade: TypeAlias = Callable[[Draft], Tensor | Sequence[Tensor] | None]
_upgrades: defaultdict[str, list[tuple[float, Upgrade]]] = defaultdict(list)


def upgrade(*keys: str, before: float) -> Callable[[Upgrade], Upgrade]:
    """Register a rewrite of nodes older than opset `before` into that opset's meaning.

    It changes the draft in place, or returns the results, having taken every attribute off it.
    """

    def register(rewrite: Upgrade) -> Upgrade:
        for key in keys:
            _upgrades[key].append((before, rewrite))
        return rewrite

    return register


def upgrades_for(key: str, opset: float) -> list[tuple[float, Upgrade]]:
    """The rewrites that a node of this opset needs, oldest first."""
    _import_upgrades()
    return sorted((item for item in _upgrades.get(key, ()) if item[0] > opset), key=lambda i: i[0])


def upgraded_operators() -> list[str]:
    _import_upgrades()
    return list(_upgrades)


def apply_upgrades(draft: Draft, opset: float) -> list[Tensor] | None:
    """Bring `draft` up to date, or return the tensors that replace it."""
    key = draft.key
    for before, rewrite in upgrades_for(key, opset):
        try:
            results = rewrite(draft)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"has a missing or malformed attribute: {error}") from error
        if results is not None:
            return [results] if isinstance(results, Tensor) else list(results)
        if draft.key != key:
            return apply_upgrades(draft, before)
    return None


@cache
def _import_upgrades() -> None:
    for path in sorted(Path(__file__).with_name("upgrades").glob("[a-z]*.py")):
        importlib.import_module(f"{__package__}.upgrades.{path.stem}")
