"""Numbers as tables spell them, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable
from contextlib import suppress

from interp.support.errors import InputError
from interp.tools.reading.json_data import parse_number

_SIGNS = str.maketrans("−－．’\u00a0\u202f\u2009", "--.'   ")
_MISSING = re.compile(r"|n/?a|null|none|[-–?]|#[\w/]+[!?]?", re.IGNORECASE)


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+(?!.*[eE])|\d*"
    return re.compile(rf"([+-]?(?:{whole}))(?:[{decimal}](\d*))?([eE][+-]?\d+)?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


def readings(cell: str) -> dict[str, complex]:
    """What `cell` means under each decimal mark that it may have. Text has no reading."""
    text, found = cell.translate(_SIGNS).strip(), {}
    for mark, spelling in _SPELLINGS.items():
        if (match := spelling.fullmatch(text)) and (match[1].strip("+-") or match[2]):
            whole = re.sub(r"[., ']", "", match[1])
            fraction = "" if match[2] is None else f".{match[2]}"
            found[mark] = parse_number(f"{whole}{fraction}{match[3] or ''}")
    if not found:
        with suppress(InputError):
            return dict.fromkeys(_SPELLINGS, parse_number(text))
    return found


def is_missing(cell: str) -> bool:
    """Whether this is one of the ways to say that there is no value."""
    return bool(_MISSING.fullmatch(cell.strip()))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks of the cells that can be read in only one way."""
    found = (readings(cell) for cell in cells if "." in cell or "," in cell)
    return {mark for meanings in found if len(meanings) == 1 for mark in meanings}


def read_number(cell: str, mark: str | None) -> complex:
    """`mark` settles a number such as 1,234."""
    if mark == "." and "_" not in cell:
        with suppress(ValueError):  # Nearly every cell is this plain.
            return int(cell) if cell.strip().lstrip("+-").isdecimal() else float(cell)
    found = readings(cell)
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
