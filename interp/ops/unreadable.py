"""Placeholders for nodes that cannot be read, so that a broken model can be inspected."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

from interp.ir.types import Data, Type
from interp.ops.operator import Operator
from interp.support.errors import Error

_tolerant = ContextVar("tolerant", default=False)
is_tolerant = _tolerant.get


@contextmanager
def tolerating() -> Iterator[None]:
    """Make converters put an `Unreadable` where they would refuse a node."""
    token = _tolerant.set(True)
    try:
        yield
    finally:
        _tolerant.reset(token)


class Unreadable(Operator):
    """A node that cannot be read. Planning or running it raises its error."""

    error: Error
    declared: tuple[Type, ...]
    """The types that the file declares for the node's outputs."""

    def infer(self, *inputs: Type | None) -> NoReturn:
        raise self.error

    def eval(self, *inputs: Data) -> NoReturn:
        raise self.error
