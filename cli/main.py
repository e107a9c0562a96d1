"""The `interp` command. Each command imports what it needs when it runs, so help is instant."""

import sys
from contextlib import suppress
from typing import Any

import click

import interp
from interp.support.printable import printable

from .batch import batch
from .bench import bench
from .compare import compare
from .conformance import conformance
from .convert import convert
from .grad import grad
from .inspect import inspect
from .ops import ops
from .profile import profile
from .run import run


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Turn every failure that is not a bug into one message and exit status 1."""
        try:
            return super().invoke(ctx)
        except (interp.Error, OSError, MemoryError, KeyboardInterrupt) as error:
            _close_broken_stdout()
            raise click.ClickException(printable(_explain(error))) from error


def _explain(error: BaseException) -> str:
    match error:
        case KeyboardInterrupt():
            return "interrupted"
        case MemoryError():
            return f"out of memory: {error}".removesuffix(": ")
        case BrokenPipeError():
            return "the output was closed before all was written"
        case OSError(strerror=str(reason), filename=file):
            return reason if file is None else f"{file}: {reason}"
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def _close_broken_stdout() -> None:
    """Close standard output if it cannot be flushed, or Python reports that again at exit."""
    try:
        if sys.stdout:  # It is None in a process that was started without one.
            sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()


@click.group(
    cls=_Commands,
    commands=[run, batch, inspect, profile, bench, convert, compare, grad, conformance, ops],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(interp.__version__, message="interp %(version)s")
def commands() -> None:
    """Run ONNX models, and look into them.

    The exit status is 0 when done, 1 after a failure or a difference, and 2 for wrong usage.
    """


def main() -> None:
    commands(prog_name="interp")
