"""The step table: consecutive kernel steps as the block of words that the native loop reads."""

from collections import deque
from collections.abc import Mapping, Sequence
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
from interp.program.calls import Derived, Evaluator, Sizes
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
        quantities: dict[Expr | Derived, int] = {}
        self._choices: list[tuple[int, Derived, list[int]]] = []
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
                if type(word) is Expr or type(word) is Derived:
                    sized.append((position, quantities.setdefault(word, len(quantities))))
                elif type(word) is list:
                    blocks.append((position, word))
                elif type(word) is Choice:
                    self._choices.append((position, word.index, [*map(self._word, word.options)]))
                else:
                    words.append(self._word(word))
                    continue
                words.append(0)
        self._words, self._pointers = as_words(words), np.array(pointers, INT64)
        self._quantities, self._sized = list(quantities), _columns(sized)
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

    def workspace(self, evaluate: Evaluator) -> Workspace:
        threads = max(min(self._target.threads, max(map(evaluate, self._tasks))), 1)
        return Workspace(self._words.nbytes, max(map(evaluate, self._scratch)), threads)

    def words(self, evaluate: Evaluator, addresses: Array, own_offset: int) -> Array:
        """Return the table for one set of sizes. It lies `own_offset` bytes into the arena."""
        words, (positions, quantities) = self._words.copy(), self._sized
        words[positions] = as_words([*map(evaluate, self._quantities)])[quantities]
        for position, index, options in self._choices:
            words[position] = options[evaluate(index)]
        words[self._views[0]] += addresses[self._views[1]]
        words[self._pointers] += own_offset
        return words

    def bind(self, evaluate: Evaluator, layout: Layout, addresses: Array) -> Launch:
        words = self.words(evaluate, addresses, layout.offsets[0])
        threads = self.workspace(evaluate).threads
        placing = words, self.in_arena, self.in_arrays, len(self.arrays)
        run = NativeRun(self._target.processor, threads, layout, len(self.steps), *placing)
        return _BoundTable(run, list(self.arrays), self.steps, evaluate.sizes)


class _BoundTable(NamedTuple):
    native: NativeRun
    arrays: list[int]
    steps: Sequence[KernelStep]
    sizes: Sizes

    def run(self, objects: list[Data], arena: Arena) -> None:
        native, numbers, steps, sizes = self
        arrays, hold = [], arena.hold
        for number in numbers:
            objects[number] = array = hold(objects[number])
            arrays.append(array)
        if not native.run(arena, arrays):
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
