"""The options that commands share."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import click

import interp
from interp.support.numbered import fold_names, fold_typed

from .process import resume_collection
from .terminal import note

if TYPE_CHECKING:
    from interp.tools.reading.feeds import Feeds

_Command: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[_Command], _Command]

_MAX_SECONDS = 1_000_000
_IMAGES = "interp.images"
OUTPUT_FILE = click.Path(path_type=Path, readable=False)


def combine(*decorators: Decorator) -> Decorator:
    def decorate(command: _Command) -> _Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _parse_dims(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, int]:
    sizes = {}
    for text in given:
        name, _equals, size = text.rpartition("=")
        if not (name and size.strip().isdecimal()):
            raise click.BadParameter(f"{text!r} is not NAME=SIZE, such as batch=4")
        sizes[name] = int(size)
    return sizes


def _load_plugins(_: click.Context, __: click.Parameter, names: Sequence[str]) -> None:
    for name in names:
        from interp.tools.plugins import load_plugin

        resume_collection()
        with redirect_stdout(sys.stderr):  # Standard output holds the results alone.
            load_plugin(name)


def _check_seconds(_: click.Context, __: click.Parameter, seconds: float) -> float:
    if not 0 < seconds <= _MAX_SECONDS:  # click's FloatRange lets NaN through.
        raise click.BadParameter(f"{seconds} is not between 0 and {_MAX_SECONDS:,} seconds")
    return seconds


def seconds_option(name: str, default: float, text: str) -> Decorator:
    return click.option(
        name, default=default, show_default=True, metavar="S", callback=_check_seconds, help=text
    )


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
device_option = click.option("--device", default="cpu", show_default=True, help="Where to compute.")
threads_option = click.option(
    "--threads", type=click.IntRange(1), metavar="N", help="Threads. By default, one a core."
)
dim_option = click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=SIZE",
    callback=_parse_dims,
    help="The size of a symbolic dim, such as batch=4. Repeatable.",
)

engine_options = combine(
    device_option,
    threads_option,
    click.option(
        "--precision",
        type=click.Choice(["float32", "bfloat16", "tf32"]),
        default="float32",
        show_default=True,
        help="What float32 GEMMs may round operands to: bfloat16 on a CPU, tf32 on a GPU.",
    ),
    click.option(
        "--no-optimize",
        "optimize",
        flag_value=False,
        default=True,
        help="Run the graph as written, on the NumPy definitions.",
    ),
)
"""The keyword arguments of `interp.load`."""

plugin_option = click.option(
    "--plugin",
    multiple=True,
    expose_value=False,
    metavar="FILE_OR_MODULE",
    callback=_load_plugins,
    help="Run this Python code first, for the operators that it defines. Repeatable.",
)

rules_option = click.option(
    "--paddle-rules",
    type=click.Choice(["auto", "classic", "current"]),
    default="auto",
    show_default=True,
    help="The shape rules that a Paddle model follows.",
)

model_options = combine(
    click.argument("source", metavar="MODEL"), engine_options, rules_option, plugin_option
)


def _store_image_option(context: click.Context, option: click.Parameter, given: object) -> None:
    if not given:
        return
    from interp.tools.reading.images import ImageOptions

    value: Any = given
    if isinstance(given, str):
        value = re.split("[x×]" if option.name == "resize" else ",", given.lower().strip("[]()"))
    chosen = {str(option.name): value}
    try:
        ImageOptions.of(**chosen)
    except interp.InputError as error:
        raise click.BadParameter(str(error)) from error
    context.meta.setdefault(_IMAGES, {}).update(chosen)


def _image_option(name: str, text: str, **more: Any) -> Decorator:
    return click.option(name, expose_value=False, callback=_store_image_option, help=text, **more)


def image_arguments() -> dict[str, Any]:
    """Return the given `image_options`, as keyword arguments of `interp.read_inputs`."""
    return click.get_current_context().meta.get(_IMAGES, {})


image_options = combine(
    _image_option("--mean", "Subtract this from an image's pixels.", metavar="V|R,G,B"),
    _image_option("--std", "Then divide them by this.", metavar="V|R,G,B"),
    _image_option(
        "--resize",
        "Scale an image's shorter side to N and keep its centre, or stretch it to WIDTHxHEIGHT.",
        metavar="N|WxH",
    ),
    _image_option("--bgr", "Order an image's channels blue, green, red.", is_flag=True),
)


class InputOptions(NamedTuple):
    """The values of the options that say what to feed a model."""

    given: Sequence[str]
    dims: dict[str, int]
    generate: bool
    seed: int

    @contextmanager
    def feeding(self, model: interp.Model, outputs: Sequence[str]) -> Iterator[Feeds]:
        """Read or generate the inputs. An error in the block lists the dims that were assumed."""
        from interp.tools.reading.arguments import InputReader
        from interp.tools.reading.feeds import gather_feeds
        from interp.tools.reading.images import ImageOptions

        given, dims, generate, seed = self
        reader = InputReader(model, ImageOptions.of(**image_arguments()))
        feeds = gather_feeds(reader, given, dims, seed, outputs, generate=generate)
        for line in fold_typed(feeds.generated):
            note(f"No data was given for {line}, so it is generated (seed {seed}).")
        try:
            yield feeds
        except (interp.ShapeError, interp.InputError) as error:
            if assumed := ", ".join(fold_names(feeds.assumed)):
                error.add_note(f"{assumed}: taken to be 1. Set with --dim NAME=SIZE.")
            raise


def _pass_input_options(command: _Command) -> _Command:
    @wraps(command)
    def call(inputs: Any, dims: Any, generate: bool, seed: int, **others: Any) -> None:
        command(inputs=InputOptions(inputs, dims, generate, seed), **others)

    return call


def input_option(text: str) -> Decorator:
    return click.option(
        "-i", "--input", "inputs", multiple=True, metavar="[NAME=]FILE|VALUE", help=text
    )


data_options = combine(
    input_option(
        "An input, or any other value of the graph: from an array, image, WAV, CSV or JSON file, "
        "or written out. Repeatable."
    ),
    image_options,
    dim_option,
    click.option(
        "--generate",
        is_flag=True,
        help="Generate the inputs that -i leaves out. Without any -i, all are generated.",
    ),
    click.option(
        "--seed", type=click.IntRange(0), default=0, metavar="N", help="Seeds generated inputs."
    ),
    _pass_input_options,
)

outputs_option = click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="NAME",
    help="Compute this value, or all that a glob matches, in place of the outputs. Repeatable.",
)

input_options = combine(data_options, outputs_option)
