"""The log of what the passes do to a graph, which `interp inspect` shows."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple

from interp.ir.graph import Graph, Node
from interp.ir.printer import show_graph
from interp.passes.editing import labels_of
from interp.support.context import scoped


class Fusion(NamedTuple):
    rule: str
    """The name of the fusion."""
    labels: tuple[str, ...]
    """The user's nodes that the fusion merges, or would have merged."""
    objection: str | None
    """Why it was declined, if it was."""


class PassLog(NamedTuple):
    stage: str | None
    """The stage after which the graph is printed into `graphs`."""
    input_names: list[str]
    """The names of the graph's inputs, which typed values do not keep."""
    graphs: list[str]
    fusions: list[Fusion]


_current: ContextVar[PassLog | None] = ContextVar("pass log", default=None)


def logging_passes(stage: str | None, input_names: list[str]) -> AbstractContextManager[PassLog]:
    return scoped(_current, PassLog(stage, input_names, [], []))


def record_stage(stage: str, graph: Graph) -> None:
    """Print the graph into the log now, since the next pass edits its nodes."""
    if (log := _current.get()) and log.stage == stage:
        log.graphs.append(show_graph(graph, input_names=log.input_names))


def record_fusion(name: str, nodes: Iterable[Node], objection: str | None = None) -> None:
    """Log a fusion of `nodes`, which come in running order and are read only if there is a log."""
    if log := _current.get():
        log.fusions.append(Fusion(name, labels_of(nodes), objection))
