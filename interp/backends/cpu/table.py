"""Consecutive kernel steps as the block of words that the native step loop reads."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from interp.backends.cpu.kernels.team import STEP_WORDS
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
        items = self._indices
        values = [
            q.evaluate(sizes) if isinstance(q, Derived) else evaluate(q, sizes) for q in items
        ]
        return _as_array(values)


class Table:
    """First the steps, then their arguments, then the lists that those point to."""

    def __init__(
        self, steps: Sequence[KernelStep], quantities: Quantities, numbers: Mapping[Buffer, int]
    ) -> None:
        self.steps = steps
        words: list[int] = []
        sized: list[tuple[int, int]] = []
        based: list[tuple[int, int]] = []
        inner: list[int] = []
        head = [item for step in steps for item in (step.address, [step.arguments], step.tasks)]
        assert len(head) == STEP_WORDS * len(steps)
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
                    based.append((position, numbers[item.buffer]))
                word = item.offset if isinstance(item, View) else item
                if isinstance(word, Expr | Derived):
                    sized.append((position, quantities.index(word)))
                words.append(_as_word(word))
        self._words, self._inner = _as_array(words), np.array(inner, INT64)
        self._sized, self._quantities = np.array(sized, INT64).reshape(-1, 2).T.copy()
        self._based, self._buffers = np.array(based, INT64).reshape(-1, 2).T.copy()

    def sized(self, quantities: Array) -> Array:
        """The words for one set of sizes. Addresses are still offsets."""
        words = self._words.copy()
        words[self._sized] = quantities[self._quantities]
        return words

    def placed(self, sized: Array, addresses: Array) -> tuple[Array, int]:
        """The words for one run, given each buffer's address, and their own address."""
        words = sized.copy()
        start = words.ctypes.data
        words[self._based] += addresses[self._buffers]
        words[self._inner] += start
        return words, start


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
