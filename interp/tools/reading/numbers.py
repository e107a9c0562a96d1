"""Parsers of numbers, which in a table may have a decimal point or a decimal comma."""

import re
from collections.abc import Iterable
from contextlib import suppress

from interp.support.errors import InputError

_BOOLEANS = {"true": True, "false": False}
_SIGNS = str.maketrans("−－．’\u00a0\u202f\u2009", "--.'   ")
_MISSING = re.compile(r"|n/?a|null|none|[-–?]|#[\w/]+[!?]?", re.IGNORECASE)


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+(?!.*[eE])|\d*"
    return re.compile(rf"([+-]?(?:{whole}))(?:[{decimal}](\d*))?([eE][+-]?\d+)?")


_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def parse_number(text: str) -> complex:
    """Parse an integer, a float, a complex number, true or false."""
    if (word := text.strip().lower()) in _BOOLEANS:
        return _BOOLEANS[word]
    # Python would take "j" and "1_0" for numbers, and an accountant's "(3)" for a positive one.
    if not re.fullmatch(r"[+-]?j|.*_.*|\([^j]*", word):
        for kind in (int, float, complex):
            with suppress(ValueError):
                return kind(word)
    raise InputError(f"holds {text!r}, which is not a number")


def parse_candidates(cell: str) -> dict[str, complex]:
    """Return the value of `cell` under each decimal mark that it may have: none if it is text."""
    text, found = cell.translate(_SIGNS).strip(), {}
    for mark, pattern in _PATTERNS.items():
        if (match := pattern.fullmatch(text)) and (match[1].strip("+-") or match[2]):
            whole = re.sub(r"[., ']", "", match[1])
            fraction = "" if match[2] is None else f".{match[2]}"
            found[mark] = parse_number(f"{whole}{fraction}{match[3] or ''}")
    if not found:
        with suppress(InputError):
            return dict.fromkeys(_PATTERNS, parse_number(text))
    return found


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell.strip()))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks of the unambiguous cells."""
    found = (parse_candidates(cell) for cell in cells if "." in cell or "," in cell)
    return {mark for meanings in found if len(meanings) == 1 for mark in meanings}


def read_number(cell: str, mark: str | None) -> complex:
    """Parse a cell. The decimal mark `mark` decides an ambiguous one, such as 1,234."""
    if mark == "." and "_" not in cell:
        with suppress(ValueError):  # Nearly every cell is this plain.
            return int(cell) if cell.strip().lstrip("+-").isdecimal() else float(cell)
    found = parse_candidates(cell)
    if not found:
        raise InputError(f"holds {cell!r}, which is not a number" if cell.strip() else "is empty")
    if mark in found:
        return found[mark]
    first, *others = found.values()
    if others and abs(others[0] - first) > 0:
        raise InputError(
            f"holds {cell!r}, which may be {first} or {others[0]}: save the file with "
            "decimal points, commas between the columns and no thousands separators"
        )
    return first
