"""What a comparison finds."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from interp.model.model import Model
from interp.model.stepping import Path as Subgraphs
from interp.model.stepping import located
from interp.support.errors import InputError
from interp.support.printable import one_line

from .case import Case
from .difference import Difference
from .telling import as_data, in_words, write_page


@dataclass(frozen=True)
class ComparedNode:
    """A node of the candidate, by one of its results."""

    label: str
    value: str
    reference_value: str
    own: Difference
    """What it makes: its result on the reference's inputs, against the reference's result."""
    inherited: Difference
    """What the errors in its inputs do to its result."""
    total: Difference
    """Its result in its own run, against the reference's."""
    differs: bool
    """Whether its own error is over the tolerance."""
    nodes: tuple[str, ...]
    """All that runs between two values which both sides have. Mostly that is this node alone."""
    reference_nodes: tuple[str, ...]
    path: Subgraphs = ()

    def __str__(self) -> str:
        return located(self.label, self.path)


@dataclass(frozen=True)
class ComparedOutput:
    """An output, from a whole run on each side."""

    name: str
    reference_name: str
    error: Difference
    differs: bool


class Setting(NamedTuple):
    """What was compared."""

    reference: str
    """Its file, and how it ran."""
    candidate: str
    model: Model
    """The candidate's."""
    inputs: Mapping[str, object]


@dataclass(frozen=True)
class Comparison:
    """As text, it is the verdict."""

    outputs: list[ComparedOutput]
    nodes: list[ComparedNode] = field(repr=False)
    """In the candidate's running order."""
    first: ComparedNode | None
    """The first node, or group of fused nodes, whose own error is over the tolerance."""
    cause: Literal["node", "fusion", "accumulation"] | None
    """With "fusion", the nodes of `first` are right one by one and wrong together."""
    weights: dict[str, Difference] = field(default_factory=dict)
    """The weights of `first` that differ from the reference's."""
    random: list[str] = field(default_factory=list)
    """The nodes that draw random numbers. Both sides are given the reference's."""
    setting: Setting | None = field(default=None, repr=False)
    """Only the comparison of a subgraph has none."""
    _case: Case | None = field(default=None, repr=False)

    @property
    def differs(self) -> bool:
        return self.cause is not None

    def ranked(self) -> list[ComparedNode]:
        """The nodes by the error that they make, largest first."""
        return sorted(self.nodes, key=lambda node: -node.own.relative)

    def summary(self) -> dict[str, Any]:
        """All of it, as plain data."""
        return as_data(self)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the candidate's graph as a page, coloured by error."""
        assert self.setting
        write_page(path, self, self.setting)

    def write_case(self, folder: str | os.PathLike[str]) -> None:
        """Write `first` in ONNX's test layout, with the reference's inputs and results."""
        if self._case is None:
            raise InputError("no node is over the tolerance, so there is no case to write")
        self._case.write(Path(folder).expanduser())

    def __str__(self) -> str:
        return "\n".join(map(one_line, in_words(self)))
