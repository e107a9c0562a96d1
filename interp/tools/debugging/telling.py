"""A comparison in words, as plain data and as a web page."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from interp.tools.units import counted, show_error

if TYPE_CHECKING:
    from .comparison import ComparedNode, Comparison, Setting
    from .difference import Difference

_MAX_LABELS = 8
_HEADLINES = {
    None: "Every node and every output is within the tolerance.",
    "node": "The first node over the tolerance is",
    "fusion": "Each node is right alone. Run together, they go wrong at",
    "accumulation": "No node is over the tolerance alone: small errors add up or tip a tie.",
}
_ERRORS = {"own": "error made", "inherited": "error inherited", "total": "total error"}


def in_words(found: Comparison) -> Iterator[str]:
    if not (node := found.first):
        yield _HEADLINES[found.cause]
        return
    yield f"{_HEADLINES[found.cause]} {node}"
    yield f"  {_finding(node)}"
    if len(node.nodes) > 1:
        yield f"  the candidate runs {_listed(node.nodes)}"
    if node.reference_nodes and node.reference_nodes != node.nodes:
        yield f"  the reference runs {_listed(node.reference_nodes)}"
    for name, change in found.weights.items():
        yield f'  its weight "{name}" differs: {change}'


def _finding(node: ComparedNode) -> str:
    size = "" if node.own.problem else f": an error of {show_error(node.own.relative)}"
    return f'"{node.value}" {node.own}{size}'


def _listed(labels: tuple[str, ...]) -> str:
    left_out = len(labels) - _MAX_LABELS
    before = f"{counted(left_out, 'node')}, and then " * (left_out > 0)
    return before + ", ".join(labels[-_MAX_LABELS:])


def as_data(found: Comparison) -> dict[str, Any]:
    return {
        "differs": found.differs,
        "cause": found.cause,
        "first": found.first and _described(found.first),
        "weights": {name: _numbers(change) for name, change in found.weights.items()},
        "outputs": [vars(output) | {"error": _numbers(output.error)} for output in found.outputs],
        "nodes": list(map(_described, found.nodes)),
        "random": found.random,
    }


def _described(node: ComparedNode) -> dict[str, Any]:
    errors = {key: _numbers(getattr(node, key)) for key in _ERRORS}
    return vars(node) | errors | {"path": [frame._asdict() for frame in node.path]}


def _numbers(difference: Difference) -> dict[str, Any]:
    keys = "relative", "absolute", "rms", "index", "expected", "found", "problem"
    return {key: getattr(difference, key) for key in keys}


def write_page(path: str | os.PathLike[str], found: Comparison, setting: Setting) -> None:
    from interp.tools.report import Column, write_report

    fused = [found.first] if found.first and found.cause == "fusion" else []
    # A node with several results is shown by its worst, which comes last.
    nodes = {node.label: node for node in (*reversed(found.ranked()), *fused)}
    columns = [
        Column(title, {label: getattr(n, key).relative for label, n in nodes.items()}, "error")
        for key, title in _ERRORS.items()
    ]
    sides = {"Reference": setting.reference, "Candidate": setting.candidate}
    write_report(
        path,
        setting.model,
        title=f"Comparison of {setting.candidate}",
        inputs=setting.inputs,
        columns=columns,
        facts=sides | {"Result": next(in_words(found))},
        notes={label: _finding(node) for label, node in nodes.items() if node.own.absolute},
        selected=found.first.label if found.first else None,
    )
