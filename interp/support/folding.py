"""The memory budget of the constants that one load or one plan computes."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from interp.support.context import scoped
from interp.support.limits import FOLDING
from interp.support.mapping import map_file

_FOLDED_PER_STORED = 64
"""The free allowance for each stored byte: real models unpack, widen and rescale their weights."""
_PRIVATE_PER_STORED = 1.1
_LEAST_PRIVATE = 1 << 31
_LEAST_SPILLED = 1 << 18


@dataclass
class _Budget:
    folder: Path | None
    stored: int = 0
    folded: int = 0
    private: int = 0


_current: ContextVar[_Budget | None] = ContextVar("folding", default=None)


def folding_budget(folder: Path | None = None) -> AbstractContextManager[object]:
    """Open a budget for one load or plan. `folder` is where `maybe_spill` may spill arrays."""
    return scoped(_current, _Budget(folder))


def count_folded(size: int) -> None:
    """Count a constant of `size` bytes against the limit. A negative size takes that back."""
    if budget := _current.get():
        FOLDING.require(budget.folded + size - _FOLDED_PER_STORED * budget.stored)
        budget.folded += size


def count_stored(stored: int) -> None:
    """Count bytes of the model's own constants, which raise the allowance."""
    if budget := _current.get():
        budget.stored += stored


def maybe_spill(copy: np.ndarray) -> np.ndarray:
    """Return a new copy of weights that a plan keeps read-only, spilled to disk if need be.

    A large model's copies take about as much private memory as its weights do on disk. Any beyond
    that move to a temporary file, whose pages the system can take back.
    """
    budget = _current.get()
    if not budget or not budget.folder or copy.nbytes < _LEAST_SPILLED or copy.dtype.hasobject:
        return copy
    budget.private += copy.nbytes
    if budget.private <= max(_LEAST_PRIVATE, _PRIVATE_PER_STORED * budget.stored):
        return copy
    import tempfile

    try:
        budget.folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=budget.folder) as file:
            file.write(copy.ravel().view(np.uint8).data)
            file.flush()
            return np.ndarray(copy.shape, copy.dtype, map_file(file))
    except OSError:  # The disk is full or read-only, and memory serves as well.
        return copy
