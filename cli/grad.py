"""`interp grad`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import interp
from interp.support.numbered import fold_names

from .options import InputOptions, data_options, json_option, model_options
from .outputs import file_option, results_file, results_options
from .terminal import note, show, show_json, showing_compilation


@click.command()
@data_options
@click.option("--of", metavar="OUTPUT[INDEX]", help="Differentiate the sum of this value or part.")
@click.option(
    "--wrt",
    multiple=True,
    metavar="NAME",
    help="An input, weight or other value. By default, the float inputs. Repeatable.",
)
@results_options("gradients")
@click.option("--check", is_flag=True, help="Compare the gradients with finite differences.")
@file_option(
    "--saliency",
    suffixes=[".png"],
    text="Draw the gradient as .png: by Grad-CAM, if --wrt is a feature map.",
)
@model_options
@json_option
def grad(
    source: str,
    inputs: InputOptions,
    of: str | None,
    wrt: tuple[str, ...],
    out: Path | None,
    out_rate: int | None,
    check: bool,
    saliency: Path | None,
    as_json: bool,
    **engine: Any,
) -> None:
    """Compute gradients, and summarise, save, check or draw them.

    MODEL and its inputs are given as for `interp run`.

    \b
    Examples:
      interp grad model.onnx -i image=cat.npy --of 'logits[281]' -o grads.npz
      interp grad model.onnx -i image=cat.npy --of 'logits[281]' --wrt conv5 --saliency cam.png
      interp grad model.onnx --wrt fc.weight --check
    """
    from interp.ir.dtypes import is_float
    from interp.tools.gradients.gradcheck import check_gradients
    from interp.tools.gradients.selection import Selection
    from interp.tools.summary import describe, summarise
    from interp.tools.writing.media import require_pillow

    if saliency:
        require_pillow()
    with showing_compilation():
        model = interp.load(source, **engine)
        part = Selection.parse(model, of)
        with inputs.feeding(model, [part.name]) as feeds:
            names = wrt or [i.name for i in model.inputs if i.dtype and is_float(i.dtype)]
            file = out and results_file(out, out_rate, model, feeds.data, names)
            result = model.run(feeds.data, [part.name])[part.name]
        mask = part.mask(result)
        grads = model.backward(feeds.data, {part.name: mask.astype(result.dtype)}, wrt or None)
        report = None
        if check:
            report = check_gradients(model, feeds.data, [part.name], grads, seed=inputs.seed)
        if saliency:
            _draw(saliency, model, feeds.data, grads)
    if file:
        file.write(grads)
    value = float(result[mask].astype(float).sum())
    if as_json:
        document = {
            "of": str(part),
            "value": value,
            "gradients": {name: describe(g, values=not out) for name, g in grads.items()},
            "check": report and {"passed": report.passed, **asdict(report)},
            "generated": [info.name for info in feeds.generated],
        }
        show_json(document | {"file": out, "saliency": saliency})
    else:
        show(f"{part}{' sums to' if mask.sum() != 1 else ' is'} {value:.6g}")
        for name in () if out else grads:
            show(f"gradient for {name}: {summarise(grads[name])}")
        if report:
            show(str(report))
        for path in filter(None, (out, saliency)):
            note(f"Wrote {path}.")
    if report and not report.passed:
        raise SystemExit(1)


def _draw(path: Path, model: interp.Model, data: dict[str, Any], grads: dict[str, Any]) -> None:
    from interp.tools.gradients.saliency import backdrop, grad_cam, image_saliency, write_picture

    if len(grads) != 1:
        names = ", ".join(fold_names(grads))
        raise click.UsageError(f"--saliency draws one gradient: choose of {names}")
    ((name, gradient),) = grads.items()
    if model.find(name).constant is not None:
        raise click.UsageError(
            f'--saliency draws an input or a feature map, and "{name}" is a weight'
        )
    if name in data:
        heat, data = image_saliency(gradient, name), {name: data[name]}
    else:
        heat = grad_cam(model.run(data, [name])[name], gradient, name)
    if not (heat > 0).any():
        note("No part of the image raises the result, so the picture has no colour.")
    write_picture(path, heat, backdrop(data))
