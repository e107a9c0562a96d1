"""A program's steps: launches of kernels and calls of definitions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from interp.ir.dims import Dim
from interp.ops.operator import Operator
from interp.program.calls import Call, Derived
from interp.program.expressions import Expression
from interp.program.view import Buffer, View

Place: TypeAlias = View | Buffer
"""Where a value is. A bare buffer stands for the whole Python object that it holds."""
_NESTED = tuple, list


class StepInfo(NamedTuple):
    """What profiles and reports say of a step."""

    kernel: str | None
    """The kernel's short name, or None for a NumPy definition."""
    labels: tuple[str, ...]
    """The user's nodes that the step stands for."""
    on_host: bool = False
    """Whether it takes tensors off a GPU, to run on the host."""

    @property
    def title(self) -> str:
        return (self.kernel or "definition") + " (on the host)" * self.on_host


@dataclass(frozen=True)
class KernelStep:
    """One launch of a native kernel, or one call of a GPU library."""

    info: StepInfo
    kernel: Any
    """The backend's key for the code, which linking turns into an address."""
    arguments: Any
    """Tuples and lists of numbers, dims, `Derived` integers, views and keys of microkernels."""
    reads: tuple[View, ...]
    writes: tuple[View, ...]
    expressions: tuple[Expression, ...] = ()
    """What the step stores in each of `writes`, if it is elementwise or has an epilogue."""
    in_place: tuple[Buffer, ...] = ()
    """The buffers among `reads` that the first of `writes` may overwrite."""
    tasks: Dim | Derived = 1
    """The pieces that threads share, or on a GPU the blocks."""
    scratch: Dim | Derived = 0
    """The bytes of private memory that a task needs."""
    round: Dim | Derived = 0
    """Unless 0, tasks run in rounds of this many, and a round sees what the earlier ones wrote."""
    errors: tuple[Call, ...] = ()
    """A message for each check of the data, as a function of the number that the kernel reports."""


@dataclass(frozen=True)
class DefinitionStep:
    """One call of a definition, for a node that no rule lowers."""

    info: StepInfo
    op: Operator
    inputs: tuple[Place | None, ...]
    writes: tuple[Place, ...]

    @property
    def reads(self) -> tuple[Place, ...]:
        return tuple(filter(None, self.inputs))


Step: TypeAlias = KernelStep | DefinitionStep


def buffer_of(place: Place) -> Buffer:
    return place.buffer if isinstance(place, View) else place


def buffers_of(step: Step) -> list[Buffer]:
    places = *step.writes, *step.reads
    return list({each.buffer if isinstance(each, View) else each: None for each in places})


def leaves_of(arguments: Any) -> list[Any]:
    """Return what nested tuples and lists hold, in order."""
    if not isinstance(arguments, _NESTED):
        return [arguments]
    leaves = []
    for item in arguments:
        if isinstance(item, _NESTED):
            leaves += leaves_of(item)
        else:
            leaves.append(item)
    return leaves


def overwritable(result: View, operands: Sequence[View]) -> tuple[Buffer, ...]:
    """Return the operands' buffers that are read only where `result` is written."""
    uses = Counter(view.buffer for view in operands)
    return tuple(
        view.buffer
        for view in operands
        if uses[view.buffer] == 1
        and view.dtype.itemsize == result.dtype.itemsize
        and (view.strides, view.offset) == (result.strides, result.offset)
    )
