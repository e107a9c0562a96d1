"""Graphs: nodes in running order, each value produced once.

References run one way, from a value to its producer and on to that node's inputs. A node refers to
its outputs weakly. So a graph has no cycles, and its weights are freed as soon as it is dropped.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import ref

from interp.ir.dtypes import Array
from interp.ir.types import UNKNOWN, TensorType, Type
from interp.support.forking import fork_safe_lock

if TYPE_CHECKING:
    from interp.ops.operator import Operator

_Op = TypeVar("_Op")
_restoring = fork_safe_lock()


class Value:
    """An input, a constant or a node's result.

    A constant has no producer and belongs to no graph, so graphs share their weights. Values that
    interp makes up have no name. In a graph as loaded, only inputs and constants have types.
    """

    # The producer keeps `__dict__`, which therefore must not hold the producer.
    __slots__ = ("__dict__", "__weakref__", "producer")

    def __init__(self, name: str = "", type: Type = UNKNOWN) -> None:
        self.name, self.type = name, type
        self.producer: Node | None = None

    @staticmethod
    def of(array: Array, name: str = "") -> Value:
        return Value(name, TensorType.of(array))

    @property
    def constant(self) -> Array | None:
        return self.type.value if isinstance(self.type, TensorType) else None

    @property
    def tensor(self) -> TensorType:
        assert isinstance(self.type, TensorType), self
        return self.type

    def __repr__(self) -> str:
        return f"Value({self.name!r}, {self.type})"


class Node:
    """One use of an operator. An optional input that is left out is None."""

    __slots__ = ("_borrowed", "_fields", "_own", "inputs", "name", "op", "origins")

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
        self.name = name
        self.origins = origins
        """The labels of the user's nodes that this one stands for, if it is not one of them."""
        self._borrowed: list[Value] | None = None
        self._own: list[ref[Value]] = []
        self._fields: list[dict[str, Any]] = []
        for output in outputs:
            output.producer = self
            self._own.append(ref(output))
            self._fields.append(output.__dict__)

    @property
    def outputs(self) -> list[Value]:
        """The node's results. Assigning to it borrows another node's, whose producer stays."""
        if self._borrowed is not None:
            return self._borrowed
        if len(own := self._own) == 1:
            return [own[0]() or self._restored(0)]
        return [output() or self._restored(index) for index, output in enumerate(own)]

    @outputs.setter
    def outputs(self, values: list[Value]) -> None:
        self._borrowed = values

    def _restored(self, index: int) -> Value:
        """Recreate, with its name and type, an output that was freed since nothing read it."""
        made = Value()
        made.__dict__, made.producer = self._fields[index], self
        reference = ref(made)
        with _restoring:
            if earlier := self._own[index]():
                return earlier
            self._own[index] = reference
        return made

    def __copy__(self) -> Node:
        twin = Node(self.op, self.inputs, [], self.name, self.origins)
        twin.outputs = self.outputs
        return twin

    def __getstate__(self) -> tuple[Any, ...]:
        own, borrowed = (self.outputs, None) if self._borrowed is None else ([], self._borrowed)
        return self.op, self.inputs, own, self.name, self.origins, borrowed

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Node.__init__(self, *state[:-1])
        self._borrowed = state[-1]

    @property
    def operands(self) -> list[Value]:
        """The inputs that are present."""
        return [*filter(None, self.inputs)]

    def padded_inputs(self, count: int) -> list[Any]:
        return [*self.inputs, *[None] * count][:count]

    def op_as(self, cls: type[_Op]) -> _Op:
        assert isinstance(self.op, cls), self
        return self.op

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels by which messages refer to the user's nodes behind this one."""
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
        """Return every input, constant and result, once each, in order of appearance."""
        used: list[Value | None] = [*self.inputs]
        for node in self.nodes:
            used += node.inputs
            used += node.outputs
        return filter(None, dict.fromkeys(used + self.outputs))

    def consumers(self) -> defaultdict[Value, list[Node]]:
        users: defaultdict[Value, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.operands):
                users[value].append(node)
        return users

    def cut(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
        """Return the part that computes `outputs` from `inputs`. It shares this graph's nodes."""
        given = set(inputs)
        needed = set(outputs) - given
        kept = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(filterfalse(given.__contains__, node.operands))
        return Graph(list(inputs), kept[::-1], list(outputs))


def with_subgraphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for body in node.op.bodies:
            yield from with_subgraphs(body)


def last_uses(uses: Sequence[Iterable[Value]], kept: Collection[Value] = ()) -> list[list[Value]]:
    """Return the values that are dead after each step, given those that each reads or makes."""
    dead: list[list[Value]] = [[] for _ in uses]
    for value, step in {v: step for step, used in enumerate(uses) for v in used}.items():
        if value not in kept:
            dead[step].append(value)
    return dead


def nodes_behind(outputs: Iterable[Value], known: Collection[Value] = ()) -> list[Node]:
    """Return the nodes that compute `outputs` from constants and `known`, in running order."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[Value | Node] = [*reversed(list(outputs))]
    while stack:
        item = stack.pop()
        if isinstance(item, Node):
            order.append(item)
        elif item not in known and (node := item.producer) and node not in seen:
            seen.add(node)
            stack.append(node)
            stack += filter(None, reversed(node.inputs))
    return order
