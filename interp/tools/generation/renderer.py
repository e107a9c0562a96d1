"""The program that renders a chat template, in a process of its own.

Jinja's sandbox keeps a template from files and from Python, but not from `"a" * 10**12` or an
endless loop. A process can be given limits, and ended in the middle of a native call.

It reads a line of JSON for each request, and writes one for each reply. Its arguments are the
seconds that a request may take, and the path to import from. It imports nothing of interp's.
"""

import faulthandler
import json
import os
import signal
import sys
import time
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NoReturn

_MEMORY = 512 << 20
_GROWTH, _LEAST_OUTPUT = 4, 1 << 20
"""The output may be so many times as long as the request, and so many characters in any case."""


class _RefusalError(Exception):
    """The template has called `raise_exception`."""


def _raise_exception(message: object) -> NoReturn:
    raise _RefusalError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Write JSON as it is. Jinja's own filter sorts keys, and escapes characters for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@cache
def _environment() -> Any:
    from jinja2 import ext, nodes, parser, sandbox

    class Generation(ext.Extension):
        """`{% generation %}`, which marks the assistant's text for training, and adds nothing."""

        tags = {"generation"}

        def parse(self, reader: parser.Parser) -> nodes.Node:
            next(reader.stream)
            return nodes.Scope(reader.parse_statements(("name:endgeneration",), drop_needle=True))

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = lambda pattern: time.strftime(pattern)  # noqa: PLW0108
    return environment


@lru_cache(8)
def _compiled(source: str) -> Any:
    return _environment().from_string(source)


def _render(line: bytes) -> str:
    request, pieces = json.loads(line), []
    room = most = _LEAST_OUTPUT + _GROWTH * len(line)
    for piece in _compiled(request["template"]).generate(request["variables"]):
        if (room := room - len(piece)) < 0:
            raise OverflowError(f"it writes more than {most:,} characters")
        pieces.append(piece)
    return "".join(pieces)


def _reply(line: bytes) -> dict[str, str]:
    try:
        return {"text": _render(line)}
    except _RefusalError as error:
        return {"refusal": f"{error!s:.500}"}
    except MemoryError:
        return {"failure": f"it needs more than {_MEMORY >> 20} MiB of memory"}
    except Exception as error:
        place = f"line {number}: " if (number := getattr(error, "lineno", None)) else ""
        return {"failure": f"{place}{error!s:.500}"}


def _limit_memory() -> None:
    if sys.platform != "win32":
        import resource

        with suppress(OSError, ValueError):  # The limit is lower already, or macOS refuses it.
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))


def _serve(seconds: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends Ctrl-C to this process too.
    _environment()
    _limit_memory()
    for line in sys.stdin.buffer:
        faulthandler.dump_traceback_later(seconds, exit=True)  # Its thread needs no GIL.
        reply = json.dumps(_reply(line))
        faulthandler.cancel_dump_traceback_later()
        print(reply, flush=True)
    os._exit(0)  # The parent waits, and there is nothing to clean up.


if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]
    _serve(float(sys.argv[1]))
