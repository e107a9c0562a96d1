"""Telling a header of numbers, such as the `0,1,2` that pandas writes, from a row of data."""

import re
from collections.abc import Sequence
from itertools import pairwise

from interp.tools.reading.numbers import is_missing, readings

_INTEGER = re.compile(r"[+-]?\d{1,18}")
_LIST = re.compile(r"[\d ,.+-]*\d")
_WHOLE_FLOAT = re.compile(r".*\d[.,]0")
_LONG_FRACTION = re.compile(r".*[.,]\d{6}")
_WIDE = 8
"""No row of data counts from 0 through so many columns, unless other rows count too."""


def is_numeric_header(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool | None:
    """Return whether the cells `first` name the columns of the rows `below`, or None if unclear.

    Only rising integers, with any words beside them, can be a header.
    """
    first = [cell.strip() for cell in first]
    rows = [[cell.strip() for cell in row] for row in below if len(row) == len(first)]
    numbered = [i for i, cell in enumerate(first) if _INTEGER.fullmatch(cell)]
    words = [i for i, cell in enumerate(first) if _is_text(cell)]
    has_corner = not first[0] and all(row[0] for row in rows)
    numbers = [first[i] for i in numbered]
    if not (rows and _rises(numbers)) or len(numbered + words) + has_corner < _filled(first):
        return False
    counts = [*map(int, numbers)] == [*range(len(numbers))]
    if has_corner and (counts or len(numbers) > 1):
        return True  # The cell above the rows' labels is empty.
    columns = [[row[i] for row in rows if not _is_absent(row[i])] for i in numbered]
    cells = [cell for column in columns for cell in column]
    are_floats = bool(cells) and all(map(_is_float, cells))
    if not counts:  # Years or wavelengths, or a row that happens to rise.
        return None if are_floats and len(numbers) > 2 and len(rows) > 1 else False
    if any(all(readings(row[i]) for row in rows) for i in words):
        return True
    if any(column and all(map(_is_text, column)) for column in columns):
        return True
    if are_floats and _would_have_points(cells, len(numbers)):
        return True
    if len(numbers) >= _WIDE and not any(_rises([row[i] for i in numbered]) for row in rows):
        return True
    is_label_or_id = len(numbers) == 1 and words and ("0" in cells or cells[:1] == ["1"])
    return False if is_label_or_id else None


def _would_have_points(cells: Sequence[str], width: int) -> bool:
    """Return whether the program that wrote these floats would have written 0.0 for a zero.

    A pair is no proof, since (0, 1) starts many a table of long fractions, such as a circle's.
    """
    return any(map(_WHOLE_FLOAT.fullmatch, cells)) or (
        width > 2 and any(map(_LONG_FRACTION.match, cells))
    )


def _filled(cells: Sequence[str]) -> int:
    """Return the number of cells up to the last that is not empty."""
    return max((i + 1 for i, cell in enumerate(cells) if cell), default=0)


def _rises(cells: Sequence[str]) -> bool:
    are_integers = bool(cells) and all(map(_INTEGER.fullmatch, cells))
    return are_integers and all(int(a) < int(b) for a, b in pairwise(cells))


def _is_absent(cell: str) -> bool:
    return is_missing(cell) or cell.lower().lstrip("+-") in ("nan", "inf")


def _is_float(cell: str) -> bool:
    return any(isinstance(number, float) for number in readings(cell).values())


def _is_text(cell: str) -> bool:
    """Return whether this is no number or bare list of them. True and False are text."""
    is_truth = cell.lower() in ("true", "false")
    return is_truth or not (is_missing(cell) or readings(cell) or _LIST.fullmatch(cell))
