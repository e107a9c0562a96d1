"""CSV files, as programs write them and as spreadsheets save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import BinaryIO, NamedTuple

from interp.ir.dtypes import BOOL, STRING, is_integer
from interp.ir.errors import InputError
from interp.ir.types import TensorType
from interp.tools.json_data import from_json, load_json
from interp.tools.reading.numbers import decimal_marks, is_missing, read_number, readings
from interp.tools.reading.problems import blaming

SUFFIXES = (".csv", ".tsv")
_DELIMITERS = "\t;,"
_SAMPLE_LINES = 200
_SAMPLE_COLUMNS = 32
_LONGEST_CELL = 1 << 30


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def has_numbers(self) -> bool:
        return any(map(readings, self.cells))


class Sheet:
    """A table, found from its first lines, and read a line at a time.

    `expected` holds names that columns may have, which tell a header from data.
    """

    def __init__(self, open_file: Callable[[], BinaryIO], expected: Collection[str]) -> None:
        self._open = open_file
        self._delimiter, self._start = self._find_delimiter()
        sample = self._sample(self._delimiter)
        if not sample:
            raise InputError("holds no rows")
        width = _usual_width(sample)
        header = _find_header(sample, width, {name.casefold() for name in expected})
        self._start = header.number if header else _end_of_title(sample, width)
        self._first = [line for line in sample if line.number > self._start]
        self.has_header = header is not None
        names = [cell.strip() for cell in header.cells] if header else []
        used = max(
            (_used_width(line) for line in self._first if len(line.cells) <= width), default=0
        )
        width = max(used, _used_width(header) if header else 0)
        self.columns = (
            [*names, *[""] * width][:width] if header else [*map(str, range(1, width + 1))]
        )
        """Their names, or their numbers from 1 if there is no header."""

    @property
    def numeric_columns(self) -> set[int]:
        return {
            column for line in self._first[:_SAMPLE_COLUMNS] for column in _numeric_columns(line)
        }

    def lines(self) -> Iterator[Line]:
        """The rows of data. Empty ones are left out."""
        return (line for line in self._lines(self._delimiter) if line.number > self._start)

    def text(self, line: Line, column: int) -> str:
        with blaming(f"line {line.number}"):
            if not len(self.columns) <= len(line.cells) or _used_width(line) > len(self.columns):
                raise InputError(
                    f"has {len(line.cells)} cells, but others have {len(self.columns)}"
                )
            if re.search("[\ud800-\udfff]", line.cells[column]):
                raise InputError('is not UTF-8: save the file as "CSV UTF-8"')
        return line.cells[column]

    def values(self, line: Line, columns: Sequence[int], type_: TensorType) -> object:
        """A row's part of an input: a value for each column, or all that a lone column holds."""
        if type_.dtype == STRING:
            values: list[object] = [self.text(line, column) for column in columns]
            return values if len(columns) > 1 else values[0]
        self.text(line, columns[0])
        values, column = [], columns[0]
        try:
            if len(columns) == 1 and (listed := self._list(line.cells[column], type_)) is not None:
                return listed
            for column in columns:
                values.append(read_number(line.cells[column], self._marks[column]))
        except InputError as error:
            raise InputError(
                f'line {line.number}, column "{self.columns[column]}": {error}'
            ) from None
        return values if len(columns) > 1 else values[0]

    def _list(self, cell: str, type_: TensorType) -> object:
        """Several numbers in one cell, such as token ids: as JSON, or with spaces or commas."""
        if cell.lstrip().startswith("[") and "," in cell:
            return from_json(load_json(cell), type_)
        takes_one = type_.dims is not None and all(dim == 1 for dim in type_.dims[1:])
        if takes_one and not cell.lstrip().startswith("["):
            return None
        may_be_decimal = self._delimiter != "," and not (
            type_.dtype == BOOL or is_integer(type_.dtype)
        )
        items = re.findall(r"[^\s\[\]]+" if may_be_decimal else r"[^\s,\[\]]+", cell)
        if len(items) < 2 and not cell.lstrip().startswith("["):
            return None
        return [read_number(item, ".") for item in items]

    @cached_property
    def _marks(self) -> list[str | None]:
        """Each column's decimal mark: what it shows, or else what the other columns do."""
        shown = [
            decimal_marks(line.cells[column] for line in self._first if column < len(line.cells))
            for column in range(len(self.columns))
        ]
        has_commas = any(
            "," in cell for line in self._first for cell in line.cells if readings(cell)
        )
        usual = set().union(*shown) or (set() if has_commas or self._delimiter == ";" else {"."})
        return [min(marks) if len(marks) == 1 else None for marks in (s or usual for s in shown)]

    def _find_delimiter(self) -> tuple[str, int]:
        """The delimiter, and the number of lines that only declare it."""
        self._start = 0
        first = self._sample("\x1f")[:1]
        if first and (declared := re.fullmatch('sep=([^"])', first[0].cells[0], re.IGNORECASE)):
            return declared[1], first[0].number
        best = max(_DELIMITERS, key=lambda delimiter: _plausibility(self._sample(delimiter)))
        return best if _plausibility(self._sample(best)) else ",", 0

    def _sample(self, delimiter: str) -> list[Line]:
        with closing(self._lines(delimiter, strict=False)) as lines:
            return [line for line in islice(lines, _SAMPLE_LINES) if line.number > self._start]

    def _lines(self, delimiter: str, *, strict: bool = True) -> Generator[Line, None, None]:
        csv.field_size_limit(_LONGEST_CELL)
        with self._open() as file:
            encoding = json.detect_encoding(file.read(4))
            file.seek(0)
            # Bytes of another encoding do no harm in a title or in a column that is not used.
            text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
            reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)
            number = 1
            try:
                for cells in reader:
                    if "".join(cells).strip():
                        yield Line(number, cells)
                    number = reader.line_num + 1
            except UnicodeError as error:
                raise InputError('is not text: save it as "CSV UTF-8"') from error
            except csv.Error as error:
                raise InputError(f"line {number}: has a stray quotation mark: {error}") from error


