"""`interp convert`."""

from pathlib import Path
from typing import Any

import click

import interp
from interp.support.files import MODEL_SUFFIXES
from interp.support.numbered import fold_typed

from .options import json_option, model_options
from .outputs import file_option
from .terminal import note, one_line, show_json


@click.command()
@file_option("-o", "--out", suffixes=MODEL_SUFFIXES, text="The new file.", required=True)
@click.option(
    "--external-data/--no-external-data",
    default=None,
    help="Put the weights in FILE.data. By default, only if they exceed 1 GiB.",
)
@click.option(
    "--from",
    "starts",
    multiple=True,
    metavar="NAME",
    help="Cut here: this value becomes an input. A name or a glob. Repeatable.",
)
@click.option(
    "--to",
    "ends",
    multiple=True,
    metavar="NAME",
    help="Cut here: this value becomes an output. A name or a glob. Repeatable.",
)
@model_options
@json_option
def convert(
    source: str,
    out: Path,
    external_data: bool | None,
    starts: tuple[str, ...],
    ends: tuple[str, ...],
    as_json: bool,
    **engine: Any,
) -> None:
    """Write a model, or a part of it, as standard ONNX.

    MODEL is a file, a folder that holds one, or hf://owner/repo/file.

    \b
    Examples:
      interp convert inference.pdmodel -o model.onnx
      interp convert model.onnx --from /pool/out --to logits -o head.onnx
    """
    from interp.tools.debugging.extraction import load_part

    if starts or ends:
        model = load_part(source, starts, ends or None, **engine)
    else:
        model = interp.load(source, **engine)
    saved = model.save(out, external_data=external_data)
    edges = {"inputs": model.inputs, "outputs": model.outputs} if starts or ends else {}
    opsets = {domain or "ai.onnx": version for domain, version in saved.opsets.items()}
    if as_json:
        names = {role: [info.name for info in infos] for role, infos in edges.items()}
        show_json(saved._asdict() | {"opsets": opsets} | names)
        return
    listed = ", ".join(f"{domain} {version}" for domain, version in opsets.items())
    weights = f", with its weights in {saved.data_file}" if saved.data_file else ""
    note(f"Wrote {out} ({listed}){weights}.")
    for role, infos in edges.items():
        for line in fold_typed(infos):
            note(one_line(f"  {role.removesuffix('s'):7}{line}"))
