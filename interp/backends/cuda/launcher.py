"""Launching a run of kernel steps on a stream, one by one or as CUDA graphs."""

import struct
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from interp.backends.cuda.card import Card, Memory, Stream
from interp.backends.cuda.libraries.library import fit_int
from interp.backends.cuda.steps import CUBLAS, CUDNN, STATUS, Check, Reciprocal
from interp.ir.dtypes import INT64, Array
from interp.ir.types import Data
from interp.program.calls import Evaluator, Sizes
from interp.program.program import Program
from interp.program.steps import KernelStep, buffers_of
from interp.program.view import Buffer, View
from interp.runtime.backend import Launch, Layout, Workspace, data_error
from interp.support.errors import DeviceError

_ALL_BITS = (1 << 64) - 1

Enqueue = Callable[[Stream, list[int]], None]
"""Puts a step on a stream, given the address of each of its views and last of the workspace."""


class _Span(NamedTuple):
    """Steps whose memory is the same in every run, which a CUDA graph can hold; or one other."""

    steps: range
    moving: list[int]
    """The inputs, outputs and results of definitions whose addresses it needs."""


class StreamLauncher:
    """Consecutive steps, with their kernels loaded."""

    def __init__(
        self,
        card: Card,
        steps: Sequence[KernelStep],
        numbers: Mapping[Buffer, int],
        program: Program,
    ) -> None:
        self.card, self.steps, self.numbers = card, steps, numbers
        self.in_arena = {numbers[b] for s in steps for b in buffers_of(s) if b in program.slots}
        own = (step.kernel for step in steps if step.kernel not in (CUBLAS, CUDNN))
        self._functions = {key: card.function(key.code) for key in own}
        self.checks = [(step, index) for step in steps for index in range(len(step.errors))]
        self._checks_before = list(accumulate((len(step.errors) for step in steps), initial=0))
        self.last_check = max((n for n, step in enumerate(steps) if step.errors), default=-1)
        self.status = card.keep(np.zeros(2, INT64)) if self.checks else None
        """The number of the first check that failed, counted from 1, and what it blames."""
        self.is_status_clear = True
        moving = [
            [numbers[b] for b in buffers_of(s) if not (b in program.slots or b in program.contents)]
            for s in steps
        ]
        self.spans: list[_Span] = []
        for moves, group in groupby(range(len(steps)), lambda n: bool(moving[n])):
            members = list(group)
            runs = [[n] for n in members] if moves else [members]
            self.spans += [_Span(range(run[0], run[-1] + 1), moving[run[0]]) for run in runs]

    def workspace(self, evaluate: Evaluator) -> Workspace:
        problems = (evaluate(step.arguments[0]) for step in self.steps if step.kernel == CUDNN)
        cudnn: Any = self.card.cudnn if any(step.kernel == CUDNN for step in self.steps) else None
        return Workspace(max((cudnn.prepare(each).workspace for each in problems), default=0))

    def bind(self, evaluate: Evaluator, layout: Layout, addresses: Array) -> Launch:
        calls = [
            _Call(
                self._enqueue(number, evaluate),
                [
                    (self.numbers[x.buffer], evaluate(x.offset))
                    for x in step.arguments
                    if _is_view(x)
                ],
            )
            for number, step in enumerate(self.steps)
        ]
        return _BoundLauncher(self, calls, addresses.tolist(), evaluate.sizes)

    def _enqueue(self, number: int, evaluate: Evaluator) -> Enqueue:
        step, card = self.steps[number], self.card
        if step.kernel in (CUBLAS, CUDNN):
            problem = evaluate(step.arguments[0])
            cudnn: Any = step.kernel == CUDNN and card.cudnn
            call = cudnn.prepare(problem).enqueue if cudnn else card.cublas.prepare(problem)
            return lambda stream, addresses: call(stream.ptr, addresses)
        if not fit_int(blocks := evaluate(step.tasks)):
            raise DeviceError(f"a kernel cannot be launched with {blocks:,} blocks")
        values = np.array([word & _ALL_BITS for word in self._words(number, evaluate)], np.uint64)
        places = np.array([i for i, word in enumerate(step.arguments) if _is_view(word)], np.intp)
        arguments = (values.view(f"V{values.nbytes}"),)  # CuPy passes one item by value.
        function, shape = self._functions[step.kernel], ((blocks,), (step.kernel.threads,))

        def enqueue(stream: Stream, addresses: list[int]) -> None:
            values[places] = [address & _ALL_BITS for address in addresses[:-1]]
            function(*shape, arguments, step.scratch, stream)

        return enqueue

    def _words(self, number: int, evaluate: Evaluator) -> list[int]:
        """Return the words of a kernel's struct, with 0 for each view's address."""
        words, check = [], self._checks_before[number] + 1
        for word in self.steps[number].arguments:
            if isinstance(word, Check):
                words.append(check)
                check += len(word.errors)
            elif isinstance(word, Reciprocal):
                words.append(_ALL_BITS // evaluate(word.size))
            elif isinstance(word, float):
                words.append(struct.unpack("q", struct.pack("d", word))[0])
            elif isinstance(word, str):
                assert word == STATUS and self.status is not None
                words.append(self.status.data.ptr)
            else:
                words.append(0 if _is_view(word) else evaluate(word))
        return words


def _is_view(word: object) -> bool:
    return isinstance(word, View)


class _Call(NamedTuple):
    enqueue: Enqueue
    operands: list[tuple[int, int]]
    """Each view's buffer, and its offset there."""


class _BoundLauncher:
    """The steps for one set of sizes. The arena starts with the libraries' workspace.

    The first run launches step by step, which is cheapest for sizes that never come again, and lets
    the libraries load their kernels. The second captures each span as a graph.
    """

    def __init__(
        self, launcher: StreamLauncher, calls: list[_Call], offsets: list[int], sizes: Sizes
    ) -> None:
        self._launcher, self._calls, self._offsets, self._sizes = launcher, calls, offsets, sizes
        self._graphs: dict[range, Any] = {}
        self._addresses: list[int] = []
        self._start, self._is_warm = -1, False

    def __call__(self, objects: list[Data], arena: Memory) -> None:
        self._run(objects, arena, self._launcher.spans, lambda: None)

    def timed(self, objects: list[Data], arena: Memory) -> list[tuple[float, float]]:
        """Launch step by step, between events. Nothing waits for them until the end."""
        card, began = self._launcher.card, time.perf_counter()
        marks = [card.mark()]
        spans = [s._replace(steps=range(n, n + 1)) for s in self._launcher.spans for n in s.steps]
        self._run(objects, arena, spans, lambda: marks.append(card.mark()))
        return list(pairwise(began + card.seconds(marks[0], mark) for mark in marks))

    def _run(
        self, objects: list[Data], arena: Memory, spans: list[_Span], after: Callable[[], None]
    ) -> None:
        launcher, card = self._launcher, self._launcher.card
        if arena.ptr != self._start:
            self._start, self._graphs, self._addresses = arena.ptr, {}, self._offsets.copy()
            for number in launcher.in_arena:
                self._addresses[number] += arena.ptr
        if launcher.status is not None and not launcher.is_status_clear:
            launcher.status.fill(0)
        launcher.is_status_clear = False
        on_device: dict[int, Data] = {}
        for steps, moving in spans:
            for number in moving:
                if number not in on_device:
                    on_device[number] = card.dense(objects[number])
                    self._addresses[number] = on_device[number].data.ptr
            if len(steps) > 1 and (graph := self._graph(steps)):
                graph.launch(card.stream)
            else:
                self._enqueue(steps, card.stream)
            if launcher.last_check in steps:
                card.checkpoint()
            after()
        self._is_warm = True
        if launcher.status is not None:
            failed, culprit = card.download_at_checkpoint(launcher.status).tolist()
            if failed:
                step, check = launcher.checks[failed - 1]
                raise data_error(step, check, culprit, self._sizes)
        launcher.is_status_clear = True

    def _enqueue(self, steps: range, stream: Stream) -> None:
        addresses = self._addresses
        for number in steps:
            enqueue, operands = self._calls[number]
            enqueue(stream, [*[addresses[n] + offset for n, offset in operands], self._start])

    def _graph(self, steps: range) -> Any:
        """Return the steps as a graph, or None in the first run and if they cannot be captured."""
        if self._is_warm and steps not in self._graphs:
            try:
                self._graphs[steps] = self._launcher.card.capture(partial(self._enqueue, steps))
            except DeviceError as error:
                self._graphs[steps] = None
                warnings.warn(f"steps are launched one by one, as {error}", stacklevel=1)
        return self._graphs.get(steps)
