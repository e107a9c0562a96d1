"""`Program`: a segment of a graph as plain data, in a device's terms, for any sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from interp.ir.dtypes import Array
from interp.ir.guards import Guard
from interp.program.calls import Call, Sizes
from interp.program.decoding import decoded
from interp.program.encoding import Encoding
from interp.program.steps import Place, Step, buffer_of, buffers_of
from interp.program.view import Buffer, View
from interp.support.properties import cached_property


class InPlace(NamedTuple):
    """A state that a program updates in place, by its numbers among the inputs and the outputs.

    The program takes and gives raw memory for it, which is large enough for the new value and
    starts with the old one.
    """

    input: int
    output: int
    new: View
    shifts: bool
    """Whether a run that fails may leave it with neither value."""


@dataclass(frozen=True, eq=False)
class Program:
    """What lowering makes, and linking takes. It holds no address, closure or machine code."""

    target: Any
    """The backend's record of the device and its options."""
    inputs: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Place, ...]
    contents: Mapping[Buffer, Array | Call]
    """What each constant or sized buffer holds: an array of the model, or a recipe for one."""
    slots: Mapping[Buffer, int]
    """The memory plan: each temporary's slot in the arena. Other computed buffers are outputs."""
    expected: tuple[Guard, ...] = ()
    """What `estimated_sizes` met where lowering chose by them. Other sizes may only run slower."""
    in_place: tuple[InPlace, ...] = ()

    @cached_property
    def buffers(self) -> list[Buffer]:
        """Every buffer: the inputs, and then the others in order of appearance."""
        used = (buffer for step in self.steps for buffer in buffers_of(step))
        return list(dict.fromkeys([*self.inputs, *used, *map(buffer_of, self.outputs)]))

    def to_bytes(self) -> bytes:
        """Serialise the program, with the constants that its recipes start from."""
        return Encoding(self, keeps_names=True).to_bytes()

    @staticmethod
    def from_bytes(data: bytes | memoryview) -> Program:
        """Read what `to_bytes` of the same version of interp wrote."""
        return decoded(data, Program)[0]

    __hash__ = None  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.to_bytes() == other.to_bytes()


def estimated_sizes(typical: Sizes) -> Sizes:
    """Guess the sizes of runs to come. A size of 1 would hide which of two axes is the slower."""
    return {name: max(size, 2) for name, size in typical.items()}
