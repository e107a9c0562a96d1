"""Migration of a job that an earlier interp began, before parts recorded their provenance.

That version batched rows on the evidence of a sample, took names that start with "_" for data, and
read some images, sounds and CSV files otherwise. A part is kept if none of this can affect it.
"""

import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from interp.ir.graph import Graph, with_subgraphs
from interp.ir.types import TensorType
from interp.ops.control.iteration import LoopBase
from interp.support.errors import InputError
from interp.tools.batch.batcher import shapes_of
from interp.tools.batch.destination import Destination
from interp.tools.batch.digest import LOOP_RANKS, digest_of
from interp.tools.batch.job import Job
from interp.tools.batch.parts import Part
from interp.tools.batch.provenance import Provenance
from interp.tools.batch.source import DataSource, Record
from interp.tools.batch.tables import CsvTable, ParquetTable
from interp.tools.reading.files import detect_format
from interp.tools.reading.images import ImageOptions, crop_margins, is_channel_dim
from interp.tools.reading.pixels import decode_image

_MIXED = "an earlier interp may have let rows of one batch change each other's results"
_MISREAD = "an earlier interp read the rows differently"
_UNCHECKED = "an earlier interp did not record the code of the custom operators"
_CHANGED = "files that the rows point to may have changed"
_OTHER_LOOPS = "an earlier interp ran the model's loops differently"
_WHITE = {"I": 65535, "F": 1}
"""The earlier version's white, by the first letter of Pillow's mode."""


def migrate(
    results: Destination,
    job: Job,
    identity: Mapping[str, Any],
    earlier_source: Callable[[], DataSource],
) -> None:
    """Update an earlier version's manifest with a verdict on each part. No part is touched.

    `earlier_source` opens the source with the files that that version saw.
    """
    manifest = results.manifest()
    if manifest is None or "adopted" in manifest:
        return
    source = earlier = job.source
    if manifest.get("source") != source.digest:
        with suppress(InputError, OSError):
            earlier = earlier_source()
    graph = job.model.source.graph
    old = {"model": digest_of(graph, legacy=True), "source": earlier.digest}
    results.require_same(manifest, {**identity, **old})
    job.part_size = manifest["part_size"]
    start_time, unmoved = results.start_time(), _unmoved(earlier, source)
    common_reason = _UNCHECKED if job.code else _OTHER_LOOPS if _has_changed_loops(graph) else None
    verdicts: dict[int, Provenance | str] = {}
    for number in sorted(results.finished()):
        rows = job.rows_of(number)
        reason = common_reason or (_MISREAD if not rows or rows.stop > unmoved else None)
        verdicts[number] = reason or _verdict(job, rows, results.path(number), start_time)
    results.write_manifest({**identity, "part_size": job.part_size, "adopted": verdicts})


def _has_changed_loops(graph: Graph) -> bool:
    """Return whether a loop has `LOOP_RANKS`, or draws random numbers, which used to repeat."""
    ops = (node.op for each in with_subgraphs(graph) for node in each.nodes)
    loops = (op for op in ops if isinstance(op, LoopBase))
    return any(op.is_random or LOOP_RANKS & op.set_attributes().keys() for op in loops)


def _unmoved(earlier: DataSource, source: DataSource) -> int:
    """Return how many of the first rows had the positions that they have now."""
    if type(earlier) is not type(source):
        return 0
    if isinstance(earlier, ParquetTable) and isinstance(source, ParquetTable):
        pairs = enumerate(zip(earlier.paths, source.paths, strict=False))
        same = next((index for index, (a, b) in pairs if a != b), len(source.paths))
        return sum(source.counts[:same])
    if isinstance(source, CsvTable):
        return _unmoved_lines(source)
    return source.count  # The ids of a folder's rows tell.


