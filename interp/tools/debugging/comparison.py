"""The result of a comparison: as text, as plain data and as a page."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from interp.model.model import Model
from interp.model.stepping import SubgraphPath, show_location
from interp.support.errors import InputError
from interp.support.printable import one_line
from interp.tools.report.page import Column, write_report
from interp.tools.units import counted, show_error

from .case import Case
from .difference import Difference

_MAX_LABELS = 8
_HEADLINES = {
    None: "Every node and every output is within the tolerance.",
    "node": "The first node over the tolerance is",
    "fusion": "Each node is right alone. Run together, they go wrong at",
    "accumulation": "No node is over the tolerance alone: small errors add up or tip a tie.",
}
_ERRORS = {"own": "error made", "inherited": "error inherited", "total": "total error"}


@dataclass(frozen=True)
class ComparedNode:
    """The errors in one result of one of the candidate's nodes."""

    label: str
    value: str
    reference_value: str
    own: Difference
    """The error that it makes: its result on the reference's inputs, against the reference's."""
    inherited: Difference
    """What the errors in its inputs do to its result."""
    total: Difference
    """The error of its result in the candidate's own run."""
    differs: bool
    """Whether its own error is over the tolerance."""
    nodes: tuple[str, ...]
    """The nodes between two values that both sides have. Mostly that is this node alone."""
    reference_nodes: tuple[str, ...]
    path: SubgraphPath = ()

    def __str__(self) -> str:
        return show_location(self.label, self.path)


@dataclass(frozen=True)
class ComparedOutput:
    """The error in an output, from a whole run on each side."""

    name: str
    reference_name: str
    error: Difference
    differs: bool


class Setup(NamedTuple):
    """A description of each side, and the candidate's model and inputs."""

    reference: str
    candidate: str
    model: Model
    inputs: Mapping[str, object]


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. As text, it says where the two sides first differ."""

    outputs: list[ComparedOutput]
    nodes: list[ComparedNode] = field(repr=False)
    """The compared nodes, in the candidate's running order."""
    first: ComparedNode | None
    """The first node, or group of fused nodes, whose own error is over the tolerance."""
    cause: Literal["node", "fusion", "accumulation"] | None
    """Why the sides differ. With "fusion", the nodes of `first` are wrong only together."""
    weights: dict[str, Difference] = field(default_factory=dict)
    """The weights of `first` that differ from the reference's."""
    random: list[str] = field(default_factory=list)
    """The nodes that draw random numbers. Both sides are given the reference's."""
    setup: Setup | None = field(default=None, repr=False)
    """What was compared, or None for a subgraph."""
    _case: Case | None = field(default=None, repr=False)

    @property
    def differs(self) -> bool:
        return self.cause is not None

    def ranked(self) -> list[ComparedNode]:
        """Return the nodes by the error that they make, largest first."""
        return sorted(self.nodes, key=lambda node: -node.own.relative)

    def summary(self) -> dict[str, Any]:
        """Return the whole comparison as plain data."""
        return {
            "differs": self.differs,
            "cause": self.cause,
            "first": self.first and _node_as_data(self.first),
            "weights": {name: _as_data(change) for name, change in self.weights.items()},
            "outputs": [vars(y) | {"error": _as_data(y.error)} for y in self.outputs],
            "nodes": list(map(_node_as_data, self.nodes)),
            "random": self.random,
        }

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the candidate's graph as a page, coloured by error."""
        assert self.setup
        reference, candidate, model, inputs = self.setup
        fused = [self.first] if self.first and self.cause == "fusion" else []
        # A node with several results is shown by its worst, which comes last.
        nodes = {node.label: node for node in (*reversed(self.ranked()), *fused)}
        columns = [
            Column(title, {label: getattr(n, key).relative for label, n in nodes.items()}, "error")
            for key, title in _ERRORS.items()
        ]
        write_report(
            path,
            model,
            title=f"Comparison of {candidate}",
            inputs=inputs,
            columns=columns,
            facts={"Reference": reference, "Candidate": candidate, "Result": self._lines()[0]},
            notes={label: _own_error(node) for label, node in nodes.items() if node.own.absolute},
            selected=self.first.label if self.first else None,
        )

    def write_case(self, folder: str | os.PathLike[str]) -> None:
        """Write `first` in ONNX's test layout, with the reference's inputs and results."""
        if self._case is None:
            raise InputError("no node is over the tolerance, so there is no case to write")
        self._case.write(Path(folder).expanduser())

    def __str__(self) -> str:
        return "\n".join(map(one_line, self._lines()))

    def _lines(self) -> list[str]:
        if not (node := self.first):
            return [_HEADLINES[self.cause]]
        lines = [f"{_HEADLINES[self.cause]} {node}", f"  {_own_error(node)}"]
        if len(node.nodes) > 1:
            lines.append(f"  the candidate runs {_listed(node.nodes)}")
        if node.reference_nodes and node.reference_nodes != node.nodes:
            lines.append(f"  the reference runs {_listed(node.reference_nodes)}")
        return lines + [f'  its weight "{k}" differs: {x}' for k, x in self.weights.items()]


def _own_error(node: ComparedNode) -> str:
    size = "" if node.own.problem else f": an error of {show_error(node.own.relative)}"
    return f'"{node.value}" {node.own}{size}'


def _listed(labels: tuple[str, ...]) -> str:
    left_out = len(labels) - _MAX_LABELS
    before = f"{counted(left_out, 'node')}, and then " * (left_out > 0)
    return before + ", ".join(labels[-_MAX_LABELS:])


def _node_as_data(node: ComparedNode) -> dict[str, Any]:
    errors = {key: _as_data(getattr(node, key)) for key in _ERRORS}
    return vars(node) | errors | {"path": [frame._asdict() for frame in node.path]}


def _as_data(difference: Difference) -> dict[str, Any]:
    keys = "relative", "absolute", "rms", "index", "expected", "found", "problem"
    return {key: getattr(difference, key) for key in keys}
