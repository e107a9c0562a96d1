"""The step table: consecutive kernel steps as the block of words that the native loop reads."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from interp.backends.cpu.codegen.emit import Choice
from interp.backends.cpu.codegen.keys import Key
from interp.backends.cpu.codegen.loader import address_of
from interp.backends.cpu.launch.native_run import NativeRun
from interp.backends.cpu.launch.step_loop import HEAD_WORDS, run_steps, serve
from interp.backends.cpu.memory import Arena
from interp.ir.dims import Expr
from interp.ir.dtypes import INT64, Array
from interp.ir.types import Data
from interp.program.calls import Call, Derived, Evaluator, Sizes, named
from interp.program.open_sizes import OpenSizes
from interp.program.program import Program
from interp.program.steps import KernelStep
from interp.program.view import Buffer, View
from interp.runtime.backend import Launch, Layout, Workspace, as_words, data_error

_PLAIN = frozenset({int, Expr, Derived, View})
"""The types of nearly all arguments."""


def keys_of(program: Program) -> list[Key]:
    """Return all the code that a program's kernel steps may run, for any sizes."""
    steps = [step for step in program.steps if isinstance(step, KernelStep)]
    blocks: list[Any] = [(step.kernel, step.arguments) for step in steps]
    keys: list[Key] = [run_steps, serve] if steps else []
    for block in blocks:  # It grows. Nested generators would take several times as long.
        for item in block:
            if type(item) in _PLAIN:
                continue
            if isinstance(item, tuple | list):
                blocks.append(item)
            elif isinstance(item, Choice):
                blocks.append(item.options)
            elif isinstance(item, Key):
                keys.append(item)
    return keys


