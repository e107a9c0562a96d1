"""`interp run`."""

from pathlib import Path
from typing import Any

import click

import interp

from .options import archive_option, feeding, input_options, json_option, model_options
from .terminal import note, show, show_json, showing_compilation


@click.command()
@input_options
@archive_option("Write the outputs as .npz.")
@model_options
@json_option
def run(
    source: str,
    inputs: tuple[str, ...],
    dims: dict[str, int],
    seed: int,
    outputs: tuple[str, ...],
    out: Path | None,
    as_json: bool,
    **engine: Any,
) -> None:
    """Run a model, and summarise or save its outputs.

    MODEL is a file, a folder that holds one, or hf://owner/repo/file. Inputs that are not given
    are generated.

    \b
    Examples:
      interp run model.onnx -i image=cat.npy -o out.npz
      interp run model.onnx -i ids=101,7592,102 -i mask=1,1,1
      interp run model.onnx --dim batch=4
      interp run inference.pdmodel -i words=ids.npy -i "words@LOD=[[0, 2, 5]]"
    """
    from interp.tools.archives import write_archive
    from interp.tools.summary import describe, summarise

    with showing_compilation():
        model = interp.load(source, **engine)
        with feeding(model, inputs, dims, seed) as feeds:
            results = model.run(feeds.data, outputs or None)
    if out:
        write_archive(out, results)
    if as_json:
        described = {name: describe(data, values=not out) for name, data in results.items()}
        generated = [info.name for info in feeds.generated]
        show_json({"outputs": described, "generated": generated, "file": out})
    elif out:
        note(f"Wrote {', '.join(results)} to {out}.")
    else:
        for name, data in results.items():
            show(f"{name}: {summarise(data)}")
