"""The account of the constants that one load or one plan computes, which `FOLDING` bounds."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from interp.ir.limits import FOLDING

_PER_STORED_BYTE = 64
"""Real models unpack, widen and rescale their weights. That much is not counted."""
_spent: ContextVar[int | None] = ContextVar("folded", default=None)


@contextmanager
def folding_account(stored: int = 0) -> Iterator[None]:
    """Open an account for a model that stores this many bytes of constants."""
    token = _spent.set(-_PER_STORED_BYTE * stored)
    try:
        yield
    finally:
        _spent.reset(token)


def charge(size: int) -> None:
    """Count a constant of `size` bytes."""
    if (spent := _spent.get()) is not None:
        FOLDING.require(spent + size)
        _spent.set(spent + size)


def credit(stored: int) -> None:
    """Allow for a further file of constants."""
    if (spent := _spent.get()) is not None:
        _spent.set(spent - _PER_STORED_BYTE * stored)
