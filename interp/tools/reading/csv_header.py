"""Detection of a CSV file's header, and of any title above it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from interp.support.errors import InputError
from interp.tools.reading import audio, images
from interp.tools.reading.errors import quoted
from interp.tools.reading.numbers import is_missing, parse_candidates

_SAMPLE_COLUMNS = 32
_NUMBERS = re.compile(r"\[[^a-z]*\d.*|[\d ,.+-]*\d", re.DOTALL)
_FILES = (".npy", *images.SUFFIXES, *audio.SUFFIXES)
_INTEGER = re.compile(r"[+-]?\d{1,18}")
_LIST = re.compile(r"[\d ,.+-]*\d")
_WHOLE_FLOAT = re.compile(r".*\d[.,]0")
_LONG_FRACTION = re.compile(r".*[.,]\d{6}")
_WIDE = 8
"""The width from which a line 0, 1, 2, ... is a header, unless other rows rise too."""


class Line(NamedTuple):
    """A CSV record, and the number of its first line."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def used_width(self) -> int:
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1].strip()), 0)

    @property
    def data_columns(self) -> tuple[int, ...]:
        """The indices of the first cells that hold numbers or a path, as no header's cells do."""
        return tuple(i for i, cell in enumerate(self.cells[:_SAMPLE_COLUMNS]) if _is_data(cell))


class Header(NamedTuple):
    end: int
    """The number of the last line above the data."""
    columns: list[str]
    """The columns' names, or their numbers from 1 if there is no header."""
    has_header: bool


def find_header(lines: Sequence[Line], expected: Collection[str], size: int | None) -> Header:
    """Find the header, or else the first row of data.

    Two hints tell them apart: the `expected` names of columns, and the table's `size` in values.
    """
    width = _usual_width(lines)
    header = _text_header(lines, width, {name.casefold() for name in expected})
    end = header.number if header else _end_of_title(lines, width)
    if not header and (header := _numeric_header([x for x in lines if x.number > end], size)):
        end = header.number
    data = (line for line in lines if line.number > end and len(line.cells) <= width)
    used = max((line.used_width for line in data), default=0)
    if header is None:
        return Header(end, [str(i + 1) for i in range(used)], has_header=False)
    names = [cell.strip() for cell in header.cells[: header.used_width]]
    return Header(end, names + [""] * (used - len(names)), has_header=True)


def delimiter_score(lines: Sequence[Line]) -> float:
    """Score a delimiter by its lines: the right one gives equal widths and splits no number."""
    if not lines or (width := _usual_width(lines)) == 1:
        return 0
    regular = [line for line in lines if len(line.cells) == width]
    cells = regular[-1].filled[:_SAMPLE_COLUMNS]
    return len(regular) / len(lines) + sum(map(bool, map(parse_candidates, cells))) / len(cells)


def _is_data(cell: str) -> bool:
    cell = cell.strip().lower()
    return bool(_NUMBERS.fullmatch(cell) or cell.endswith(_FILES) or parse_candidates(cell))


def _usual_width(lines: Sequence[Line]) -> int:
    """Return the commonest width. A tie goes to the latest, since a table follows its title."""
    return Counter(len(line.cells) for line in reversed(lines)).most_common(1)[0][0]


def _text_header(lines: Sequence[Line], width: int, expected: Collection[str]) -> Line | None:
    """Return the line with the most expected names, or else a line of words above the data."""
    used = max(line.used_width for line in lines if len(line.cells) == width)
    full = [line for line in lines if len(line.filled) + (not line.cells[0].strip()) >= used]
    first, *_ = full = full or [*lines]
    patterns = Counter(filter(None, (line.data_columns for line in reversed(full))))
    words = _words_above(full, patterns.most_common(1)[0][0]) if patterns else full

    def matches(line: Line) -> int:
        cells = [cell.strip().casefold() for cell in line.filled]
        names = [cell for cell in cells if cell in expected]
        # An input may be called "0", which a row of data may hold too.
        return len(names) if names == cells else sum(not name.isdecimal() for name in names)

    numbers = {line.number for line in words}
    starts = [line for line in words if line.number - 1 not in numbers]
    if matches(named := max([first, *(words if patterns else starts)], key=matches)):
        return named
    if not patterns:
        _require_header_of_text(first, full[1:])
        return first
    return starts[-1] if starts else None


