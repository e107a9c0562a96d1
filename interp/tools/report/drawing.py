"""The data that the page's scripts draw. Each group has a layout of its own."""

from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from interp.ir.graph import Value
from interp.ir.printer import show_attribute
from interp.ir.types import UNKNOWN, TensorType, Type
from interp.support.printable import one_line
from interp.tools.report.hierarchy import Hierarchy, Item
from interp.tools.report.layout import Edge, Point, lay_out
from interp.tools.units import counted

_TITLE_LETTER, _SMALL_LETTER = 7.9, 6.1
"""The widths of the page's monospaced letters."""
_MAX_TEXT = 34
_MAX_PORTS = 10
_PORT_SIZE = 8, 8


class _Port(NamedTuple):
    """Where an edge enters or leaves a group."""

    value: Value
    is_entry: bool


_End: TypeAlias = Item | _Port
_Links: TypeAlias = dict[tuple[_End, _End], dict[Value, None]]


def draw(tree: Hierarchy) -> dict[str, Any]:
    """Return the items and values, which refer to each other by index."""
    drawing = _Drawing(tree)
    items = [drawing.item(item) for item in tree.items]
    return {"items": items, "values": [drawing.value(value) for value in drawing.value_numbers]}


class _Drawing:
    def __init__(self, tree: Hierarchy) -> None:
        self._tree = tree
        self._numbers = {item: number for number, item in enumerate(tree.items)}
        self._captions = {item: _captions(item) for item in tree.items}
        self._links = _links(tree)
        self.value_numbers: dict[Value, int] = {}

    def item(self, item: Item) -> dict[str, Any]:
        found = {
            "kind": item.kind,
            "title": one_line(item.title),
            "name": one_line(item.name),
            "captions": self._captions[item],
            "size": self._size(item),
            "inputs": list(map(self._number, item.inputs)),
            "outputs": list(map(self._number, item.outputs)),
            "attributes": [[key, one_line(text)] for key, text in item.attributes.items()],
            "children": [self._numbers[child] for child in item.children],
        }
        return found | {"layout": self._layout(item)} if item.children else found

    def value(self, value: Value) -> dict[str, Any]:
        type_, producer = self._tree.analysis.type_of(value), self._tree.producers.get(value)
        found = {
            "name": one_line(value.name),
            "type": one_line(str(type_)),
            "producer": self._numbers[producer] if producer else None,
        }
        contents = str(type_) if value.constant is None else show_attribute(value.constant)
        return found if contents == str(type_) else found | {"contents": one_line(contents)}

    def _number(self, value: Value) -> int:
        return self.value_numbers.setdefault(value, len(self.value_numbers))

    def _size(self, end: _End) -> Point:
        if isinstance(end, _Port):
            return _PORT_SIZE
        title, subtitle = self._captions[end]
        text = max(len(title) * _TITLE_LETTER, len(subtitle) * _SMALL_LETTER)
        return round(text) + (52 if end.children else 24), 42 if subtitle else 28

    def _layout(self, group: Item) -> dict[str, Any]:
        links = self._links[group]
        ports = list({end: None for pair in links for end in pair if isinstance(end, _Port)})
        ends: list[_End] = [*group.children, *ports[:_MAX_PORTS]]
        places = {end: place for place, end in enumerate(ends)}
        shown = {pair: [*values] for pair, values in links.items() if set(pair) <= places.keys()}
        labels = [self._label(values) for values in shown.values()]
        edges = tuple(
            Edge(places[tail], places[head], round(len(label) * _SMALL_LETTER) + 6 * bool(label))
            for (tail, head), label in zip(shown, labels, strict=True)
        )
        foldable = frozenset(places[child] for child in group.children if child.children)
        layout = lay_out(tuple(map(self._size, ends)), edges, foldable)
        return {
            "size": layout.size,
            "centres": layout.centres,
            "ports": [self._number(port.value) for port in ports[:_MAX_PORTS]],
            "edges": [
                {"ends": edge[:2], "values": [*map(self._number, values)], "text": label}
                | route._asdict()
                for edge, values, label, route in zip(
                    edges, shown.values(), labels, layout.routes, strict=True
                )
            ],
        }

    def _label(self, values: list[Value]) -> str:
        shape = _clipped(_shape(self._tree.analysis.type_of(values[0])))
        return f"{shape} +{len(values) - 1}".lstrip() if values[1:] else shape


def _links(tree: Hierarchy) -> defaultdict[Item, _Links]:
    """Route each value: an edge in the group that holds both its ends, and ports in those below."""
    links: defaultdict[Item, _Links] = defaultdict(lambda: defaultdict(dict))
    for consumer in tree.items:
        down = consumer.ancestry()
        for value in filter(tree.producers.__contains__, consumer.inputs):
            up = tree.producers[value].ancestry()
            shared = sum(a is b for a, b in zip(up, down, strict=False))
            if shared == len(up):  # A node's subgraph reads what loading made for that node.
                continue
            links[up[shared - 1]][up[shared], down[shared]][value] = None
            for group, child in pairwise(up[shared:]):
                links[group][child, _Port(value, is_entry=False)][value] = None
            for group, child in pairwise(down[shared:]):
                links[group][_Port(value, is_entry=True), child][value] = None
    return links


def _captions(item: Item) -> tuple[str, str]:
    if item.kind == "group":
        count = sum(each.kind == "node" for each in item.walk())
        return _clipped(item.title), counted(count, "node") if count else ""
    if item.kind != "node":
        return _clipped(item.name or item.kind), ""
    name = item.short_name.removesuffix(f"/{item.title}")
    return _clipped(item.title), "" if name == item.title else _clipped(name)


def _shape(type_: Type) -> str:
    if isinstance(type_, TensorType):
        return "" if type_.dims is None else "×".join(map(str, type_.dims)) or "scalar"
    return "" if type_ == UNKNOWN else str(type_)


def _clipped(text: str) -> str:
    """Drop the middle of a long text, as names tend to differ at their ends."""
    text, half = one_line(text), _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[: half - 1]}…{text[-half:]}"
