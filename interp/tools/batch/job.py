"""The three stages that make a part of the results, whichever engine drives them."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from interp.model.model import Model
from interp.support.errors import InputError
from interp.tools.batch.digest import digest_of
from interp.tools.batch.opened_files import file_digest, take_readings, watch
from interp.tools.batch.parts import Encoder
from interp.tools.batch.provenance import Provenance, Reading, content_digest, stamps_of
from interp.tools.batch.source import Record, Source
from interp.tools.batch.stacking import Outcome, Row, Stacking
from interp.tools.batch.user_code import digest_of_code, user_functions
from interp.tools.reading.columns import unflattened, with_rank
from interp.tools.reading.errors import error_context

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
    provenance: Provenance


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
        self.model, self._name, self.source = model, name, source
        self._cursor: tuple[int, Iterator[Record]] | None = None
        self._functions = user_functions(model.source.graph)
        self.code = digest_of_code(self._functions)  # Before a run can fill the code's caches.
        self._readings: dict[int, list[Reading]] = {}
        """For each chunk between its run and its encoding, by its first row."""
        watch(self._functions)
        sample = self._sample()
        self.stacking = Stacking(model, source.wanted.types, constants, outputs, sample, batch_size)
        outcomes = self.stacking.try_out(sample)
        self._encoder = Encoder(source.id_type, self.stacking.types)
        self._schema = digest_of([f"{field.name}: {field.type}" for field in self._encoder.schema])
        self.part_size = _fitting_part_size(sample, outcomes, self.stacking.size)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cursor": None, "_functions": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.use(self.model)

    def use(self, model: Model) -> None:
        """Run on `model`, which has the job's graph and other settings."""
        self.model, self._functions = model, user_functions(model.source.graph)
        watch(self._functions)
        self.stacking.use(model)

    @property
    def parts(self) -> int:
        return -(-self.source.count // self.part_size)

    def rows_of(self, part: int) -> range:
        return range(self.source.count)[part * self.part_size : (part + 1) * self.part_size]

    def read(self, rows: range) -> Chunk:
        return self.decode(rows.start, self.records(rows))

    def decode(self, start: int, records: Sequence[Record]) -> Chunk:
        """Files are digested first, so one that changes meanwhile counts as changed later."""
        files = self.source.files_of(records)
        provenance = Provenance(self.code, self._schema, stamps_of(files), _contents_of(files))
        return Chunk(start, [record.id for record in records], self._rows(records), provenance)

    def change_since(self, part: int, then: Provenance) -> str | None:
        """Return why a finished part no longer holds, or None if it does."""
        if then.code != self.code:
            return "the code of the custom operators has changed"
        if any(file_digest(path) != digest for path, digest in then.readings):
            return "a file that a custom operator reads has changed"
        if then.schema != self._schema:
            return "the types of the outputs have changed"
        if then.stamps != stamps_of(()):
            files = self.source.files_of(self.records(self.rows_of(part)))
            if then.stamps != stamps_of(files) and then.contents != _contents_of(files):
                return "files that the rows point to have changed"
        return None

    def run(self, chunk: Chunk) -> list[Outcome]:
        outcomes = self.stacking.run(chunk.rows)
        self._readings[chunk.start] = take_readings(self._functions)
        return outcomes

    def encode(self, chunk: Chunk, outcomes: Sequence[Outcome]) -> Any:
        readings = self._readings.pop(chunk.start, ())
        making = chunk.provenance._replace(readings=readings), self.stacking.obstacle
        return self._encoder.encode(chunk.start, chunk.ids, outcomes, *making)

    def records(self, rows: range) -> list[Record]:
        """Parts are mostly asked for in order, so the source is kept open."""
        position, records = self._cursor or (rows.stop, iter(()))
        with error_context(self._name):
            if position > rows.start or (position < rows.start and self.source.can_seek):
                position, records = rows.start, self.source.records(rows.start)
            self._cursor = None
            found = [*islice(records, rows.start - position, rows.stop - position)]
            self.source.require_unchanged()
        self._cursor = rows.stop, records
        return found

    def _rows(self, records: Sequence[Record]) -> list[Row | str]:
        if not self.source.decodes_files:
            return [*map(self._row, records)]
        with ThreadPoolExecutor(_DECODERS) as pool:
            return [*pool.map(self._row, records)]

    def _row(self, record: Record) -> Row | str:
        try:
            arrays = self.source.arrays(record)
        except InputError as error:
            return str(error)
        for name, type_ in self.source.wanted.types.items():
            if arrays[name].ndim < len(type_.dims or ()):
                arrays[name] = with_rank(unflattened(arrays[name][None], type_), type_)
        return arrays

    def _sample(self) -> list[Row]:
        """The first few rows that can be read."""
        first, sample = range(min(self.source.count, _MOST_SAMPLED)), []
        for start in first[::_SAMPLE_ROWS]:
            rows = self._rows(self.records(first[start : start + _SAMPLE_ROWS]))
            sample += [row for row in rows if not isinstance(row, str)]
            if len(sample) >= _SAMPLE_ROWS:
                break
        return sample


def _contents_of(files: Sequence[Path]) -> str:
    with ThreadPoolExecutor(_DECODERS) as pool:
        return digest_of([*pool.map(content_digest, files)])


def _fitting_part_size(inputs: Sequence[Row], outputs: Sequence[Row], batch_size: int) -> int:
    """As many rows like these as a bounded memory holds, in whole batches."""
    row_bytes = _mean_bytes(inputs) + _COPIES_OF_OUTPUTS * _mean_bytes(outputs)
    size = min(max(_PART_BYTES // (row_bytes + 1), 1), _MOST_PART_ROWS)
    return size - size % batch_size or size


def _mean_bytes(rows: Sequence[Mapping[str, Any]]) -> int:
    arrays = (x for row in rows for x in row.values() if isinstance(x, np.ndarray))
    return sum(array.nbytes for array in arrays) // max(len(rows), 1)
