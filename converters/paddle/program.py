"""A Paddle program, in the one form that both file formats are read into."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from interp.ir.graph import Value, node_label
from interp.ops.paddle.rules import Stored, Version

Format: TypeAlias = Literal["desc", "pir"]


class Reference(NamedTuple):
    """An attribute whose value is that of variables, at run time."""

    variables: list[str]


@dataclass
class Operation:
    """One use of an operator. Slots list variables by name; PIR's slots are "0", "1", ...

    Control flow has PIR's form in both formats: `if` takes a condition and has two blocks, and
    `while` takes a condition and the carried variables, which its block's results repeat.
    """

    name: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attributes: dict[str, Any] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)

    @property
    def reads(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names]

    @property
    def writes(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]

    @property
    def label(self) -> str:
        side = ("XShape", "Scope", "StepScopes")
        slots = sorted(self.outputs, key=lambda slot: (slot not in ("Out", "Y"), slot in side))
        return node_label(self.name, "", next((n for s in slots for n in self.outputs[s]), ""))


class Forward(NamedTuple):
    """An operation that has been translated, and whose gradient may follow."""

    operation: Operation
    values: dict[str, Value]
    """The inputs' values at that point, since a variable may be assigned again."""


@dataclass
class Block:
    """Operations in running order. They may read outer variables, and assign a name again."""

    operations: list[Operation] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.walk()


@dataclass
class Program:
    format: Format
    version: Version
    """The version of Paddle that wrote the file. PIR says only that it is 3."""
    main: Block
    """The block whose arguments and results are the model's inputs and outputs."""
    types: dict[str, Stored]
    parameters: list[str]
    """The variables that the parameter file holds, in its order."""
