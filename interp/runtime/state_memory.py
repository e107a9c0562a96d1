"""The memory of a state that programs update in place."""

import mmap
from abc import ABC, abstractmethod
from contextlib import suppress

import numpy as np

from interp.ir.dtypes import UINT8, Array
from interp.ir.types import Data, type_of, without_contents
from interp.program.calls import Evaluator
from interp.program.view import View
from interp.support.errors import InputError
from interp.support.limits import RUN_MEMORY

_GROWTH = 4
_FIRST_LENGTH, _FIRST_BYTES = 8192, 32 << 20
"""Either bounds the first room, which costs only addresses: pages come as they are written."""


class StateMemory(ABC):
    raw: Array
    """The bytes that programs are given for the state."""
    is_torn = False
    """Whether a run has begun to shift the state, and has not ended."""

    @abstractmethod
    def reserve(self, old: Array, new: View, evaluate: Evaluator) -> Array:
        """Return `raw`, once it is large enough for `new` and has `old` at its start."""

    @abstractmethod
    def keep(self, result: Data) -> Data:
        """Return the state's next value, given a result that a run has put elsewhere."""

    def holds(self, value: Data) -> bool:
        return isinstance(value, np.ndarray) and value.ctypes.data == self.raw.ctypes.data

    def value(self, view: View, evaluate: Evaluator) -> Array:
        """Return the array that a program has left here."""
        shape, strides = evaluate((view.shape, view.strides))
        return np.ndarray(shape, view.dtype, self.raw, 0, strides)


class GrowingMemory(StateMemory):
    """Memory with room to grow. A state moves only when it has outgrown that."""

    def __init__(self) -> None:
        self.raw = np.empty(0, UINT8)

    def reserve(self, old: Array, new: View, evaluate: Evaluator) -> Array:
        strides, size = evaluate((new.strides, new.buffer.size))
        if not (self.holds(old) and old.strides == strides and size <= len(self.raw)):
            RUN_MEMORY.require(size)
            least = min(_FIRST_LENGTH * max(strides), _FIRST_BYTES)
            raw = _untouched_bytes(max(_GROWTH * size, least))
            np.ndarray(old.shape, old.dtype, raw, 0, strides)[...] = old
            self.raw = raw
        return self.raw

    def keep(self, result: Data) -> Data:
        return result


class CallersArray(StateMemory):
    """A dense array of the caller's, which holds the old value before a run and the new after."""

    def __init__(self, array: Array, output: str) -> None:
        self.raw, self._array, self._output = array.reshape(-1).view(UINT8), array, output

    def reserve(self, old: Array, new: View, evaluate: Evaluator) -> Array:
        assert self.holds(old) and len(self.raw) == evaluate(new.buffer.size)
        return self.raw

    def keep(self, result: Data) -> Data:
        array = self._array
        if not (isinstance(result, np.ndarray) and _layout(result) == _layout(array)):
            own, other = (without_contents(type_of(x)) for x in (array, result))
            problem = f"it is {own}, and the result {other}"
            raise InputError(f'the buffer of the output "{self._output}" does not fit: {problem}')
        array[...] = result
        return array


def _layout(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape


def _untouched_bytes(count: int) -> Array:
    """Map private memory in small pages. Huge ones would leave megabytes of each state unused."""
    try:
        block = mmap.mmap(-1, count, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate {count} bytes") from error
    with suppress(AttributeError, OSError):
        block.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(block, UINT8)
