"""The account of the constants that one load or one plan computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from interp.support.limits import FOLDING
from interp.support.mapping import mapped

_FOLDED_PER_STORED = 64
"""Real models unpack, widen and rescale their weights. `FOLDING` does not count that much."""
_PRIVATE_PER_STORED = 1.1
_LEAST_PRIVATE = 1 << 31
_LEAST_SPILLED = 1 << 18


@dataclass
class _Account:
    folder: Path | None
    stored: int = 0
    """The bytes of the constants that the model itself has."""
    folded: int = 0
    private: int = 0


_current: ContextVar[_Account | None] = ContextVar("folding", default=None)


@contextmanager
def folding_account(folder: Path | None = None) -> Iterator[None]:
    """`folder` is where `lasting` may keep arrays."""
    token = _current.set(_Account(folder))
    try:
        yield
    finally:
        _current.reset(token)


def charge(size: int) -> None:
    """Count a constant of `size` bytes against the limit. A negative size takes that back."""
    if account := _current.get():
        FOLDING.require(account.folded + size - _FOLDED_PER_STORED * account.stored)
        account.folded += size


def credit(stored: int) -> None:
    """Allow for constants that the model itself has."""
    if account := _current.get():
        account.stored += stored


def lasting(copy: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A new copy of weights, for a plan to keep and never to write to.

    A large model's copies take about as much private memory as its weights do on disk. Any beyond
    that move to a nameless file, whose pages the system can take back.
    """
    account = _current.get()
    if not account or not account.folder or copy.nbytes < _LEAST_SPILLED or copy.dtype.hasobject:
        return copy
    account.private += copy.nbytes
    if account.private <= max(_LEAST_PRIVATE, _PRIVATE_PER_STORED * account.stored):
        return copy
    import tempfile

    try:
        account.folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=account.folder) as file:
            file.write(copy.ravel().view(np.uint8).data)
            file.flush()
            return np.ndarray(copy.shape, copy.dtype, mapped(file))
    except OSError:  # The disk is full or read-only, and memory serves as well.
        return copy
