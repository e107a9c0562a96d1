"""Reading on past the nodes that cannot be read, so that a broken model can be looked at."""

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
    """Inside, a converter puts an `Unreadable` where it would refuse a node."""
    token = _tolerant.set(True)
    try:
        yield
    finally:
        _tolerant.reset(token)


class Unreadable(Operator):
    """Stands for a node that cannot be read. To plan or run it is to raise its error."""

    error: Error
    declared: tuple[Type, ...]
    """The types that the file declares for the node's outputs."""

    def infer(self, *inputs: Type | None) -> NoReturn:
        raise self.error

    def eval(self, *inputs: Data) -> NoReturn:
        raise self.error
