"""The process in which `renderer.py` runs chat templates. One is kept from call to call."""

import json
import os
import subprocess
import sys
import weakref
from contextlib import suppress
from pathlib import Path

_SECONDS = 5.0


class _Sandbox:
    """A process that serves one caller at a time, and ends with this object."""

    def __init__(self) -> None:
        program = Path(__file__).with_name("renderer.py")
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-P", program, str(_SECONDS), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._end = weakref.finalize(self, _end, self._process)
        self._parent = os.getpid()

    @property
    def is_usable(self) -> bool:
        return self._parent == os.getpid() and self._process.poll() is None

    def ask(self, request: str) -> dict[str, str]:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        try:
            requests.write(request.encode() + b"\n")
            requests.flush()
            return json.loads(replies.readline())
        except (BrokenPipeError, ValueError):
            self._end()
            return {"failure": f"its process gave no answer within {_SECONDS:g} s"}
        except BaseException:
            self._end()
            raise


def _end(process: "subprocess.Popen[bytes]") -> None:
    # In a forked child, Popen finds that the process is not its own, and sends no signal.
    with suppress(OSError), process:
        process.kill()


_idle: list[_Sandbox] = []


def prepare_sandbox() -> None:
    """Start the process, so that it imports Jinja while the caller does other work."""
    _idle[:] = [_take()]


def ask_sandbox(request: str) -> dict[str, str]:
    """Return the renderer's reply: the `text`, the template's `refusal`, or a `failure`."""
    sandbox = _take()
    reply = sandbox.ask(request)
    _idle[:] = [sandbox]
    return reply


def _take() -> _Sandbox:
    with suppress(IndexError):
        if (sandbox := _idle.pop()).is_usable:
            return sandbox
    return _Sandbox()
