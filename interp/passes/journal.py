"""What planning does to a graph, for whoever asks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from interp.ir.graph import Graph, Node
from interp.ir.printer import show_graph


class Fusion(NamedTuple):
    rule: str
    labels: tuple[str, ...]
    """The user's nodes that it takes in, or would have."""
    objection: str | None
    """Why it was declined, or None if it was made."""


@dataclass
class Journal:
    stage: str | None
    """The stage after which the graph is wanted as text."""
    input_names: list[str]
    """Those of the graph's inputs, whose values lose them in planning."""
    graphs: list[str] = field(default_factory=list)
    fusions: list[Fusion] = field(default_factory=list)


_current: ContextVar[Journal | None] = ContextVar("journal", default=None)


@contextmanager
def keeping_journal(stage: str | None, input_names: list[str]) -> Iterator[Journal]:
    token = _current.set(journal := Journal(stage, input_names))
    try:
        yield journal
    finally:
        _current.reset(token)


def note_stage(stage: str, graph: Graph) -> None:
    """The text is made at once, since the next stage uses the graph up."""
    if (journal := _current.get()) and journal.stage == stage:
        journal.graphs.append(show_graph(graph, input_names=journal.input_names))


def note_fusion(rule: str, nodes: Iterable[Node], objection: str | None = None) -> None:
    """`nodes` come in running order, and are read only if a journal is kept."""
    if journal := _current.get():
        labels = dict.fromkeys(label for node in nodes for label in node.labels)
        journal.fusions.append(Fusion(rule, tuple(labels), objection))
