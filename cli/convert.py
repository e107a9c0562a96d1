"""`interp convert`."""

from pathlib import Path
from typing import Any

import click

import interp

from .options import OUTPUT_FILE, json_option, model_options
from .terminal import note, show_json

_OTHER_FORMATS = (".pdmodel", ".pdiparams", ".pdparams", ".json", ".npy", ".npz")


@click.command()
@click.option("-o", "--out", type=OUTPUT_FILE, required=True, metavar="FILE", help="The new file.")
@click.option(
    "--external-data/--no-external-data",
    default=None,
    help="Put the weights in FILE.data. By default, only if they exceed 1 GiB.",
)
@model_options
@json_option
def convert(
    source: str, out: Path, external_data: bool | None, as_json: bool, **engine: Any
) -> None:
    """Write a model as standard ONNX.

    MODEL is a file, a folder that holds one, or hf://owner/repo/file.

    \b
    Example:
      interp convert inference.pdmodel -o model.onnx
    """
    from interp.tools.files import require_writable

    if out.suffix.lower() in _OTHER_FORMATS:
        raise click.BadParameter(f"{out} would be an ONNX file under another name", param_hint="-o")
    require_writable(out)
    saved = interp.load(source, **engine).save(out, external_data=external_data)
    opsets = {domain or "ai.onnx": version for domain, version in saved.opsets.items()}
    if as_json:
        show_json(saved._asdict() | {"opsets": opsets})
        return
    listed = ", ".join(f"{domain} {version}" for domain, version in opsets.items())
    weights = f", with its weights in {saved.data_file}" if saved.data_file else ""
    note(f"Wrote {out} ({listed}){weights}.")
