"""`run_batch`: making a job from a user's arguments, and running its unfinished parts."""

from __future__ import annotations

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interp.ir.types import OptionalType, TensorType
from interp.model.inputs import convert_input
from interp.model.model import Model
from interp.model.names import as_names, suggestion
from interp.support.errors import InputError, UnsupportedError
from interp.support.extras import require_extra
from interp.tools.batch.digest import digest_of
from interp.tools.batch.provenance import Provenance
from interp.tools.reading.arguments import InputArguments, InputReader
from interp.tools.reading.audio import model_rate
from interp.tools.reading.errors import error_context
from interp.tools.reading.feeds import needed_inputs
from interp.tools.reading.files import as_tensor
from interp.tools.reading.images import ImageOptions

if TYPE_CHECKING:  # These need pyarrow, which is optional.
    from interp.tools.batch.destination import Destination
    from interp.tools.batch.job import Job, PartCallback
    from interp.tools.batch.parts import Failure, PartSummary

    _Engine = Callable[[Job, Sequence[int], PartCallback], None]
    _Progress = Callable[["BatchReport"], None]


@dataclass(frozen=True)
class BatchReport:
    """Where a job stands. The counts of rows that are done or failed include earlier runs."""

    destination: Path
    rows: int
    batch_size: int
    done: int = 0
    resumed: int = 0
    failed: int = 0
    first_failures: tuple[Failure, ...] = ()
    seconds: float = 0.0
    notes: tuple[str, ...] = ()
    """What was logged: why rows run singly, why parts are made again, what is left out."""

    @property
    def rows_per_second(self) -> float:
        return (self.done - self.resumed) / self.seconds if self.seconds else 0.0


def run_batch(
    model: Model,
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    id_column: str | None = None,
    inputs: InputArguments = (),
    outputs: Iterable[str] | None = None,
    batch_size: int = 32,
    part_size: int | None = None,
    overwrite: bool = False,
    engine: str = "local",
    workers: int | None = None,
    address: str | None = None,
    progress: Callable[[BatchReport], None] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    resize: int | Sequence[int] | None = None,
    bgr: bool = False,
) -> BatchReport:
    """Run `model` on each row of `source`, into a folder of Parquet files. A second call resumes.

    `columns` maps inputs to a table's columns, and `inputs` are the same for all rows. A bad row is
    recorded, and counted in the report. `docs/batch.md` has the details.
    """
    require_extra("pyarrow.parquet", "batch", "a batch")
    from interp.tools.batch.destination import Destination
    from interp.tools.batch.folders import open_source
    from interp.tools.batch.job import Job
    from interp.tools.batch.migration import migrate
    from interp.tools.batch.source import RowSpec

    if not isinstance(model, Model):
        raise InputError(f"a batch takes what interp.load gives, not a {type(model).__name__}")
    for name, count in ("batch_size", batch_size), ("part_size", part_size), ("workers", workers):
        if count is not None and not (isinstance(count, int) and count > 0):
            raise InputError(f"{name} must be a count of 1 or more, but is {count!r}")
    run_parts = _engine(engine, workers, address)
    results = Destination(Path(os.path.expanduser(destination)))  # noqa: PTH111 - it never raises.
    results.require_usable()

    images = ImageOptions.of(mean, std, resize, bgr)
    constants = InputReader(model, images).read_all(inputs)
    values = model.names.matching(as_names(outputs)) if outputs else model.source.graph.outputs
    names = [*dict.fromkeys(value.name for value in values)]
    chosen = {name: [*as_names(given)] for name, given in (columns or {}).items()}
    types = _row_inputs(model, constants, chosen, names)
    spec = RowSpec(types, chosen, id_column, images, model_rate(model, constants))
    open_rows = partial(open_source, os.fspath(source), spec, results.folder)
    with error_context(source):
        if not (rows := open_rows()).count:
            raise InputError("holds no rows")
    job = Job(model, os.fspath(source), rows, constants, names, batch_size)
    with model.source.files.reading():
        identity = {
            "model": digest_of(model.source.graph),
            "source": rows.digest,
            "outputs": names,
            "columns": chosen,
            "id": id_column,
            "inputs": {name: digest_of(value) for name, value in constants.items()},
            "precision": model.settings.precision,
            **asdict(images),
        }
    with results.locked():
        if overwrite:
            results.clear()
        migrate(results, job, identity, partial(open_rows, hidden="."))
        manifest = results.claim(identity, part_size or job.part_size)
        job.part_size = manifest["part_size"]
        tracker = _Tracker(job, results, progress)
        if pending := tracker.resume(manifest["adopted"]):
            run_parts(job, pending, tracker.write)
        results.clear(kept=job.parts)
        return tracker.report


