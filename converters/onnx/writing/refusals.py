"""What ONNX cannot express, reported all at once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from interp.formats.source import Source
from interp.support.errors import UnsupportedError


class Refusal(NamedTuple):
    what: str
    reason: str
    label: str


def uses_of_lod(source: Source) -> list[Refusal]:
    """Refuse each node that reads LoD. LoD that is only passed on changes no number."""
    return [
        Refusal(f'the LoD of "{source.offsets[value.name].input}"', "ONNX has none", node.label)
        for node in source.graph.nodes
        for value in node.operands
        if value.name in source.offsets
    ]


def require_none(refusals: Sequence[Refusal]) -> None:
    labels: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for what, reason, label in refusals:
        labels[f"{what}: {reason}"][label] = None
    lines = [
        f"  {problem} ({first}{f' and {len(others)} more' if others else ''})"
        for problem, (first, *others) in labels.items()
    ]
    if lines:
        raise UnsupportedError("\n".join(["cannot be written as ONNX:", *lines]))
