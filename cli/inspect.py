"""`interp inspect`."""

from collections.abc import Iterable, Sequence
from textwrap import shorten
from typing import Any

import click

import interp

from .options import dim_option, json_option, model_options
from .terminal import show, show_json, show_table


@click.command()
@click.option("--shapes", is_flag=True, help="Also list every node, with its outputs' types.")
@dim_option
@model_options
@json_option
def inspect(source: str, shapes: bool, dims: dict[str, int], as_json: bool, **engine: Any) -> None:
    """Show a model's inputs, outputs, weights and operators.

    MODEL is a file, a folder that holds one, or hf://owner/repo/file. It is not run.
    """
    from interp.tools.overview import overview

    found = overview(interp.load(source, **engine), dims, nodes=shapes)
    if as_json:
        show_json(found)
        return
    opsets = ", ".join(f"{domain} {version}" for domain, version in found["opsets"].items())
    show_table(
        [
            ("Format", found["format"]),
            ("Opsets", opsets),
            ("Parameters", f"{found['parameters']:,} ({found['weight_bytes']:,} bytes)"),
        ]
    )
    _section("Metadata", [(key, shorten(text, 80)) for key, text in found["metadata"].items()])
    _section("Inputs", [(value["name"], value["type"]) for value in found["inputs"]])
    _section("Outputs", [(value["name"], value["type"]) for value in found["outputs"]])
    _section(f"Operators ({found['node_count']:,} nodes)", found["operators"].items())
    _section(
        "Nodes",
        [
            (node["operator"], node["name"], value["name"], value["type"])
            for node in found.get("nodes", ())
            for value in node["outputs"]
        ],
    )


def _section(title: str, rows: Iterable[Sequence[object]]) -> None:
    if rows := list(rows):
        show(f"\n{title}")
        show_table(rows, indent="  ")
