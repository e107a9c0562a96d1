"""CSV files, as programs write them and as spreadsheets save them."""

import io
import json
import math
import re
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from importlib.util import find_spec, module_from_spec
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from interp.ir.dtypes import STRING, Array, is_float
from interp.ir.types import TensorType
from interp.support.errors import InputError
from interp.support.properties import cached_property
from interp.tools.reading.columns import (
    ID_COLUMN,
    data_columns,
    match_columns,
    row_size,
    table_array,
    unflattened,
    with_rank,
)
from interp.tools.reading.csv_header import Line, delimiter_score, find_header
from interp.tools.reading.errors import quoted
from interp.tools.reading.json_data import from_json, load_json
from interp.tools.reading.numbers import decimal_marks, parse_candidates, read_number

_DELIMITERS = "\t;,"
_SAMPLE_LINES = 200
_LONGEST_CELL = 1 << 30
_TOTALS = re.compile(r"(grand )?totals?:?|sum(me)?:?", re.IGNORECASE)


def _load_parser() -> Any:
    """Load a private `_csv`, so that the process keeps its own field limit."""
    spec: Any = find_spec("_csv")
    spec.loader.exec_module(parser := module_from_spec(spec))
    parser.field_size_limit(_LONGEST_CELL)
    return parser


_csv = _load_parser()


class CsvFile:
    """A CSV file whose dialect and header are detected from its first lines.

    `expected` and `size` help to find the header, as in `find_header`.
    """

    def __init__(self, file: Path | bytes, expected: Collection[str], size: int | None) -> None:
        self._file = file
        self._delimiter, sample = self._find_delimiter()
        if not sample:
            raise InputError("holds no rows")
        self._start, self.columns, self.has_header = find_header(sample, expected, size)
        self._is_padded = self._has_padding()
        self._first = [line for line in sample if line.number > self._start]

    @property
    def numeric_columns(self) -> set[int]:
        """The columns with a number in any of the first lines, so that one bad cell is harmless."""
        columns = zip_longest(*(line.cells for line in self._first), fillvalue="")
        return {i for i, cells in enumerate(columns) if any(map(parse_candidates, cells))}

    def require_named(self, name: str, columns: Sequence[int], type_: TensorType) -> None:
        """Check that a lone column of text is headed `name`: nothing else shows it has a header."""
        is_unclear = len(self.columns) == len(columns) == 1 and type_.dtype == STRING
        if is_unclear and self.columns[0].casefold() != name.casefold():
            raise InputError(f'holds text, so it needs a header that calls its column "{name}"')

    def lines(self) -> Iterator[Line]:
        """Yield the rows of data. Empty ones are left out, but not a lone column's `""`."""
        lines = self._lines(
            self._delimiter, skips_spaces=self._is_padded, keeps_empty_cell=len(self.columns) == 1
        )
        return (line for line in lines if line.number > self._start)

    def text(self, line: Line, column: int) -> str:
        """Return a cell, after checking the line's width and the cell's encoding."""
        count, width = len(line.cells), len(self.columns)
        if count < width or line.used_width > width:
            start = f"It starts with {line.cells[0][:20]!r}"
            raise InputError(
                f"line {line.number}: has {count} cells, but others have {width}. {start}"
            )
        if re.search("[\ud800-\udfff]", line.cells[column]):
            raise InputError(f'line {line.number}: is not UTF-8: save the file as "CSV UTF-8"')
        return line.cells[column]

    def values(self, line: Line, columns: Sequence[int], type_: TensorType) -> object:
        """Return a row's part of an input: a value for each column, or a lone column's list."""
        first = self.text(line, column := columns[0])
        if type_.dtype == STRING:
            return [self.text(line, each) for each in columns] if columns[1:] else first
        numbers = []
        try:
            if not columns[1:] and (listed := self._list(first.strip(), type_)) is not None:
                return listed
            for column in columns:
                numbers.append(read_number(line.cells[column], self._marks[column]))
        except InputError as error:
            place = f'line {line.number}, column "{self.columns[column]}"'
            raise InputError(f"{place}: {error}") from error
        return numbers if columns[1:] else numbers[0]

    def _list(self, cell: str, type_: TensorType) -> object:
        """Parse a cell of several numbers, such as token ids: as JSON, or with spaces or commas."""
        has_brackets = cell.startswith("[")
        if has_brackets and "," in cell:
            return from_json(load_json(cell), type_)
        commas_split = self._delimiter == "," or not is_float(type_.dtype)
        items = re.findall(r"[^\s,\[\]]+" if commas_split else r"[^\s\[\]]+", cell, re.ASCII)
        if has_brackets or (items[1:] and row_size(type_) != 1):
            return [read_number(item, None if "," in item else ".") for item in items]
        return None

    @cached_property
    def _marks(self) -> list[str | None]:
        """Each column's decimal mark: what it shows, or else what the other columns do."""
        with_commas = (cell for line in self._first for cell in line.cells if "," in cell)
        if self._delimiter != ";" and not any(map(parse_candidates, with_commas)):
            return ["."] * len(self.columns)
        shown = [
            decimal_marks(line.cells[column] for line in self._first if column < len(line.cells))
            for column in range(len(self.columns))
        ]
        usual = set().union(*shown)
        return [min(marks) if len(marks) == 1 else None for marks in (s or usual for s in shown)]

    def _find_delimiter(self) -> tuple[str, list[Line]]:
        """Return the delimiter (Excel's `sep=`, or else the likeliest) and the first lines."""
        samples = {delimiter: self._sample(delimiter) for delimiter in _DELIMITERS}
        first = "\t".join(samples["\t"][0].cells) if samples["\t"] else ""
        if declared := re.fullmatch('sep=([^"\r\n ])', first, re.IGNORECASE):
            return declared[1], self._sample(declared[1])[1:]
        best = max(samples, key=lambda delimiter: delimiter_score(samples[delimiter]))
        best = best if delimiter_score(samples[best]) else ","
        return best, samples[best]

    def _has_padding(self) -> bool:
        """Return whether spaces pad the delimiters. Those before unquoted text are no evidence."""
        with closing(self._lines(self._delimiter, strict=False, skips_spaces=False)) as lines:
            return any(
                cell.startswith(" ")
                and (
                    line.number == self._start or cell.lstrip()[:1] == '"' or parse_candidates(cell)
                )
                for line in islice(lines, _SAMPLE_LINES)
                for cell in line.cells[1:]
                if line.number >= self._start
            )

    def _sample(self, delimiter: str) -> list[Line]:
        with closing(self._lines(delimiter, strict=False)) as lines:
            return [*islice(lines, _SAMPLE_LINES)]

    def _lines(
        self,
        delimiter: str,
        *,
        strict: bool = True,
        skips_spaces: bool = True,
        keeps_empty_cell: bool = False,
    ) -> Generator[Line, None, None]:
        source = self._file
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
            file.seek(0)
            # Bytes of another encoding do no harm in a title or in a column that is not used.
            text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
            reader = _csv.reader(
                text, delimiter=delimiter, skipinitialspace=skips_spaces, strict=strict
            )
            number = 1
            try:
                for cells in reader:
                    if "".join(cells).strip() or (keeps_empty_cell and cells == [""]):
                        yield Line(number, cells)
                    number = reader.line_num + 1
            except UnicodeError as error:
                raise InputError('is not text: save it as "CSV UTF-8"') from error
            except _csv.Error as error:
                raise InputError(f"line {number}: has a stray quotation mark: {error}") from error


