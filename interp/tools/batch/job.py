"""The stages that make a part (read, run, encode), and the local engine that drives them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from interp.model.model import Model
from interp.support.errors import InputError
from interp.tools.batch.batcher import Batcher, Row
from interp.tools.batch.digest import digest_of
from interp.tools.batch.parts import Part, PartEncoder
from interp.tools.batch.provenance import (
    Provenance,
    content_digest,
    file_digest,
    stamps_of,
    take_opened_files,
    watch,
)
from interp.tools.batch.source import DataSource, Record
from interp.tools.batch.user_code import digest_of_code, user_functions
from interp.tools.reading.columns import unflattened, with_rank
from interp.tools.reading.errors import error_context

_SAMPLE_ROWS, _MAX_SAMPLED = 5, 200
_MAX_PART_ROWS = 1024
_PART_BYTES = 64 << 20
_COPIES_OF_OUTPUTS = 8
"""The copies in memory at once: arrays, Arrow, Parquet's buffers and the next part's arrays."""
_DECODERS = 4
PartCallback: TypeAlias = Callable[[int, Any], None]
"""A callback that takes a finished part's number and content."""


class Job:
    """A model and a data source, run part by part. It pickles, for workers in other processes."""

    def __init__(
        self,
        model: Model,
        name: str,
        source: DataSource,
        constants: Mapping[str, Any],
        outputs: Sequence[str],
        batch_size: int,
    ) -> None:
        self.model, self._name, self.source = model, name, source
        self._cursor: tuple[int, Iterator[Record]] | None = None
        self._functions = user_functions(model.source.graph)
        self.code = digest_of_code(self._functions)  # Before a run can fill the code's caches.
        watch(self._functions)
        sample = self._sample()
        self.batcher = Batcher(model, source.spec.types, constants, outputs, sample, batch_size)
        outcomes = self.batcher.probe(sample)
        self._encoder = PartEncoder(source.id_type, self.batcher.types)
        self._schema = digest_of([f"{field.name}: {field.type}" for field in self._encoder.schema])
        self.part_size = _fitting_part_size(sample, outcomes, self.batcher.size)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cursor": None, "_functions": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.set_model(self.model)

    def set_model(self, model: Model) -> None:
        """Run on `model`, which has the job's graph and other settings."""
        self.model, self._functions = model, user_functions(model.source.graph)
        watch(self._functions)
        self.batcher.set_model(model)

    @property
    def parts(self) -> int:
        return -(-self.source.count // self.part_size)

    def rows_of(self, part: int) -> range:
        return range(self.source.count)[part * self.part_size : (part + 1) * self.part_size]

    def read(self, number: int) -> Part:
        rows = self.rows_of(number)
        return self.decode(rows.start, self.records(rows))

    def decode(self, start: int, records: Sequence[Record]) -> Part:
        # Files are digested first, so one that changes meanwhile counts as changed later.
        files = self.source.files_of(records)
        provenance = Provenance(self.code, self._schema, stamps_of(files), _contents_of(files))
        return Part(start, [record.id for record in records], self._rows(records), provenance)

    def why_stale(self, part: int, stored: Provenance) -> str | None:
        if stored.code != self.code:
            return "the code of the custom operators has changed"
        if any(file_digest(path) != digest for path, digest in stored.opened_files):
            return "a file that a custom operator reads has changed"
        if stored.schema != self._schema:
            return "the types of the outputs have changed"
        if stored.stamps != stamps_of(()):
            files = self.source.files_of(self.records(self.rows_of(part)))
            if stored.stamps != stamps_of(files) and stored.contents != _contents_of(files):
                return "files that the rows point to have changed"
        return None

    def run(self, part: Part) -> Part:
        outcomes = self.batcher.run(part.rows)
        provenance = part.provenance._replace(opened_files=take_opened_files(self._functions))
        return part._replace(rows=outcomes, provenance=provenance)

    def encode(self, part: Part) -> Any:
        return self._encoder.encode(part, self.batcher.obstacle)

    def records(self, rows: range) -> list[Record]:
        """Read these rows. The source stays open, as parts mostly come in order."""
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
        for name, type_ in self.source.spec.types.items():
            if arrays[name].ndim < len(type_.dims or ()):
                arrays[name] = with_rank(unflattened(arrays[name][None], type_), type_)
        return arrays

    def _sample(self) -> list[Row]:
        first, sample = range(min(self.source.count, _MAX_SAMPLED)), []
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
    """Return how many rows like these fit in `_PART_BYTES`, in whole batches."""
    row_bytes = _mean_bytes(inputs) + _COPIES_OF_OUTPUTS * _mean_bytes(outputs)
    size = min(max(_PART_BYTES // (row_bytes + 1), 1), _MAX_PART_ROWS)
    return size - size % batch_size or size


def _mean_bytes(rows: Sequence[Mapping[str, Any]]) -> int:
    arrays = (x for row in rows for x in row.values() if isinstance(x, np.ndarray))
    return sum(array.nbytes for array in arrays) // max(len(rows), 1)


def run_locally(job: Job, numbers: Sequence[int], on_part: PartCallback) -> None:
    """Run parts on this thread, which Ctrl-C reaches, while one reads ahead and one writes."""

    def write(number: int, part: Part) -> None:
        on_part(number, job.encode(part))

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        reads = (reader.submit(job.read, number) for number in numbers)
        reading = next(reads)
        writing: Future[None] = writer.submit(lambda: None)
        for number in numbers:
            part = reading.result()
            reading = next(reads, reading)
            part = job.run(part)
            writing.result()  # So at most three parts are in memory.
            writing = writer.submit(write, number, part)
        writing.result()