def _unmoved_lines(table: CsvTable) -> int:
    """Return how many of the first lines were read alike.

    Numbers were a header only beside pandas' index, and empty lines and leading spaces were lost.
    """
    names = [*table.columns] if table.csv.has_header else [*table.spec.types]
    if any(map(str.isdecimal, names)) and names != ["", *map(str, range(len(names) - 1))]:
        return 0
    used = table.used_columns
    for position, line in enumerate(table.csv.lines()):
        cells = (line.cells[column] for column in used if column < len(line.cells))
        if not line.filled or any(cell.startswith(" ") for cell in cells):
            return position
    return table.count


def _verdict(job: Job, rows: range, path: Path, start_time: int) -> Provenance | str:
    """Return a valid part's provenance, or else why it may be stale."""
    records = job.records(rows)
    part = job.decode(rows.start, records)
    if _may_be_mixed(job, part):
        return _MIXED
    if not _has_same_rows(job, part, path):
        return _MISREAD
    if isinstance(job.source, CsvTable | ParquetTable):
        files = job.source.files_of(records)
        if any(_time_of_change(file) >= start_time for file in files):
            return _CHANGED
        if files and len({table.parent for table in job.source.paths}) > 1:
            return _MISREAD  # All paths were taken from the first table's folder.
    pairs = zip(records, part.rows, strict=True)
    if any(_is_misread(job.source, record) for record, row in pairs if not isinstance(row, str)):
        return _MISREAD
    return part.provenance


def _may_be_mixed(job: Job, part: Part) -> bool:
    seen = set()
    for row in part.rows if job.batcher.is_batch_first else ():
        if not isinstance(row, str):
            if shapes_of(row) in seen and not job.batcher.is_independent_as_written(row):
                return True
            seen.add(shapes_of(row))
    return False


def _has_same_rows(job: Job, part: Part, path: Path) -> bool:
    """Return whether a part has the columns, ids and bad rows that it would have now."""
    try:
        with pq.ParquetFile(path) as file:
            schema, table = file.schema_arrow, file.read(["id", "error"])
    except (OSError, pa.ArrowException):
        return False
    new = pq.read_table(pa.BufferReader(job.encode(part._replace(rows=[""] * len(part.ids)))))
    if not (schema.equals(new.schema) and table["id"].equals(new["id"])):
        return False
    failed = table["error"].is_valid().to_pylist()
    pairs = [*zip(part.rows, failed, strict=True)]
    outcomes = job.batcher.run([row for row, has_failed in pairs if has_failed])
    is_bad_now = any(isinstance(row, str) for row, has_failed in pairs if not has_failed)
    return not is_bad_now and all(isinstance(outcome, str) for outcome in outcomes)


def _time_of_change(file: Path) -> int:
    """Return a file's ctime, or 0 if it is missing: its row has failed then as now."""
    with suppress(OSError, ValueError):
        return max(file.stat().st_ctime_ns, file.lstat().st_ctime_ns)
    return 0


def _is_misread(source: DataSource, record: Record) -> bool:
    for name, type_ in source.spec.types.items():
        for file in record.files(name):
            try:
                content = file.read_bytes() if isinstance(file, Path) else file
                format_ = detect_format(content, file.suffix if isinstance(file, Path) else "")
                if format_ == "image" and _is_image_misread(content, type_, source.spec.images):
                    return True
            except (InputError, OSError):
                return True
            has_channels = any(map(is_channel_dim, type_.dims or ()))
            if format_ == "csv" or (format_ == "audio" and has_channels):
                return True
    return False


def _is_image_misread(content: bytes, type_: TensorType, options: ImageOptions) -> bool:
    """Return whether Pillow's mode misled as to the depth, or the crop was a pixel off."""
    from PIL import Image, ImageOps

    old, new = ImageOps.exif_transpose(Image.open(io.BytesIO(content))), decode_image(content, 3)
    if isinstance(new, np.ndarray):
        white = _WHITE.get(old.mode[0])
        if not (white and np.array_equal(np.atleast_3d(np.asarray(old, new.dtype) / white), new)):
            return True
    elif old.info.get("transparency") != new.info.get("transparency"):
        return True
    margins = crop_margins(old.size, type_, options)
    return any(margin // 2 != round(margin / 2) for margin in margins)
