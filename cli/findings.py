"""What `interp compare` found, as text, as JSON and as a web page."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import interp

from .terminal import one_line, show, show_table

if TYPE_CHECKING:
    from interp.tools.debugging.comparison import ComparedNode, Comparison
    from interp.tools.debugging.difference import Difference

_MAX_LABELS = 8


def show_comparison(found: Comparison, sides: Mapping[str, str], top: int) -> None:
    show_table([*sides.items(), ("Compared", f"{len(found.nodes):,} values")])
    for label in found.random:
        show(one_line(f"{label} is random, so both sides take the reference's numbers."))
    show()
    outputs = [
        (y.name, _error(y.error), f"differs: {y.error}" * y.differs or "agrees")
        for y in found.outputs
    ]
    show_table([("output", "error", ""), *outputs])
    if worst := [node for node in found.ranked()[:top] if node.own.absolute]:
        show()
        show_table([("makes", "rms", "inherits", "total", "node"), *map(_row, worst)])
    show()
    for line in _verdict(found):
        show(one_line(line))


def _error(difference: Difference) -> str:
    return _share(difference.relative)


def _share(number: float) -> str:
    return f"{number:.1e}" if number else "0"


def _row(node: ComparedNode) -> tuple[str, ...]:
    others = f" and {len(node.nodes) - 1} more" * (len(node.nodes) > 1)
    errors = _error(node.own), _share(node.own.rms), _error(node.inherited), _error(node.total)
    return *errors, f"{node}{others}"


def _verdict(found: Comparison) -> Iterator[str]:
    if not (node := found.first):
        yield _headline(found)
        return
    yield f"{_headline(found)} {node}"
    yield f'  "{node.value}" {node.own}: an error of {_error(node.own)}'
    if len(node.nodes) > 1:
        yield f"  the candidate runs {_listed(node.nodes)}"
    if node.reference_nodes and node.reference_nodes != node.nodes:
        yield f"  the reference runs {_listed(node.reference_nodes)}"
    for name, change in found.weights.items():
        yield f'  its weight "{name}" differs: {change}'


def _headline(found: Comparison) -> str:
    return {
        None: "Every node and every output is within the tolerance.",
        "node": "The first node over the tolerance is",
        "fusion": "Each node is right alone. Run together, they go wrong at",
        "accumulation": "No node is over the tolerance alone: small errors add up or tip a tie.",
    }[found.cause]


def _listed(labels: tuple[str, ...]) -> str:
    left_out = len(labels) - _MAX_LABELS
    return f"{left_out} nodes, and then " * (left_out > 0) + ", ".join(labels[-_MAX_LABELS:])


def described_comparison(found: Comparison) -> dict[str, Any]:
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
    errors = {key: _numbers(getattr(node, key)) for key in ("own", "inherited", "total")}
    return vars(node) | errors | {"path": [frame._asdict() for frame in node.path]}


def _numbers(difference: Difference) -> dict[str, Any]:
    keys = "relative", "absolute", "rms", "index", "expected", "found", "problem"
    return {key: getattr(difference, key) for key in keys}


def write_page(
    path: Path,
    model: interp.Model,
    found: Comparison,
    sides: Mapping[str, str],
    inputs: Mapping[str, object],
) -> None:
    from interp.tools.report import Column, write_report

    fused = [found.first] if found.first and found.cause == "fusion" else []
    # A node with several results is shown by its worst, which comes last.
    nodes = {node.label: node for node in (*reversed(found.ranked()), *fused)}
    columns = [
        Column(
            title, {label: getattr(node, key).relative for label, node in nodes.items()}, "error"
        )
        for title, key in (
            ("error made", "own"),
            ("error inherited", "inherited"),
            ("total error", "total"),
        )
    ]
    notes = {
        label: f'"{node.value}" {node.own}' for label, node in nodes.items() if node.own.absolute
    }
    write_report(
        path,
        model,
        title=f"Comparison of {sides['Candidate']}",
        inputs=inputs,
        columns=columns,
        facts={**sides, "Result": next(_verdict(found))},
        notes=notes,
        selected=found.first.label if found.first else None,
    )
