"""The `interp` command. Each command imports what it needs when it runs, so help is instant."""

import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

import interp
from interp.support.printable import printable

from .process import postpone_collection, resume_collection, shorten_blas_spin

_COMMANDS = (
    *("batch", "bench", "cache", "compare", "conformance", "convert"),
    *("generate", "grad", "inspect", "ops", "profile", "run"),
)
"""Each is defined in the module of its name."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import the command, or all if there is none of that name, for click to suggest from."""
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            self.add_command(getattr(import_module(f".{name}", __package__), name))
        return super().get_command(ctx, cmd_name)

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
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(interp.__version__, message="interp %(version)s")
@click.pass_context
def commands(context: click.Context) -> None:
    """Run ONNX models, and look into them.

    The exit status is 0 when done, 1 after a failure or a difference, and 2 for wrong usage.
    """
    if context.invoked_subcommand not in ("generate", "run"):
        resume_collection()


def main() -> None:
    shorten_blas_spin()
    postpone_collection()
    commands(prog_name="interp")
