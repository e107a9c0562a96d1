"""A model's summary, as a notebook shows it."""

from collections.abc import Iterable, Sequence
from html import escape

from interp.model.model import Model
from interp.support.numbered import fold_rows
from interp.support.printable import one_line
from interp.tools.inspection.inspection import Inspection
from interp.tools.inspection.overview import facts_of

_MAX_ROWS = 12


def summary_html(model: Model) -> str:
    """Return plain tables, which take the notebook's own style."""
    inspection = Inspection(model, {})
    counts = model.source.operator_counts.most_common()
    operators = {"Operators": ", ".join(f"{name} ×{count:,}" for name, count in counts)}
    facts = facts_of(model.source) | {"Device": model.settings.device} | inspection.costs()
    tables = (
        _table("interp.Model", (facts | operators).items()),
        _table("Inputs", fold_rows((info.name, str(info.type)) for info in inspection.inputs)),
        _table("Outputs", fold_rows((info.name, str(info.type)) for info in inspection.outputs)),
        _table("Problems", ((each.node, each.error) for each in inspection.problems)),
    )
    # The class keeps MathJax from reading a name with dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(tables)}</div>'


def _table(title: str, pairs: Iterable[Sequence[object]]) -> str:
    rows = list(pairs)
    if len(rows) > _MAX_ROWS:
        rows[_MAX_ROWS - 1 :] = [(f"{len(rows) - _MAX_ROWS + 1:,} more", "")]
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    heading = f'<tr><th colspan="2" style="text-align: left">{title}</th></tr>'
    return f"<table>{heading}{body}</table>" if rows else ""


def _cell(content: object) -> str:
    return f'<td style="text-align: left">{escape(one_line(str(content)))}</td>'
