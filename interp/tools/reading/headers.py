"""Where the table begins among a CSV file's first lines, below any title and header."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from interp.support.errors import InputError
from interp.tools.reading import audio, images
from interp.tools.reading.numbers import is_missing, readings
from interp.tools.reading.numeric_headers import is_numeric_header
from interp.tools.reading.problems import quoted

_SAMPLE_COLUMNS = 32
_NUMBERS = re.compile(r"\[[^a-z]*\d.*|[\d ,.+-]*\d", re.DOTALL)
_FILES = (".npy", *images.SUFFIXES, *audio.SUFFIXES)


class Line(NamedTuple):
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
        """Those of its first cells that hold numbers or a file's path, unlike a header's."""
        return tuple(i for i, cell in enumerate(self.cells[:_SAMPLE_COLUMNS]) if _is_data(cell))


class Heading(NamedTuple):
    end: int
    """The number of the last line above the data."""
    columns: list[str]
    """Their names, or their numbers from 1 if there is no header."""
    has_header: bool


def find_heading(lines: Sequence[Line], expected: Collection[str], size: int | None) -> Heading:
    """Find the header, or else the first row of data.

    Names that columns may have are `expected`, and `size` is the number of values that the table
    must hold, if that is known. Both tell a header from data.
    """
    width = _usual_width(lines)
    header = _header(lines, width, {name.casefold() for name in expected})
    end = header.number if header else _end_of_title(lines, width)
    if not header and (header := _numeric_header([x for x in lines if x.number > end], size)):
        end = header.number
    data = (line for line in lines if line.number > end and len(line.cells) <= width)
    used = max((line.used_width for line in data), default=0)
    if header is None:
        return Heading(end, [str(i + 1) for i in range(used)], has_header=False)
    names = [cell.strip() for cell in header.cells[: header.used_width]]
    return Heading(end, names + [""] * (used - len(names)), has_header=True)


def plausibility(lines: Sequence[Line]) -> float:
    """The right delimiter makes rows of one width, and leaves numbers whole."""
    if not lines or (width := _usual_width(lines)) == 1:
        return 0
    regular = [line for line in lines if len(line.cells) == width]
    cells = regular[-1].filled[:_SAMPLE_COLUMNS]
    return len(regular) / len(lines) + sum(map(bool, map(readings, cells))) / len(cells)


def _is_data(cell: str) -> bool:
    cell = cell.strip().lower()
    return bool(_NUMBERS.fullmatch(cell) or cell.endswith(_FILES) or readings(cell))


def _usual_width(lines: Sequence[Line]) -> int:
    """Of widths that are equally common the latest, since a table follows its title."""
    return Counter(len(line.cells) for line in reversed(lines)).most_common(1)[0][0]


def _header(lines: Sequence[Line], width: int, expected: Collection[str]) -> Line | None:
    """The line with the most expected names, or else a line of words above the data."""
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
    verdict = is_numeric_header(first.cells, [line.cells for line in rest])
    if size in (len(rest) * first.used_width, len(lines) * first.used_width) and verdict is None:
        verdict = size == len(rest) * first.used_width
    if verdict is None:
        number = next(cell.strip() for cell in first.cells if readings(cell))
        raise InputError(
            f"line {first.number}: {quoted(first.filled)} may be a header, as pandas writes one, "
            "or a row of data. If it is a header, remove it (to_csv takes header=False) or name "
            f"the columns. If it is data, add a header above it, or write {number} as {number}.0"
        )
    return first if verdict else None


def _words_above(lines: Sequence[Line], pattern: tuple[int, ...]) -> list[Line]:
    """Up to the first line that has data in just these columns, those that have none."""
    words = []
    for line in lines:
        if line.data_columns == pattern:
            break
        cells = (cell for i, cell in enumerate(line.cells) if i in pattern)
        if not (line.data_columns or all(map(is_missing, cells))):
            words.append(line)
    return words


def _end_of_title(lines: Sequence[Line], width: int) -> int:
    """The number of the last line above a table that has no header."""
    end = lines[0].number - 1
    for line in lines:
        if _is_data(line.cells[0]) or is_missing(line.cells[0]) or line.used_width >= min(width, 3):
            break
        end = line.number
    return end
