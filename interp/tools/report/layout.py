"""Graph layout by Graphviz, which is told the sizes of boxes and labels, but never a name."""

from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from interp.support.extras import require_extra

Point: TypeAlias = tuple[int, int]

_INCH = 72
_LABEL_HEIGHT = 12
_SETTINGS = """
    graph [nodesep=0.25, ranksep=0.4, nslimit=8, mclimit=2];
    node [shape=box, fixedsize=true, label=""];
    edge [dir=none];
"""


class Edge(NamedTuple):
    tail: int
    head: int
    label_width: int


class Route(NamedTuple):
    curve: list[Point]
    """A start, and three points for each piece of a cubic Bézier curve."""
    label: Point | None
    """The middle of the label's left side."""


class Layout(NamedTuple):
    size: Point
    centres: list[Point]
    routes: list[Route]


def require_graphviz() -> Any:
    return require_extra("pygraphviz", "report", "a report")


@lru_cache(maxsize=256)
def lay_out(sizes: tuple[Point, ...], edges: tuple[Edge, ...], foldable: frozenset[int]) -> Layout:
    """Place boxes from the top down. At most one edge may lead from a box to another.

    A `foldable` box may grow tall, so edges keep to its top and its bottom.
    """
    boxes = [f"{i} [width={w / _INCH}, height={h / _INCH}];" for i, (w, h) in enumerate(sizes)]
    links = [
        f"{tail}{':s' * (tail in foldable)} -> {head}{':n' * (head in foldable)} {_label(width)};"
        for tail, head, width in edges
    ]
    source = "\n".join(["digraph {", _SETTINGS, *boxes, *links, "}"])
    graph = require_graphviz().AGraph(string=source)
    return _read(graph.draw(format="plain", prog="dot").decode(), edges)


def _label(width: int) -> str:
    """Reserve room for a label with an empty table, so that no font affects the layout."""
    cell = f'<td fixedsize="true" width="{width}" height="{_LABEL_HEIGHT}"></td>'
    return f'[label=<<table border="0" cellspacing="0"><tr>{cell}</tr></table>>]' if width else ""


def _read(text: str, edges: tuple[Edge, ...]) -> Layout:
    """Parse Graphviz's plain format, whose lengths are inches and whose y points up."""
    (_, _, width, height), *lines = map(str.split, text.replace("\\\n", "").splitlines())

    def point(x: str, y: str) -> Point:
        return round(float(x) * _INCH), round((float(height) - float(y)) * _INCH)

    def route(edge: Edge) -> Route:
        count, *words = routes[edge.tail, edge.head]
        curve = [point(*words[2 * i : 2 * i + 2]) for i in range(int(count))]
        if not edge.label_width:
            return Route(curve, None)
        x, y = point(*words[-4:-2])
        return Route(curve, (x - edge.label_width // 2, y))

    centres = {int(line[1]): point(*line[2:4]) for line in lines if line[0] == "node"}
    routes = {(int(line[1]), int(line[2])): line[3:] for line in lines if line[0] == "edge"}
    return Layout(point(width, "0"), [centres[i] for i in sorted(centres)], [*map(route, edges)])