class _Tracker:
    """A job's report, updated part by part and passed to `progress`."""

    def __init__(self, job: Job, results: Destination, progress: _Progress | None) -> None:
        self._job, self._results, self._progress = job, results, progress or (lambda _: None)
        self.report = BatchReport(results.folder, job.source.count, job.batcher.size)
        if files := job.source.skipped_files:
            cause = 'as a name that starts with "_" marks what is not data'
            example = f"such as {files[0]}" if len(files) > 1 else files[0]
            self._note(f"{_counted(len(files), 'file')} passed over, {cause}: {example}")

    def resume(self, adopted: Mapping[int, Provenance | str]) -> list[int]:
        """Count the valid finished parts, and return the numbers of all others."""
        job, finished, pending, changes = self._job, self._results.finished(), [], Counter[str]()
        for part in range(job.parts):
            summary = finished.get(part)
            stored = summary and (summary.provenance or adopted.get(part))
            change = job.why_stale(part, stored) if isinstance(stored, Provenance) else stored
            if summary and stored and not change and summary.rows == len(job.rows_of(part)):
                self._count(summary)
            else:
                pending.append(part)
                changes.update([change] if change else [])
        for change, count in changes.items():
            self._note(f"{_counted(count, 'finished part')} computed again: {change}")
        self.report = replace(self.report, resumed=self.report.done)
        self._start, self._obstacle = time.perf_counter(), job.batcher.obstacle
        if self._obstacle and pending and self.report.rows > 1:
            which = "rows" if job.batcher.size == 1 else "some rows"
            self._note(f"{which} run one at a time: {self._obstacle}")
        self._progress(self.report)
        return pending

    def write(self, part: int, content: Any) -> None:
        self._count(summary := self._results.add(part, content))
        self.report = replace(self.report, seconds=time.perf_counter() - self._start)
        if summary.obstacle and not self._obstacle:
            self._obstacle = summary.obstacle
            self._note(f"some rows run one at a time: {summary.obstacle}")
        self._progress(self.report)

    def _count(self, part: PartSummary) -> None:
        from interp.tools.batch.parts import MAX_EXAMPLES

        first = tuple(sorted([*self.report.first_failures, *part.examples])[:MAX_EXAMPLES])
        done, failed = self.report.done + part.rows, self.report.failed + part.failed
        self.report = replace(self.report, done=done, failed=failed, first_failures=first)

    def _note(self, note: str) -> None:
        logging.getLogger("interp").warning(note)
        self.report = replace(self.report, notes=(*self.report.notes, note))


def _counted(count: int, noun: str) -> str:
    return f"1 {noun} is" if count == 1 else f"{count:,} {noun}s are"


def _engine(name: str, workers: int | None, address: str | None) -> _Engine:
    if name == "ray":
        from interp.tools.batch.ray_engine import run_on_ray

        require_extra("ray.data", "ray", "the engine ray")
        return partial(run_on_ray, workers=workers, address=address)
    if name != "local":
        raise InputError(f"the engine must be 'local' or 'ray', but is {name!r}")
    if workers or address:
        raise InputError("workers and an address are for the engine 'ray'")
    from interp.tools.batch.job import run_locally

    return run_locally


def _row_inputs(
    model: Model, constants: Mapping[str, Any], chosen: Mapping[str, object], outputs: Sequence[str]
) -> dict[str, TensorType]:
    """Return the inputs that each row supplies: those with columns, and others that are needed."""
    if model.source.offsets:
        raise UnsupportedError("the model reads LoD, which the rows of a batch do not carry")
    declared = {info.name: info.type for info in model.inputs}
    for name in chosen:
        if name not in declared:
            raise InputError(f'there is no input "{name}"{suggestion(name, declared)}')
        if name in constants:
            raise InputError(f'the input "{name}" is given both a column and a value')
    for name in constants.keys() & declared:
        with error_context(f'the input "{name}"'):
            convert_input(constants[name], declared[name])
    needed = needed_inputs(model, [*map(model.find, constants)], outputs)
    required = {info.name for info in needed if not isinstance(info.type, OptionalType)}
    types = {}
    for name in (each for each in declared if each in chosen or each in required - {*constants}):
        with error_context(f'a row for "{name}"'):
            types[name] = as_tensor(declared[name])
    if not types:
        raise InputError("no input is left for the rows to supply")
    return types
