"""Consecutive kernel steps as the block of words that the native step loop reads."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from interp.backends.cpu.kernels.team import HEAD_WORDS
from interp.backends.cpu.steps import Derived, KernelStep
from interp.ir.dims import Dim, Expr, evaluate
from interp.ir.dtypes import INT64, Array
from interp.lowering.view import Buffer, View
from interp.runtime.backend import Sizes


class Quantities:
    """The distinct sizes that a program needs, so that a new shape evaluates each just once."""

    def __init__(self) -> None:
        self._indices: dict[Dim | Derived, int] = {}

    def index(self, quantity: Dim | Derived) -> int:
        return self._indices.setdefault(quantity, len(self._indices))

    def evaluate(self, sizes: Sizes) -> Array:
        return _as_array([evaluate_quantity(quantity, sizes) for quantity in self._indices])


def evaluate_quantity(quantity: Dim | Derived, sizes: Sizes) -> int:
    return quantity.evaluate(sizes) if isinstance(quantity, Derived) else evaluate(quantity, sizes)


class Table:
    """First the steps, then their arguments, then the lists that those point to."""

    def __init__(
        self, steps: Sequence[KernelStep], quantities: Quantities, numbers: Mapping[Buffer, int]
    ) -> None:
        self.steps = steps
        words: list[int] = []
        sized: list[tuple[int, int]] = []
        based: list[tuple[int, Buffer]] = []
        inner: list[int] = []
        head = [
            *[0] * HEAD_WORDS,
            *((s.address, [s.arguments], s.tasks, s.round, 0) for s in steps),
        ]
        blocks: deque[tuple[int | None, list[Any]]] = deque([(None, head)])
        while blocks:
            pointer, block = blocks.popleft()
            if pointer is not None:
                words[pointer] = 8 * len(words)
                inner.append(pointer)
            for item in _flattened(block):
                position = len(words)
                if isinstance(item, list):
                    blocks.append((position, item))
                elif isinstance(item, View):
                    based.append((position, item.buffer))
                word = item.offset if isinstance(item, View) else item
                if isinstance(word, Expr | Derived):
                    sized.append((position, quantities.index(word)))
                words.append(_as_word(word))
        self._words, self._inner = _as_array(words), np.array(inner, INT64)
        self._sized, self._quantities = np.array(sized, INT64).reshape(-1, 2).T.copy()
        self._based = np.array([position for position, _ in based], INT64)
        self._buffers = np.array([numbers[buffer] for _, buffer in based], INT64)
        in_arena = [position for position, buffer in based if buffer.home == "arena"]
        self.in_arena = np.array(inner + in_arena, INT64)
        outside = [(position, numbers[b]) for position, b in based if b.home in ("given", "result")]
        arrays = {number: i for i, number in enumerate(dict.fromkeys(n for _, n in outside))}
        self.arrays = list(arrays)
        """The buffers that are another array in each run."""
        self.in_arrays = np.array([(position, arrays[n]) for position, n in outside], INT64)
        self.bytes = self._words.nbytes

    def words(self, quantities: Array, offsets: Array, own_offset: int) -> Array:
        """For one set of sizes, given each buffer's address or its offset in the arena."""
        words = self._words.copy()
        words[self._sized] = quantities[self._quantities]
        words[self._based] += offsets[self._buffers]
        words[self._inner] += own_offset
        return words


def _as_array(words: list[int]) -> Array:
    try:
        return np.array(words, INT64)
    except OverflowError as error:
        raise MemoryError(f"cannot address {max(map(abs, words))} bytes") from error


def _flattened(items: Sequence[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, tuple):
            yield from _flattened(item)
        else:
            yield item


def _as_word(item: object) -> int:
    if isinstance(item, float):
        return int(np.float64(item).view(INT64))
    return int(item) if isinstance(item, int | np.integer) else 0