def _usual_width(lines: Sequence[Line]) -> int:
    """Of widths that are equally common the latest, since a table follows its title."""
    return Counter(len(line.cells) for line in reversed(lines)).most_common(1)[0][0]


def _used_width(line: Line) -> int:
    return next((i for i in range(len(line.cells), 0, -1) if line.cells[i - 1].strip()), 0)


def _plausibility(lines: Sequence[Line]) -> float:
    """The right delimiter makes rows of one width, and leaves numbers whole."""
    if not lines or (width := _usual_width(lines)) == 1:
        return 0
    regular = [line for line in lines if len(line.cells) == width]
    cells = regular[-1].filled[:_SAMPLE_COLUMNS]
    return len(regular) / len(lines) + sum(map(bool, map(readings, cells))) / len(cells)


def _find_header(lines: Sequence[Line], width: int, expected: Collection[str]) -> Line | None:
    """The line with the most expected names, or else a line of words above the data."""
    used = max(_used_width(line) for line in lines if len(line.cells) == width)
    full = [line for line in lines if len(line.filled) + (not line.cells[0].strip()) >= used]
    full = full or list(lines)

    def matches(line: Line) -> int:
        return sum(cell.strip().casefold() in expected for cell in line.cells)

    if matches(named := max(full, key=matches)):
        return named
    if not any(line.has_numbers for line in full):
        return full[0]
    if not full[0].cells[0].strip() and full[0].filled == [*map(str, range(used - 1))]:
        return full[0]  # As pandas writes columns that have no names.
    return _words_above_data(full)


def _words_above_data(lines: Sequence[Line]) -> Line | None:
    """The first of the lines of words that lead up to the data. Those further up are a title."""
    usual = Counter(_numeric_columns(line) for line in reversed(lines) if line.has_numbers)
    numeric = usual.most_common(1)[0][0]
    header, previous = None, -1
    for line in lines:
        if _numeric_columns(line) == numeric:
            break
        if not line.has_numbers and not all(
            is_missing(line.cells[i]) for i in numeric if i < len(line.cells)
        ):
            header = header if line.number == previous + 1 else line
            previous = line.number
    return header


def _numeric_columns(line: Line) -> tuple[int, ...]:
    return tuple(i for i, cell in enumerate(line.cells[:_SAMPLE_COLUMNS]) if readings(cell))


def _end_of_title(lines: Sequence[Line], width: int) -> int:
    """The number of the last line above a table that has no header."""
    end = lines[0].number - 1
    for line in lines:
        is_words = not (readings(line.cells[0]) or is_missing(line.cells[0]))
        if not (is_words and _used_width(line) < min(width, 3)):
            break
        end = line.number
    return end
