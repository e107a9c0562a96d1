"""The three stages that make a part of the results, whichever engine drives them."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from interp.ir.errors import InputError
from interp.model import Model
from interp.tools.batch.parts import Encoder
from interp.tools.batch.source import Record, Source
from interp.tools.batch.stacking import Outcome, Row, Stacking
from interp.tools.reading.columns import unflattened, with_rank
from interp.tools.reading.problems import blaming

_SAMPLE_ROWS, _MOST_SAMPLED = 5, 200
_MOST_PART_ROWS = 1024
_PART_BYTES = 64 << 20
_COPIES_OF_OUTPUTS = 8
"""As arrays, as Arrow and in Parquet's growing buffers, while the next part's are computed."""
_DECODERS = 4


class Chunk(NamedTuple):
    start: int
    ids: list[object]
    rows: list[Row | str]
    """A row's inputs, or why it has none."""


class Job:
    """It pickles, for workers in other processes."""

    def __init__(
        self,
        model: Model,
        name: str,
        source: Source,
        constants: Mapping[str, Any],
        outputs: Sequence[str],
        batch_size: int,
    ) -> None:
        self.model, self._name, self._source = model, name, source
        self._cursor: tuple[int, Iterator[Record]] | None = None
        sample = self._sample()
        self.stacking = Stacking(model, source.wanted.types, constants, outputs, sample, batch_size)
        outcomes = [x for x in self.stacking.run(model, sample) if not isinstance(x, str)]
        if outcomes:
            self.stacking.settle(outcomes[0])
        self._encoder = Encoder(source.id_type, self.stacking.types)
        self.part_size = _fitting_part_size(sample, outcomes, self.stacking.size)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cursor": None}

    def rows_of(self, part: int) -> range:
        return range(self._source.count)[part * self.part_size : (part + 1) * self.part_size]

    def read(self, rows: range) -> Chunk:
        with blaming(self._name):
            records = self._records(rows)
            self._source.require_unchanged()
        if self._source.decodes_files:
            with ThreadPoolExecutor(_DECODERS) as pool:
                read = [*pool.map(self._row, records)]
        else:
            read = [*map(self._row, records)]
        return Chunk(rows.start, [record.id for record in records], read)

    def run(self, chunk: Chunk) -> list[Outcome]:
        return self.stacking.run(self.model, chunk.rows)

    def encode(self, chunk: Chunk, outcomes: Sequence[Outcome]) -> Any:
        return self._encoder.encode(chunk.start, chunk.ids, outcomes)

    def _records(self, rows: range) -> list[Record]:
        """Parts are mostly asked for in order, so the source is kept open."""
        position, records = self._cursor or (rows.stop, iter(()))
        if position > rows.start or (position < rows.start and self._source.can_seek):
            position, records = rows.start, self._source.records(rows.start)
        self._cursor = None
        found = [*islice(records, rows.start - position, rows.stop - position)]
        self._cursor = rows.stop, records
        return found

    def _row(self, record: Record) -> Row | str:
        try:
            arrays = self._source.arrays(record)
        except InputError as error:
            return str(error)
        for name, type_ in self._source.wanted.types.items():
            if arrays[name].ndim < len(type_.dims or ()):
                arrays[name] = with_rank(unflattened(arrays[name][None], type_), type_)
        return arrays

    def _sample(self) -> list[Row]:
        """The first few rows that can be read."""
        first, sample = range(min(self._source.count, _MOST_SAMPLED)), []
        for start in first[::_SAMPLE_ROWS]:
            chunk = self.read(first[start : start + _SAMPLE_ROWS])
            sample += [row for row in chunk.rows if not isinstance(row, str)]
            if len(sample) >= _SAMPLE_ROWS:
                break
        return sample


def _fitting_part_size(inputs: Sequence[Row], outputs: Sequence[Row], batch_size: int) -> int:
    """As many rows like these as a bounded memory holds, in whole batches."""
    row_bytes = _mean_bytes(inputs) + _COPIES_OF_OUTPUTS * _mean_bytes(outputs)
    size = min(max(_PART_BYTES // (row_bytes + 1), 1), _MOST_PART_ROWS)
    return size - size % batch_size or size


def _mean_bytes(rows: Sequence[Mapping[str, Any]]) -> int:
    arrays = (x for row in rows for x in row.values() if isinstance(x, np.ndarray))
    return sum(array.nbytes for array in arrays) // max(len(rows), 1)
