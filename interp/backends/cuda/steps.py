"""The steps that put work on a stream: our kernels, and calls of libraries."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from interp.backends.cuda.card import Stream
from interp.backends.cuda.libraries.library import fit_int
from interp.backends.cuda.structs import Reciprocal, Word
from interp.ir.dims import Dim
from interp.lowering.view import Buffer, View
from interp.runtime.backend import StepInfo
from interp.support.errors import DeviceError

Size: TypeAlias = Callable[[Dim], int]
"""A dim's value in the run."""

_ALL_BITS = (1 << 64) - 1


class Call(NamedTuple):
    """A step for one set of sizes."""

    enqueue: Callable[[Stream, list[int]], None]
    """It takes the address of each of the step's views, and last that of the workspace."""
    workspace: int = 0
    """The bytes that it needs while it runs."""
    blocks: int = 1


@dataclass(frozen=True)
class DeviceStep:
    info: StepInfo
    views: list[View]
    bind: Callable[[Size], Call]

    @property
    def buffers(self) -> list[Buffer]:
        return [view.buffer for view in self.views]


class Check(NamedTuple):
    """Something that a kernel may find wrong with its data."""

    labels: tuple[str, ...]
    explain: Callable[[int, Size], str]
    """Words for the number that the kernel blames."""


def kernel_call(
    function: Any, words: Sequence[Word], blocks: Dim, threads: int, shared_bytes: int, size: Size
) -> Call:
    count = size(blocks)
    if not fit_int(count):
        raise DeviceError(f"a kernel cannot be launched with {count:,} blocks")
    values = np.array([_value(word, size) & _ALL_BITS for word in words], np.uint64)
    places = np.array([i for i, word in enumerate(words) if isinstance(word, View)], np.intp)
    arguments = (values.view(f"V{values.nbytes}"),)  # CuPy passes an array of one item by value.

    def enqueue(stream: Stream, addresses: list[int]) -> None:
        values[places] = [address & _ALL_BITS for address in addresses[:-1]]
        function((count,), (threads,), arguments, shared_bytes, stream)

    return Call(enqueue, blocks=count)


def _value(word: Word, size: Size) -> int:
    if isinstance(word, View):
        return 0
    if isinstance(word, Reciprocal):
        return _ALL_BITS // size(word.size)
    if isinstance(word, float):
        return struct.unpack("q", struct.pack("d", word))[0]
    return size(word)
