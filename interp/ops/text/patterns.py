"""Regular expressions in RE2's syntax, rewritten for Python's `re`."""

import re
import sys
import unicodedata
from functools import cache, lru_cache
from itertools import groupby

from interp.ir.errors import UnsupportedError

_POSIX = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\0\x7f",
    "blank": "\t\t  ",
    "cntrl": "\0\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZ__az",
    "xdigit": "09AFaf",
}
"""Each class as the first and the last character of each of its ranges, in order."""

_PERL = {"d": _POSIX["digit"], "s": "\t\n\f\r  ", "w": _POSIX["word"]}
_RESPELLED = {r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", r"\z": r"\Z", "(?<": "(?P<"}
_ESCAPE = r"\\Q.*?(?:\\E|\Z)|\\[pPx]\{[^}]*\}|\\[pP].|\\."
_IN_CLASS = rf"(?s)\[:\^?\w+:\]|{_ESCAPE}|[\[&|~]"
_TOKEN = rf"(?s)\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|{_ESCAPE}|\(\?<(?![=!])"


@lru_cache(maxsize=64)
def compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(re.sub(_TOKEN, _outside_class, pattern))
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise UnsupportedError(f"cannot use the pattern {pattern!r}: {error}") from error


def _outside_class(match: re.Match[str]) -> str:
    token = match[0]
    if token.startswith("["):
        return "[" + re.sub(_IN_CLASS, _inside_class, token[1:])
    if token in _RESPELLED:
        return _RESPELLED[token]
    return _literal(token) if (ranges := _ranges(token)) is None else f"[{ranges}]"


def _inside_class(match: re.Match[str]) -> str:
    return _ranges(match[0]) or _literal(match[0])


def _literal(token: str) -> str:
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.startswith(r"\x{"):
        return re.escape(chr(int(token[3:-1], 16)))
    return token if token.startswith("\\") else re.escape(token)


def _ranges(token: str) -> str | None:
    """What stands between the brackets for a named class; None if `token` is not one."""
    if token.startswith("[:"):
        name, negated = token.strip("[:^]"), "^" in token
        if name not in _POSIX:
            raise ValueError(f"there is no class {token}")
        ends = _POSIX[name]
    elif token[:2] in (r"\p", r"\P"):
        ends, negated = _category(token[2:].strip("{^}")), (token[1] == "P") != ("^" in token)
    elif token[1:].lower() in _PERL:
        ends, negated = _PERL[token[1].lower()], token[1].isupper()
    else:
        return None
    firsts, lasts = list(map(ord, ends[::2])), list(map(ord, ends[1::2]))
    if negated:
        firsts, lasts = [0, *(c + 1 for c in lasts)], [*(c - 1 for c in firsts), sys.maxunicode]
    return "".join(rf"\U{a:08x}-\U{b:08x}" for a, b in zip(firsts, lasts, strict=True) if a <= b)


@cache
def _category(name: str) -> str:
    def belongs(character: str) -> bool:
        return name == "Any" or unicodedata.category(character).startswith(name)

    characters = map(chr, range(sys.maxunicode + 1))
    runs = ["".join(run) for inside, run in groupby(characters, belongs) if inside]
    if not name or not runs:
        raise ValueError(f"{name!r} is not a general category of Unicode")
    return "".join(run[0] + run[-1] for run in runs)
