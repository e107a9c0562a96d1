"""Printing. Results go to standard output, and all else to standard error.

Nothing here passes on a control character or reads markup, so names from a model stay text.
rich is slow to import, so it is imported only on a terminal.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import click

from interp.support.printable import one_line as one_line
from interp.support.printable import printable, without_controls

_QUIET_SECONDS, _REDRAW_SECONDS = 1.0, 0.1


def show(text: str = "") -> None:
    _write(printable(text) + "\n")


def show_prose(text: str) -> None:
    """Print a piece of generated text at once, and add no line break. A file gets it as it is."""
    if sys.stdout and sys.stdout.isatty():
        text = without_controls(text)
    _write(text, keeps_codes=True)


def _write(text: str, *, keeps_codes: bool | None = None) -> None:
    try:
        click.echo(text, nl=False, color=keeps_codes)
    except UnicodeEncodeError:  # Names hold any character, and a terminal's encoding may not.
        encoding = sys.stdout.encoding
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding), nl=False)


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def show_json(document: object) -> None:
    from interp.tools.writing.json_data import dump_json

    click.echo(dump_json(document))


def show_table(rows: Iterable[Sequence[object]], indent: str = "", numbers: int = 0) -> None:
    """Print a table. The first `numbers` columns, and any that holds integers, align right."""
    columns = []
    for place, column in enumerate(zip(*rows, strict=True)):
        cells = [f"{c:,}" if isinstance(c, int) else one_line(str(c)) for c in column]
        is_number = place < numbers or any(isinstance(cell, int) for cell in column)
        align = str.rjust if is_number else str.ljust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    for row in zip(*columns, strict=True):
        show(indent + "  ".join(row).rstrip())


def show_section(title: str, rows: Iterable[Sequence[object]], numbers: int = 0) -> None:
    if rows := list(rows):
        show(f"\n{title}")
        show_table(rows, "  ", numbers)


@contextmanager
def spinner() -> Iterator[Callable[[str], None]]:
    """Yield a function that sets the spinner's text. The spinner appears at its first call."""
    with ExitStack() as stack:
        status = None

        def say(activity: str) -> None:
            nonlocal status
            if not sys.stderr.isatty():
                return
            from rich.console import Console
            from rich.text import Text

            status = status or stack.enter_context(Console(stderr=True).status(""))
            status.update(Text(one_line(activity)))

        yield say


@contextmanager
def showing_compilation() -> Iterator[None]:
    """Count the kernels on a terminal, once the block has taken long enough to wonder."""
    from interp.support.progress import displaying_compilation

    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    count = _KernelCount()
    try:
        with displaying_compilation(count.batch):
            yield
    finally:
        count.close()  # A run that has timed out leaves its batch behind.


class _KernelCount:
    """A spinner with the progress of a batch of kernels, which a thread of its own draws."""

    def __init__(self) -> None:
        self._quiet_until = time.monotonic() + _QUIET_SECONDS
        self._is_closed, self._drawing = False, threading.Lock()

    @contextmanager
    def batch(self, total: int) -> Iterator[Callable[[str], None]]:
        from interp.support.supervision import start_thread

        names: list[str] = []
        start_thread("interp progress", self._draw, names, total, ended := threading.Event())
        try:
            yield names.append
        finally:
            ended.set()
            self._wait_until_wiped()

    def close(self) -> None:
        self._is_closed = True
        self._wait_until_wiped()

    def _wait_until_wiped(self) -> None:
        with self._drawing:
            pass

    def _draw(self, names: list[str], total: int, ended: threading.Event) -> None:
        with self._drawing, spinner() as say:
            while not (ended.wait(_REDRAW_SECONDS) or self._is_closed):
                if names and time.monotonic() >= self._quiet_until:
                    count = min(len(names), total)
                    say(f"Compiling {count}/{total}, once for this machine: {names[-1]}")


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[str], None]]:
    """Yield a function that advances the bar by one, and sets the text beside it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    text = progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(*columns, text, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total)
        yield lambda description: bar.update(task, advance=1, description=one_line(description))
