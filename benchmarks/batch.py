"""What a batch job costs beyond its model: `python -m benchmarks.batch`.

MiniLM runs on short rows of varying length, which make reading and writing count the most. The
job is compared with bare runs of the same rows in the same batches, and its peak memory with that
of a job a tenth its size. Each figure comes from a process of its own.
"""

import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np

import interp
from interp.tools.profiling.timing import peak_rss
from models.catalogue import CATALOGUE
from models.inputs import sentences

_BATCH_SIZE = 32
_LENGTHS = (8, 12, 16)


def _rows(count: int) -> list[dict[str, Any]]:
    """The rows of each length."""
    shares = np.array_split(np.arange(count), len(_LENGTHS))
    return [sentences(len(share), length) for share, length in zip(shares, _LENGTHS, strict=True)]


def _write_table(path: Path, count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = [pa.table({name: [*x] for name, x in rows.items()}) for rows in _rows(count)]
    order = np.random.default_rng(0).permutation(count)
    pq.write_table(pa.concat_tables(tables).take(order), path)


def _warm_model(threads: int | None) -> interp.Model:
    model = interp.load(CATALOGUE["minilm"].path(), threads=threads)
    model.run(sentences(_BATCH_SIZE, _LENGTHS[0]))
    return model


def _bare_rate(count: int, threads: int | None) -> float:
    model = _warm_model(threads)
    batches = [
        {name: x[start : start + _BATCH_SIZE] for name, x in rows.items()}
        for rows in _rows(count)
        for start in range(0, len(rows["input_ids"]), _BATCH_SIZE)
    ]
    start_time = time.perf_counter()
    for inputs in batches:
        model.run(inputs)
    return count / (time.perf_counter() - start_time)


def _job(source: Path, threads: int | None) -> tuple[float, int]:
    """Rows a second, from opening the source to the last part on disk, and the peak memory."""
    import pyarrow.parquet  # noqa: F401 - like the model, it is loaded before the clock starts.

    model = _warm_model(threads)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        report = interp.run_batch(model, source, folder, batch_size=_BATCH_SIZE)
        seconds = time.perf_counter() - start
    if report.failed:
        raise click.ClickException(report.first_failures[0].error)
    return report.rows / seconds, peak_rss()


def _apart(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@click.command(help=__doc__)
@click.option("--rows", type=click.IntRange(100), default=20_000, show_default=True)
@click.option("--threads", type=click.IntRange(1), help="By default, one a core.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def main(rows: int, threads: int | None, as_json: bool) -> None:
    jobs = []
    with tempfile.TemporaryDirectory() as folder:
        for count in (rows // 10, rows):
            _apart(_write_table, source := Path(folder, f"{count}.parquet"), count)
            jobs.append(_apart(_job, source, threads))
    (_, small_peak), (rate, peak) = jobs
    bare_rate = _apart(_bare_rate, rows, threads)
    figures = {
        "rows_per_second": rate,
        "bare_rows_per_second": bare_rate,
        "share_of_bare_rate": rate / bare_rate,
        "peak_mib": peak / 2**20,
        "peak_mib_for_a_tenth": small_peak / 2**20,
        "memory_ratio": peak / small_peak,
    }
    lines = (f"{name.replace('_', ' '):<24}{value:10,.3f}" for name, value in figures.items())
    click.echo(json.dumps(figures) if as_json else "\n".join(lines))


if __name__ == "__main__":
    main()