class StepTable:
    """The steps, then their arguments, then the lists that those point to, for any sizes."""

    def __init__(
        self, steps: Sequence[KernelStep], numbers: Mapping[Buffer, int], program: Program
    ) -> None:
        self.steps, self._target = steps, program.target
        words: list[int] = []
        pointers: list[int] = []
        views: list[tuple[int, Buffer]] = []
        sized: list[tuple[int, int]] = []
        quantities: dict[Expr | Derived | Choice, int] = {}
        head = [*[0] * HEAD_WORDS, *((s.kernel, [s.arguments], s.tasks, s.round, 0) for s in steps)]
        blocks: deque[tuple[int | None, list[Any]]] = deque([(None, head)])
        while blocks:
            pointer, block = blocks.popleft()
            if pointer is not None:
                words[pointer] = 8 * len(words)
                pointers.append(pointer)
            for position, item in enumerate(_flattened(block, []), len(words)):
                word = item
                if type(item) is View:
                    views.append((position, item.buffer))
                    word = item.offset
                if type(word) is int:  # Most words are.
                    words.append(word)
                    continue
                if type(word) is Expr or type(word) is Derived or type(word) is Choice:
                    sized.append((position, quantities.setdefault(word, len(quantities))))
                elif type(word) is list:
                    blocks.append((position, word))
                else:
                    words.append(self._word(word))
                    continue
                words.append(0)
        self._words, self._pointers = as_words(words), np.array(pointers, INT64)
        self._quantities, self._sized = [*map(self._quantity, quantities)], _columns(sized)
        self._views = _columns([(position, numbers[buffer]) for position, buffer in views])
        self.in_arena = np.array(pointers + [p for p, b in views if b in program.slots], INT64)
        outside = [
            (position, numbers[buffer])
            for position, buffer in views
            if buffer not in program.slots and buffer not in program.contents
        ]
        self.arrays = {number: i for i, number in enumerate(dict.fromkeys(n for _, n in outside))}
        """The buffers whose array changes with each run, such as inputs and outputs."""
        self.in_arrays = np.array([(position, self.arrays[n]) for position, n in outside], INT64)
        self._tasks, self._scratch = {s.tasks for s in steps}, {s.scratch for s in steps}

    def _word(self, item: object) -> int:
        """Return a word that no size changes: a number's bits, or the address of some code."""
        if isinstance(item, Key):
            return address_of(item, self._target.processor)
        if isinstance(item, float):
            return int(np.float64(item).view(INT64))
        return int(item) if isinstance(item, int | np.integer) else 0

    def _quantity(self, item: Expr | Derived | Choice) -> Expr | Derived | Call:
        """Return what evaluates to a word that the sizes decide."""
        if isinstance(item, Choice):
            return Call.of(_chosen, [*map(self._word, item.options)], item.index)
        return item

    def workspace(self, evaluate: Callable[[Any], Any]) -> Workspace:
        threads = max(min(self._target.threads, max(map(evaluate, self._tasks))), 1)
        return Workspace(self._words.nbytes, max(map(evaluate, self._scratch)), threads)

    def words(self, evaluate: Evaluator, addresses: Array, own_offset: int) -> Array:
        """Return the table for one set of sizes. It lies `own_offset` bytes into the arena."""
        words, (positions, quantities) = self._words.copy(), self._sized
        words[positions] = as_words([*map(evaluate, self._quantities)])[quantities]
        words[self._views[0]] += addresses[self._views[1]]
        words[self._pointers] += own_offset
        return words

    def bind(self, evaluate: Evaluator, layout: Layout, addresses: Array) -> Launch:
        words = self.words(evaluate, addresses, layout.offsets[0])
        run = self._native(self.workspace(evaluate).threads, layout, words)
        return _BoundTable(run, list(self.arrays), self.steps, evaluate.sizes)

    def bind_open(
        self, sizes: OpenSizes, layout: Layout, addresses: Array, moving: list[int], threads: int
    ) -> Callable[[Sizes, Array], Launch]:
        """Return a function that binds the open sizes, and the addresses of the `moving` buffers.

        The table leaves those out, and the native loop adds them to its words in each run.
        """
        numbers = [i for i, quantity in enumerate(self._quantities) if sizes.varies(quantity)]
        evaluate = sizes.compiled([self._quantities[i] for i in numbers])

        def terms(now: Sizes, addresses: Array) -> list[int]:
            return [*evaluate(now), *map(addresses.item, moving)]

        added = np.concatenate(
            [_places(self._sized, numbers, 0), _places(self._views, moving, len(numbers))]
        )
        words = self.words(sizes.evaluate, addresses, layout.offsets[0])
        first = as_words(terms(sizes.evaluate.sizes, addresses))
        np.subtract.at(words, added[:, 0], first[added[:, 1]])
        run, arrays = self._native(threads, layout, words, added, len(first)), list(self.arrays)
        return lambda now, at: _BoundTable(run, arrays, self.steps, now, terms(now, at))

    def _native(self, threads: int, layout: Layout, words: Array, *added: Any) -> NativeRun:
        processor, placing = self._target.processor, (words, self.in_arena, self.in_arrays)
        return NativeRun(
            processor, threads, layout, len(self.steps), *placing, len(self.arrays), *added
        )


@named
def _chosen(options: list[int], index: int) -> int:
    return options[index]


def _places(columns: Array, wanted: list[int], first: int) -> Array:
    """Return a row for each position that holds one of `wanted`, with its index from `first` on."""
    rows, indices = np.nonzero(columns[1][:, None] == np.array(wanted, INT64))
    return np.stack([columns[0][rows], first + indices], axis=1)


class _BoundTable(NamedTuple):
    native: NativeRun
    arrays: list[int]
    steps: Sequence[KernelStep]
    sizes: Sizes
    terms: Sequence[int] = ()

    def run(self, objects: list[Data], arena: Arena) -> None:
        native, numbers, steps, sizes, terms = self
        arrays, hold = [], arena.hold
        for number in numbers:
            objects[number] = array = hold(objects[number])
            arrays.append(array)
        if not native.run(arena, arrays, terms):
            index, status = native.failure(arena)
            raise data_error(steps[index], 0, status, sizes)

    def timed(self, objects: list[Data], arena: Arena) -> list[tuple[float, float]]:
        self.run(objects, arena)
        return list(pairwise(self.native.times(arena)))


def _columns(pairs: list[tuple[int, int]]) -> Array:
    return np.array(pairs, INT64).reshape(-1, 2).T.copy()


def _flattened(items: Sequence[Any], leaves: list[Any]) -> list[Any]:
    """Add the leaves of nested tuples to a list, and return it."""
    for item in items:
        if isinstance(item, tuple):
            _flattened(item, leaves)
        else:
            leaves.append(item)
    return leaves
