"""The page: the model as JSON, with the style and the scripts of `assets/` around it."""

import base64
import hashlib
import html
import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, Literal, NamedTuple

from interp.model.model import Model
from interp.model.shape_analysis import ShapeAnalysis, types_of_data
from interp.support.files import PAGE_SUFFIXES, atomic_write, checked_suffix
from interp.support.printable import one_line, printable
from interp.tools.inspection.overview import facts_of
from interp.tools.report.drawing import draw
from interp.tools.report.hierarchy import Hierarchy
from interp.tools.report.layout import require_graphviz
from interp.tools.writing.json_data import dump_json

_SCRIPTS = ("model", "columns", "geometry", "graph", "viewport", "details", "table", "main")


class Column(NamedTuple):
    """A number for some of the nodes, by their labels."""

    name: str
    values: Mapping[str, float]
    unit: Literal["error", "seconds", "bytes", "flops", "flop/s"]
    """A group shows the sum of seconds, bytes and flops, and the greatest of others."""


def write_report(
    path: str | os.PathLike[str],
    model: Model,
    *,
    title: str,
    inputs: Mapping[str, object] | ShapeAnalysis | None = None,
    columns: Sequence[Column] = (),
    facts: Mapping[str, str] | None = None,
    notes: Mapping[str, str] | None = None,
    selected: str | None = None,
) -> None:
    """Write the model as a page. The first of `columns` colours the graph and sorts the table.

    Edges show the shapes for `inputs`. `facts` are about the whole, `notes` about nodes by their
    labels, and the page opens at the node that is `selected`.
    """
    checked_suffix(Path(path), PAGE_SUFFIXES)
    require_graphviz()
    graph = model.source.graph
    if not isinstance(inputs, ShapeAnalysis):
        inputs = ShapeAnalysis(graph, types_of_data(graph, inputs or {}))
    tree, facts = Hierarchy(inputs), {**(facts or {}), **facts_of(model.source)}
    labels = [item.label for item in tree.items]
    document = draw(tree) | {
        "facts": [[key, one_line(text)] for key, text in facts.items()],
        "columns": [_column(column, labels) for column in columns if column.values],
        "notes": {i: printable(notes[k]) for i, k in enumerate(labels) if notes and k in notes},
        "problems": [[_index(labels, each.node), printable(str(each))] for each in inputs.problems],
        "selected": _index(labels, selected),
    }
    with atomic_write(Path(path).expanduser()) as file:
        file.write(_page(one_line(title), document).encode())


def _column(column: Column, labels: list[str]) -> dict[str, Any]:
    values = {i: float(column.values[k]) for i, k in enumerate(labels) if k in column.values}
    return {"name": column.name, "unit": column.unit, "values": values}


def _index(labels: list[str], label: str | None) -> int | None:
    return labels.index(label) if label in labels else None


def _page(title: str, document: dict[str, Any]) -> str:
    # The JSON holds no `<`, so no name can end its element. The CSP admits only our script.
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    return Template(_asset("page.html")).substitute(
        title=html.escape(title),
        style=_asset("page.css"),
        document=dump_json(document).replace("<", "\\u003c"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return (files("interp.tools.report") / "assets" / name).read_text(encoding="utf-8")
