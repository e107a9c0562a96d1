"""Where the table begins among a CSV file's first lines, below any title and header."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from interp.tools.reading import audio, images
from interp.tools.reading.numbers import is_missing, readings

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


def find_heading(lines: Sequence[Line], expected: Collection[str]) -> Heading:
    """`expected` holds names that columns may have, which tell a header from data."""
    width = _usual_width(lines)
    header = _header(lines, width, {name.casefold() for name in expected})
    end = header.number if header else _end_of_title(lines, width)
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
        return sum(cell.strip().casefold() in expected for cell in line.cells)

    numbers = {line.number for line in words}
    starts = [line for line in words if line.number - 1 not in numbers]
    if matches(named := max([first, *(words if patterns else starts)], key=matches)):
        return named
    if not first.cells[0].strip() and first.filled == [*map(str, range(used - 1))]:
        return first  # As pandas writes columns that have no names.
    if not patterns:
        return first
    return starts[-1] if starts else None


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