def read_table(content: bytes, types: Mapping[str, TensorType]) -> dict[str, Array]:
    """Read a whole CSV file as inputs, with a row of the batch on each line.

    Each input takes the column of its name. Failing that, a lone input takes them all.
    """
    shape = next(iter(types.values())).static_shape if len(types) == 1 else None
    csv = CsvFile(content, [*types, ID_COLUMN], None if shape is None else math.prod(shape))
    chosen = match_columns(csv.columns, types, numeric=csv.numeric_columns)
    if len(types) == 1:
        [(name, type_)] = types.items()
        csv.require_named(name, chosen.setdefault(name, data_columns(csv.columns)), type_)
    if not chosen:
        raise InputError(f"has no column for any of {quoted(types)}: write -i NAME=FILE")
    if not ((lines := [*csv.lines()]) and all(chosen.values())):
        raise InputError(f"holds no data below its header, {quoted(csv.columns)}")
    last, used = lines[-1], {column for columns in chosen.values() for column in columns}
    if any(_TOTALS.fullmatch(cell) for i, cell in enumerate(last.cells) if i not in used):
        raise InputError(f"line {last.number}: seems to hold totals, not data: remove or rename it")
    return {name: _read(csv, lines, columns, types[name]) for name, columns in chosen.items()}


def _read(csv: CsvFile, lines: Sequence[Line], columns: Sequence[int], type_: TensorType) -> Array:
    values = [csv.values(line, columns, type_) for line in lines]
    rows = unflattened(table_array(values, type_), type_)
    if type_.dims is None:
        return rows
    if type_.rank < 2 and (len(rows) == 1 or rows.ndim == 1):
        return rows.reshape((-1,) if type_.rank or rows.size > 1 else ())
    if rows.ndim == 1 and type_.dims[0] != 1:
        rows = rows[:, None]
    rows = with_rank(rows, type_)
    last = type_.dims[-1] if rows.ndim == type_.rank else 0
    if isinstance(last, int) and last != rows.shape[-1]:
        names = quoted(csv.columns[i] for i in columns)
        advice = "" if csv.has_header else " If its commas are decimal marks, use points."
        raise InputError(
            f"has {len(columns)} column(s), {names}, which do not fit {type_}.{advice}"
        )
    return rows
