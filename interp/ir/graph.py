"""Graphs: nodes in running order, each value produced once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from interp.ir.dtypes import Array
from interp.ir.types import UNKNOWN, TensorType, Type

if TYPE_CHECKING:
    from interp.ops.operator import Operator

_Op = TypeVar("_Op")


@dataclass(eq=False, slots=True)
class Value:
    """An input, a constant or a node's result.

    A constant has no producer and belongs to no graph, so graphs share their weights. Values that
    interp makes up have no name. In a graph as loaded, only inputs and constants have types.
    """

    name: str = ""
    type: Type = UNKNOWN
    producer: Node | None = None

    @staticmethod
    def of(array: Array, name: str = "") -> Value:
        return Value(name, TensorType.of(array))

    @property
    def constant(self) -> Array | None:
        return self.type.value if isinstance(self.type, TensorType) else None

    @property
    def tensor(self) -> TensorType:
        """The type of a value that is known to be a tensor."""
        assert isinstance(self.type, TensorType), self
        return self.type

    def __repr__(self) -> str:
        return f"Value({self.name!r}, {self.type})"


class Node:
    """One use of an operator. An optional input that is left out is None."""

    __slots__ = ("inputs", "name", "op", "origins", "outputs")

    def __init__(
        self,
        op: Operator,
        inputs: Iterable[Value | None],
        outputs: Iterable[Value],
        name: str = "",
        origins: tuple[str, ...] = (),
    ) -> None:
        self.op = op
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.name = name
        self.origins = origins
        """The labels of the user's nodes that this one stands for, if it is not one of them."""
        for output in self.outputs:
            output.producer = self

    @property
    def operands(self) -> list[Value]:
        """The inputs that are present."""
        return [value for value in self.inputs if value is not None]

    def op_as(self, cls: type[_Op]) -> _Op:
        """The operator of a node that is known to be of this class."""
        assert isinstance(self.op, cls), self
        return self.op

    @property
    def labels(self) -> tuple[str, ...]:
        """How messages refer to the user's nodes behind this one."""
        return self.origins or (node_label(self.op.name, self.name, self.outputs[0].name),)

    @property
    def label(self) -> str:
        return " + ".join(self.labels)

    def __repr__(self) -> str:
        return f"<{self.label}>"


def node_label(operator: str, name: str, output: str) -> str:
    if name:
        return f'{operator} "{name}"'
    return f'{operator} producing "{output}"' if output else operator


@dataclass(eq=False)
class Graph:
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def values(self) -> Iterator[Value]:
        """Every input, constant and result, once each, in order of appearance."""
        used = (value for node in self.nodes for value in (*node.operands, *node.outputs))
        return iter(dict.fromkeys((*self.inputs, *used, *self.outputs)))

    def consumers(self) -> defaultdict[Value, list[Node]]:
        users: defaultdict[Value, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.operands):
                users[value].append(node)
        return users

    def cut(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
        """The part that computes `outputs` when `inputs` are given. It shares this one's nodes."""
        given = set(inputs)
        needed = set(outputs) - given
        kept = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(value for value in node.operands if value not in given)
        return Graph(list(inputs), kept[::-1], list(outputs))


def with_subgraphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for body in node.op.bodies:
            yield from with_subgraphs(body)


def last_uses(uses: Sequence[Iterable[Value]], kept: Collection[Value] = ()) -> list[list[Value]]:
    """Given the values that each step reads or makes: those that are dead after it."""
    dead: list[list[Value]] = [[] for _ in uses]
    for value, step in {v: step for step, used in enumerate(uses) for v in used}.items():
        if value not in kept:
            dead[step].append(value)
    return dead


def nodes_behind(outputs: Iterable[Value], known: Collection[Value] = ()) -> list[Node]:
    """The nodes that compute `outputs` from constants and `known` values, in running order."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[Value | Node] = [*reversed(list(outputs))]
    while stack:
        item = stack.pop()
        if isinstance(item, Node):
            order.append(item)
        elif item not in known and (node := item.producer) and node not in seen:
            seen.add(node)
            stack += [node, *reversed(node.operands)]
    return order
