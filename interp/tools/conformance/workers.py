"""A process that checks cases, so that a crash or a hang costs only the case that caused it."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection

from interp.support.errors import Error

from .cases import Case
from .check import Verdict, check_case
from .engines import Settings, make_engine

_MIN_START_SECONDS = 120.0


class Worker:
    """Give it a case once it is idle. Call `collect` when it has spoken or its deadline is past."""

    def __init__(self, settings: Settings, timeout: float) -> None:
        self._settings, self._timeout = settings, timeout
        self.case: Case | None = None
        self._start()

    def _start(self) -> None:
        # A fork would inherit the locks of threads that it does not inherit.
        context = multiprocessing.get_context("spawn")
        self.connection, other_end = context.Pipe()
        arguments = other_end, self._settings
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        with _ctrl_c_held_back():
            self._process.start()
        other_end.close()
        self._ready = False
        self._allow(max(self._timeout, _MIN_START_SECONDS))

    def _allow(self, seconds: float) -> None:
        self.started, self._limit = time.monotonic(), seconds

    @property
    def deadline(self) -> float:
        return self.started + self._limit

    @property
    def is_idle(self) -> bool:
        return self._ready and self.case is None

    def give(self, case: Case, attempts: int) -> None:
        """The case passes only if all its attempts do."""
        self.case = case
        self._allow(self._timeout)
        try:
            self.connection.send((case, attempts))
        except OSError:  # It died while idle. `collect` finds that out.
            return

    def collect(self) -> Verdict | None:
        """The verdict on its case, or None if it has only finished starting."""
        reply, self.case = self._receive(), None
        if isinstance(reply, Verdict):
            return reply
        if isinstance(reply, Error):
            raise reply
        if reply is None:
            self._ready = True
            return None
        if not self._ready:
            raise Error(f"the engine did not start: {reply}")
        self.stop()
        self._start()
        return Verdict(reply)

    def _receive(self) -> Verdict | Error | str | None:
        """A message from the process, or in words why there is none."""
        try:
            if self.connection.poll():
                return self.connection.recv()
        except (EOFError, OSError):
            self._process.join(timeout=1)
        status = self._process.exitcode
        if status is None:
            return f"timed out after {self._limit:g} s"
        return f"crashed: {signal.strsignal(-status) if status < 0 else f'exit status {status}'}"

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """A process that starts inside never sees Ctrl-C, which is its parent's to report."""
    resource_tracker.ensure_running()  # Starting it later would lift the block.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(connection: Connection, settings: Settings) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    for stream in (1, 2):  # What an engine prints would spoil the report and the progress bar.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        engine = make_engine(settings)
    except Error as error:
        connection.send(error)
        return
    connection.send(None)
    while True:
        case, attempts = connection.recv()
        for _ in range(attempts):
            verdict = check_case(case, engine, settings)
            if verdict.failure is not None:
                break
        connection.send(verdict)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
