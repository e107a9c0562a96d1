"""The steps that call a kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from interp.ir.dims import Dim, evaluate
from interp.lowering.steps import views_in
from interp.lowering.view import Buffer
from interp.runtime.backend import Sizes, StepInfo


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
    round: Dim | Derived = 0
    """Unless 0, tasks run in rounds of this many, and a round sees what the earlier ones wrote."""

    @property
    def buffers(self) -> list[Buffer]:
        return [view.buffer for view in views_in(self.arguments)]
