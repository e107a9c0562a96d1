"""Regular expressions, run by RE2 on UTF-8 in a time that is linear in the text."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TypeVar

from interp.support.deadline import check_deadline
from interp.support.errors import UnsupportedError
from interp.support.extras import require_extra
from interp.support.supervision import run_on_worker

_Result = TypeVar("_Result")
_MAX_STEPS = 10_000_000
"""The steps that take about 0.1 s. A search takes at most one for each byte and instruction."""
_INNER_BYTES = frozenset(bytes([byte]) for byte in range(0x80, 0xC0))
"""UTF-8's continuation bytes."""


class Regex:
    """A compiled expression. Of the matches that start at one place it finds the longest."""

    def __init__(self, source: str) -> None:
        re2 = require_extra("re2", "regex", "a regular expression")
        options = re2.Options()
        options.longest_match, options.never_capture, options.log_errors = True, True, False
        try:
            self._regex = re2.compile(_encoded(source), options)
        except re2.error as error:
            reason = b"".join(error.args).decode(errors="backslashreplace")
            raise UnsupportedError(f"cannot use the pattern {source!r}: {reason}") from error
        self._longest_quick_text = _MAX_STEPS // self._regex.programsize

    def matches(self, text: str) -> bool:
        """Return whether all of `text` matches."""
        return self._apply(self._regex.fullmatch, text) is not None

    def find_all(self, text: str, least: int) -> list[str]:
        """Return the matches of at least `least` characters. A shorter one hides no other."""

        def find(data: bytes) -> list[str]:
            found, spans = [], self._spans(data, 0)
            while span := next(spans, None):
                start, end = span
                if len(token := _decoded(data[start:end])) >= least:
                    found.append(token)
                elif len(token) > 1:
                    spans = self._spans(data, start + len(_encoded(token[0])))
            return found

        return self._apply(find, text)

    def split(self, text: str) -> list[str]:
        """Return what lies before, between and after the matches."""

        def cut(data: bytes) -> list[str]:
            parts, position = [], 0
            for start, end in self._spans(data, 0):
                parts.append(_decoded(data[position:start]))
                position = end
            return [*parts, _decoded(data[position:])]

        return self._apply(cut, text)

    def _spans(self, data: bytes, position: int) -> Iterator[tuple[int, int]]:
        """Yield each match's start and end, unless either lies inside a character."""
        for match in self._regex.finditer(data, position):
            check_deadline()
            start, end = span = match.span()
            if not (data[start : start + 1] in _INNER_BYTES or data[end : end + 1] in _INNER_BYTES):
                yield span

    def _apply(self, work: Callable[[bytes], _Result], text: str) -> _Result:
        check_deadline()
        data = _encoded(text)
        if len(data) <= self._longest_quick_text:
            return work(data)
        return run_on_worker(lambda: work(data))  # RE2 cannot be interrupted.


compiled = lru_cache(maxsize=64)(Regex)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _decoded(data: bytes) -> str:
    return data.decode(errors="surrogatepass")
