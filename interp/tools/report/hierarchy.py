"""The tree of boxes that the page shows: nodes, inputs, outputs, and groups of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise, takewhile
from typing import Literal

from interp.ir.graph import Graph, Value
from interp.ir.printer import show_attribute
from interp.model.file_nodes import FileNode, file_nodes
from interp.model.shape_analysis import ShapeAnalysis
from interp.ops.unreadable import Unreadable

_MAX_CHILDREN = 64
"""The most boxes in a group. More are slow to lay out, and hard to read."""
_MIN_RUN, _MAX_RUN = 12, 36
_MAX_UNGROUPED = 8
_MAX_DEPTH = 24


@dataclass(eq=False)
class Item:
    kind: Literal["node", "input", "output", "group"]
    title: str
    name: str = ""
    label: str = ""
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    children: list[Item] = field(default_factory=list)
    """A group's members, or what is in a node's subgraphs."""
    scope: list[str] = field(default_factory=list)
    short_name: str = ""
    """A node's name, without the scopes that its groups show."""
    parent: Item | None = None
    live: int = 0
    """How many values are live just before it."""

    def walk(self) -> Iterator[Item]:
        yield self
        for child in self.children:
            yield from child.walk()

    def ancestry(self) -> list[Item]:
        """Return the items from the root down to this one."""
        return [*(self.parent.ancestry() if self.parent else ()), self]


class Hierarchy:
    def __init__(self, analysis: ShapeAnalysis) -> None:
        self.analysis = analysis
        self.producers: dict[Value, Item] = {}
        self._captured: dict[Value, Value] = {}
        self.items = list(Item("group", "", children=self._contents(analysis.graph)).walk())
        """All items, each before its children. The first is the whole model."""
        for item in self.items:
            for child in item.children:
                child.parent = item

    def _contents(self, graph: Graph) -> list[Item]:
        own = [value for value in graph.inputs if value not in self._captured]
        inputs = [Item("input", "input", value.name, outputs=[value]) for value in own]
        self.producers.update(zip(own, inputs, strict=True))
        nodes = [self._node(node) for node in file_nodes(graph)]
        outputs = [Item("output", "output", v.name, inputs=[self._outer(v)]) for v in graph.outputs]
        _count_live(nodes)
        _set_scopes(nodes)
        return _folded("inputs", inputs) + _by_scope(nodes, depth=0) + _folded("outputs", outputs)

    def _node(self, node: FileNode) -> Item:
        inputs = [self._outer(value) for value in node.inputs]
        # A node without a name goes by that of its result, which its label quotes.
        name = node.name or node.label.partition('"')[2].removesuffix('"')
        item = Item("node", node.operator, name, node.label, inputs, node.outputs)
        for part in node.nodes:
            self.producers.update(dict.fromkeys(part.outputs, item))
            captured = part.operands[len(part.operands) - getattr(part.op, "captured", 0) :]
            for key, value in part.op.set_attributes().items():
                if isinstance(value, Graph):
                    item.children.append(self._body(key, value, captured))
                elif key not in ("captured", "outputs") and not isinstance(part.op, Unreadable):
                    item.attributes[key] = show_attribute(value)
        if len(item.children) == 1:
            item.children = item.children[0].children
        return item

    def _body(self, key: str, body: Graph, captured: list[Value]) -> Item:
        formals = body.inputs[len(body.inputs) - len(captured) :]
        self._captured.update(zip(formals, map(self._outer, captured), strict=True))
        return Item("group", key, children=self._contents(body))

    def _outer(self, value: Value) -> Value:
        return self._captured.get(value, value)


def _count_live(nodes: list[Item]) -> None:
    last_use = {value: index for index, node in enumerate(nodes) for value in node.inputs}
    changes = [0] * (len(nodes) + 1)
    for index, node in enumerate(nodes):
        for value in node.outputs:
            changes[index + 1] += 1
            changes[last_use.get(value, index) + 1] -= 1
    for node, live in zip(nodes, accumulate(changes), strict=False):
        node.live = live


def _folded(title: str, items: list[Item]) -> list[Item]:
    return items if len(items) <= _MAX_UNGROUPED else [_group(title, _limited(items))]


def _set_scopes(nodes: list[Item]) -> None:
    """Set each node's name scope. One without a slash gets the scope that its neighbours share."""
    runs = [list(run) for _, run in groupby(nodes, lambda node: "/" in node.name)]
    for node in nodes:
        node.scope = [part for part in node.name.split("/", _MAX_DEPTH)[:-1] if part]
    for before, run, after in zip(runs, runs[1:], runs[2:], strict=False):
        if "/" not in run[0].name:
            pairs = zip(before[-1].scope, after[0].scope, strict=False)
            shared = [part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
            for node in run:
                node.scope = shared


def _by_scope(nodes: list[Item], depth: int) -> list[Item]:
    """Group nodes by scope: `a/b/c` and `a/b/d` are in `a/b`, if `a` holds nothing else."""
    scopes: dict[str | Item, list[Item]] = {}
    for node in nodes:
        scopes.setdefault(node.scope[depth] if depth < len(node.scope) else node, []).append(node)
    items = []
    for scope, members in scopes.items():
        if isinstance(scope, Item) or len(members) == 1:
            (node,) = members
            node.short_name = "/".join([*node.scope[depth:], node.name.rpartition("/")[2]])
            items.append(node)
        elif len(children := _by_scope(members, depth + 1)) == 1:
            items.append(_group(f"{scope}/{children[0].title}", children[0].children))
        else:
            items.append(_group(scope, children))
    return _limited(items)


def _limited(items: list[Item]) -> list[Item]:
    """Group long runs of loose nodes, and then groups, until few enough are left."""
    if len(items) > _MAX_CHILDREN:
        runs = [list(run) for _, run in groupby(items, lambda item: item.kind == "group")]
        items = []
        for run in runs:
            items += run if run[0].kind == "group" or len(run) < _MIN_RUN else _split(run)
    while len(items) > _MAX_CHILDREN:
        items = _split(items)
    return items


def _split(items: list[Item]) -> list[Item]:
    """Split items into consecutive groups, cutting where the fewest values are live."""
    ends = [0]
    while len(items) - (start := ends[-1]) > _MAX_RUN:
        cuts = range(start + _MIN_RUN, min(start + _MAX_RUN, len(items) - _MIN_RUN) + 1)
        ends.append(min(reversed(cuts), key=lambda cut: items[cut].live))
    runs = (items[start:end] for start, end in pairwise([*ends, len(items)]))
    return [_group(f"{_end_name(run[0], 0)} … {_end_name(run[-1], -1)}", run) for run in runs]


def _end_name(item: Item, side: int) -> str:
    if item.kind == "group":
        return item.title.split(" … ")[side]
    return item.name.rpartition("/")[2] or item.title


def _group(title: str, children: list[Item]) -> Item:
    return Item("group", title, children=children, live=children[0].live)
