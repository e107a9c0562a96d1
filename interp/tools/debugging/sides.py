"""One side of a comparison: a graph, its inputs, and an engine that runs any part of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from interp.ir.graph import Graph, Value, nodes_behind
from interp.ir.source import Source
from interp.ir.types import UNKNOWN, Data, Type, type_of, without_contents
from interp.model import Model

from .extraction import copied
from .file_nodes import FileNode, file_nodes

UNOPTIMIZED, ONNX_RUNTIME = "unoptimized", "onnxruntime"

Runner: TypeAlias = Callable[[dict[str, Data]], Mapping[str, Data]]


class Engine(Protocol):
    def knows(self, name: str) -> bool:
        """Whether it can give the value of this name, and take it."""

    def prepare(self, part: Graph, types: dict[Value, Type]) -> Runner: ...

    def inside(self, node: FileNode, subgraph: str) -> Engine:
        """The engine for the parts of one of the node's subgraphs."""


class Interp(NamedTuple):
    model: Model

    def knows(self, name: str) -> bool:
        return True

    def prepare(self, part: Graph, types: dict[Value, Type]) -> Runner:
        """The model's inputs keep their symbols, so the whole is planned as a user's run is."""
        declared = {v: v.type for v in part.inputs if v.type != UNKNOWN}
        source = Source(copied(part, types | declared), self.model.source.format)
        return self.model.derived(source).run

    def inside(self, node: FileNode, subgraph: str) -> Engine:
        return self


class Piece(NamedTuple):
    """A node whose results both sides have, with the nodes before it that only this side has."""

    node: FileNode
    part: Graph


class Side:
    def __init__(self, model: Model, engine: Engine, graph: Graph, data: Sequence[Data]) -> None:
        self.model, self.engine = model, engine
        own = set(model.source.graph.inputs)
        self.graph = copied(graph, {v: v.type if v in own else UNKNOWN for v in graph.inputs})
        _name_uniquely(self.graph)
        self.given = dict(zip(self.graph.inputs, data, strict=True))
        self._last: tuple[Graph, dict[Value, Type], Runner] | None = None

    @cached_property
    def nodes(self) -> list[FileNode]:
        return file_nodes(self.graph)

    @cached_property
    def varying(self) -> set[Value]:
        """The values that depend on an input or on chance. All others are weights in effect."""
        found = set(self.graph.inputs)
        for node in self.graph.nodes:
            if node.op.is_random or not found.isdisjoint(node.operands):
                found.update(node.outputs)
        return found

    def inside(self, node: FileNode, subgraph: str) -> Side:
        """The side for a subgraph. Each run of it sets `given`."""
        body = node.subgraphs[subgraph]
        return Side(self.model, self.engine.inside(node, subgraph), body, [None] * len(body.inputs))

    def run(self, part: Graph, data: Sequence[Data]) -> list[Data]:
        """Only the latest plan is kept: a part runs twice in a row at most."""
        known = dict(zip(part.inputs, data, strict=True))
        wanted = [v for v in dict.fromkeys(part.outputs) if v.producer and v not in known]
        if wanted:
            types = {value: without_contents(type_of(x)) for value, x in known.items()}
            if not (self._last and self._last[0] is part and self._last[1] == types):
                runner = self.engine.prepare(Graph(part.inputs, part.nodes, wanted), types)
                self._last = part, types, runner
            results = self._last[2]({value.name: x for value, x in known.items()})
            known |= {value: results[value.name] for value in wanted}
        return [known.get(value, value.constant) for value in part.outputs]

    def compute(self, outputs: Sequence[Value], known: Mapping[Value, Data]) -> list[Data]:
        """In one run, from the model's inputs and `known`."""
        known = {**self.given, **known}
        part = between(known, outputs)
        return self.run(part, [known[value] for value in part.inputs])

    def pieces(self, shared: Collection[Value]) -> list[Piece]:
        """The graph, cut at the values that are `shared` with the other side."""
        known, found = {*self.given, *shared}, []
        for node in self.nodes:
            if outputs := [v for v in node.outputs if v in shared and v not in self.given]:
                before = between(known, node.inputs)
                found.append(Piece(node, Graph(before.inputs, before.nodes + node.nodes, outputs)))
        return found

    def walk(self, pieces: list[Piece]) -> Iterator[Outcome]:
        """Run the pieces in turn. A value is held only until its last use."""
        known = dict(self.given)
        last_use = {
            v: piece.part for piece in pieces for v in (*piece.part.outputs, *piece.part.inputs)
        }
        for piece in pieces:
            part = piece.part
            given = [known[value] for value in part.inputs]
            results = self.run(part, given)
            known.update(zip(part.outputs, results, strict=True))
            dead = [value for value in (*part.inputs, *part.outputs) if last_use[value] is part]
            yield Outcome(piece, given, results, dead)
            for value in dead:
                del known[value]


class Outcome(NamedTuple):
    piece: Piece
    inputs: list[Data]
    outputs: list[Data]
    dead: list[Value]
    """The values that no later piece reads."""


def between(known: Collection[Value], outputs: Sequence[Value]) -> Graph:
    """The part that computes `outputs`. Its inputs are those of `known` that it needs."""
    nodes = nodes_behind(outputs, known)
    read = dict.fromkeys([*(value for node in nodes for value in node.operands), *outputs])
    return Graph([value for value in read if value in known], nodes, list(outputs))


def like(data: Data, own: Data) -> Data:
    """The other side's value, in the dtype that this side has for it."""
    if isinstance(data, np.ndarray) and isinstance(own, np.ndarray):
        with np.errstate(all="ignore"):
            return data.astype(own.dtype, copy=False)
    return data


def _name_uniquely(graph: Graph) -> None:
    """Engines take values by name, and those of a subgraph may lack one or share it."""
    edge, seen = {*graph.inputs, *graph.outputs}, Counter[str]()
    for value in graph.values():
        if (value.producer or value in graph.inputs) and (value.name or value in edge):
            seen[value.name] += 1
            if not value.name or seen[value.name] > 1:
                value.name = f"{value.name}@{seen[value.name]}"