def _require_header_of_text(first: Line, below: Sequence[Line]) -> None:
    """Refuse a table of text whose first line holds a value that its column holds again."""
    for line in below if len(first.cells) > 1 else ():
        if same := [a for a, b in zip(first.cells, line.cells, strict=False) if a == b != ""]:
            raise InputError(
                f'line {first.number}: seems to be data, as line {line.number} holds "{same[0]}" '
                "too, but a table of text needs a header: add a line of names above it"
            )


def _numeric_header(lines: Sequence[Line], size: int | None) -> Line | None:
    """Return the first line if it is a header of numbers. Raise if it may as well be data."""
    if not lines:
        return None
    first, *rest = lines
    verdict = _is_numeric_header(first, rest)
    if size in (len(rest) * first.used_width, len(lines) * first.used_width) and verdict is None:
        verdict = size == len(rest) * first.used_width
    if verdict is None:
        number = next(cell.strip() for cell in first.cells if parse_candidates(cell))
        raise InputError(
            f"line {first.number}: {quoted(first.filled)} may be a header, as pandas writes one, "
            "or a row of data. If it is a header, remove it (to_csv takes header=False) or name "
            f"the columns. If it is data, add a header above it, or write {number} as {number}.0"
        )
    return first if verdict else None


def _words_above(lines: Sequence[Line], pattern: tuple[int, ...]) -> list[Line]:
    """Return the lines without data, up to the first with data in just the columns `pattern`."""
    words = []
    for line in lines:
        if line.data_columns == pattern:
            break
        cells = (cell for i, cell in enumerate(line.cells) if i in pattern)
        if not (line.data_columns or all(map(is_missing, cells))):
            words.append(line)
    return words


def _end_of_title(lines: Sequence[Line], width: int) -> int:
    """Return `Header.end` for a table that has no header."""
    end = lines[0].number - 1
    for line in lines:
        if _is_data(line.cells[0]) or is_missing(line.cells[0]) or line.used_width >= min(width, 3):
            break
        end = line.number
    return end


def _is_numeric_header(line: Line, below: Sequence[Line]) -> bool | None:
    """Return whether `line` is a header of numbers, like pandas' `0,1,2`, or None if unclear.

    Only rising integers, with any words beside them, can be one.
    """
    first = [cell.strip() for cell in line.cells]
    rows = [[cell.strip() for cell in row.cells] for row in below if len(row.cells) == len(first)]
    numbered = [i for i, cell in enumerate(first) if _INTEGER.fullmatch(cell)]
    words = [i for i, cell in enumerate(first) if _is_text(cell)]
    has_corner = not first[0] and all(row[0] for row in rows)
    numbers = [first[i] for i in numbered]
    if not (rows and _rises(numbers)) or len(numbered + words) + has_corner < line.used_width:
        return False
    counts = [*map(int, numbers)] == [*range(len(numbers))]
    if has_corner and (counts or len(numbers) > 1):
        return True  # The cell above the rows' labels is empty.
    columns = [[row[i] for row in rows if not _is_absent(row[i])] for i in numbered]
    cells = [cell for column in columns for cell in column]
    are_floats = bool(cells) and all(map(_is_float, cells))
    if not counts:  # Years or wavelengths, or a row that happens to rise.
        return None if are_floats and len(numbers) > 2 and len(rows) > 1 else False
    if any(all(parse_candidates(row[i]) for row in rows) for i in words):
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


def _rises(cells: Sequence[str]) -> bool:
    are_integers = bool(cells) and all(map(_INTEGER.fullmatch, cells))
    return are_integers and all(int(a) < int(b) for a, b in pairwise(cells))


def _is_absent(cell: str) -> bool:
    return is_missing(cell) or cell.lower().lstrip("+-") in ("nan", "inf")


def _is_float(cell: str) -> bool:
    return any(isinstance(number, float) for number in parse_candidates(cell).values())


def _is_text(cell: str) -> bool:
    """Return whether this is no number or bare list of them. True and False are text."""
    is_truth = cell.lower() in ("true", "false")
    return is_truth or not (is_missing(cell) or parse_candidates(cell) or _LIST.fullmatch(cell))
