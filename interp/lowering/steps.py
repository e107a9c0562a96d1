"""What a program consists of."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from interp.lowering.view import Buffer, View
from interp.ops.operator import Operator
from interp.runtime.backend import StepInfo

Place: TypeAlias = View | Buffer
"""Where a value is. A buffer stands for all of the Python object that it holds."""


class Step(Protocol):
    @property
    def info(self) -> StepInfo: ...

    @property
    def buffers(self) -> list[Buffer]:
        """All that it reads or writes."""


@dataclass(frozen=True)
class DefinitionStep:
    info: StepInfo
    op: Operator
    inputs: list[Place | None]
    outputs: list[Place]

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer_of(place) for place in (*self.inputs, *self.outputs) if place]


def buffer_of(place: Place) -> Buffer:
    return place.buffer if isinstance(place, View) else place


def views_in(arguments: object) -> Iterator[View]:
    if isinstance(arguments, View):
        yield arguments
    elif isinstance(arguments, tuple | list):
        for item in arguments:
            yield from views_in(item)
