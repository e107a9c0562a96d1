"""What a program consists of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from interp.backends.cpu.view import Buffer, View
from interp.ir.dims import Dim, evaluate
from interp.ops.operator import Operator
from interp.runtime.backend import Sizes, StepInfo

Place: TypeAlias = View | Buffer
"""Where a value is. A buffer stands for all of the Python object that it holds."""


@dataclass(frozen=True)
class Derived:
    """An integer that Python works out from dims, once for each set of sizes."""

    function: Callable[..., Any]
    arguments: tuple[Dim, ...]
    index: int
    """Which of the function's results it is."""

    def evaluate(self, sizes: Sizes) -> int:
        return self.function(*[evaluate(dim, sizes) for dim in self.arguments])[self.index]


def derive(function: Callable[..., Any], count: int, *arguments: Dim) -> list[Derived]:
    """The `count` results that `function` will have for these dims."""
    return [Derived(function, arguments, index) for index in range(count)]


@dataclass(frozen=True)
class KernelStep:
    info: StepInfo
    address: int
    arguments: tuple[Any, ...]
    tasks: Dim | Derived
    scratch: Dim | Derived
    """The bytes that each thread needs."""
    explain: Callable[[int, Sizes], str] | None
    """Words for a status other than 0."""

    @property
    def buffers(self) -> list[Buffer]:
        return [view.buffer for view in views_in(self.arguments)]


@dataclass(frozen=True)
class DefinitionStep:
    info: StepInfo
    op: Operator
    inputs: list[Place | None]
    outputs: list[Place]

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer_of(place) for place in (*self.inputs, *self.outputs) if place]


Step: TypeAlias = KernelStep | DefinitionStep


def buffer_of(place: Place) -> Buffer:
    return place.buffer if isinstance(place, View) else place


def views_in(arguments: object) -> Iterator[View]:
    if isinstance(arguments, View):
        yield arguments
    elif isinstance(arguments, tuple | list):
        for item in arguments:
            yield from views_in(item)
