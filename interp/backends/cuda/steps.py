"""The steps that put work on a stream: our kernels, and calls of libraries."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from interp.backends.cuda.card import Card, Stream
from interp.backends.cuda.libraries.driver import Grid
from interp.backends.cuda.libraries.library import fit_int
from interp.backends.cuda.structs import WORKSPACE, Reciprocal, Word
from interp.ir.dims import Dim
from interp.ir.errors import DeviceError
from interp.lowering.view import Buffer, View
from interp.runtime.backend import StepInfo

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


def kernel_call(card: Card, function: int, words: Sequence[Word], grid: Grid, size: Size) -> Call:
    """Return the launch of one of our kernels. A view of the workspace may be its last word."""
    if not fit_int(grid.blocks):
        raise DeviceError(f"a kernel cannot be launched with {grid.blocks:,} blocks")
    values = (ctypes.c_uint64 * len(words))(*(_value(word, size) for word in words))
    places = [index for index, word in enumerate(words) if isinstance(word, View)]
    assert WORKSPACE not in words[:-1]
    launch = card.driver.prepare(function, grid, values)

    def enqueue(stream: Stream, addresses: list[int]) -> None:
        for place, address in zip(places, addresses, strict=False):
            values[place] = address
        launch(stream.ptr)

    return Call(enqueue, blocks=grid.blocks)


def _value(word: Word, size: Size) -> int:
    if isinstance(word, View):
        return 0
    if isinstance(word, Reciprocal):
        return _ALL_BITS // size(word.size)
    if isinstance(word, float):
        return struct.unpack("q", struct.pack("d", word))[0]
    return size(word)
