"""`Source`: the graph and the metadata that a converter returns."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from interp.ir.graph import Graph, Value
from interp.ir.types import Type
from interp.support.mapping import MappedFiles


class LodOrigin(NamedTuple):
    """The LoD that a run is given with `input`, without its last `dropped` levels."""

    input: str
    dropped: int = 0


class Header(NamedTuple):
    """A file's metadata in its own spelling, for writers and for `interp.onnxruntime`."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int | None = None
    properties: Mapping[str, str] = {}
    shapes: Mapping[str, list[int | str | None]] = {}
    """The declared shapes of the inputs and outputs that are tensors of a known rank."""


@dataclass(frozen=True)
class Source:
    """A model's graph, and what its file says about it."""

    graph: Graph
    format: str
    output_hints: list[Type] = field(default_factory=list)
    """The types that the file declares for its outputs. Exporters get them wrong."""
    opsets: dict[str, int] = field(default_factory=dict)
    operator_counts: Counter[str] = field(default_factory=Counter)
    """The file's nodes by operator, those of subgraphs included."""
    weights: list[Value] = field(default_factory=list)
    """Every stored tensor, whether or not a node reads it."""
    overridable: frozenset[str] = frozenset()
    """The weights that the file also lists as inputs, which a run may replace."""
    metadata: dict[str, str] = field(default_factory=dict)
    header: Header = field(default_factory=Header)
    lods: dict[str, LodOrigin] = field(default_factory=dict)
    """The LoD that reaches each value, by the value's name."""
    offsets: dict[str, LodOrigin] = field(default_factory=dict)
    """The inputs of the graph that a run fills with the last level of a LoD."""
    files: MappedFiles = field(default_factory=MappedFiles)
    """The files that weights are mapped from. Whoever reads weights checks them."""


class Origin(NamedTuple):
    """The file that a model came from, for tools that hand it to another engine."""

    file: Path
    folder: Path
    """The folder of its weights."""
    stamp: tuple[int, int] | None

    @classmethod
    def of(cls, file: Path, folder: Path | None) -> Self:
        return cls(file.absolute(), (folder or file.parent).absolute(), _stamp(file))

    @property
    def is_unchanged(self) -> bool:
        return self.stamp is not None and self.stamp == _stamp(self.file)


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
