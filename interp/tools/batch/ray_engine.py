"""The engine on Ray Data. Workers read and run parts, and this process alone writes them."""

import logging
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from interp.model.model import Model
from interp.support.errors import DeviceError, Error
from interp.support.properties import cached_property
from interp.tools.batch.destination import RESUMABLE
from interp.tools.batch.job import Job, PartCallback
from interp.tools.batch.ray_cluster import local_cluster
from interp.tools.plugins import plugin_sources, run_plugin

_QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}
_RESULT = pa.schema({"part": pa.int64(), "content": pa.large_binary(), "error": pa.string()})
_USUAL_THREADS = 4
_RETRIES = 3
"""How often a part whose worker dies is retried, before it counts as the cause."""


class Pool(NamedTuple):
    workers: int
    cpus: float
    """The CPUs of each worker."""


def run_on_ray(
    job: Job,
    parts: Sequence[int],
    on_part: PartCallback,
    *,
    workers: int | None,
    address: str | None,
) -> None:
    import ray

    try:
        with _connected(address):
            results = _results(job, parts, workers)
            for table in results.iter_batches(batch_size=None, batch_format="pyarrow"):
                for part, content, problem in zip(*table.columns, strict=True):
                    if problem.is_valid:
                        raise Error(problem.as_py())
                    on_part(part.as_py(), content.as_buffer())
    except (ray.exceptions.RayError, ConnectionError) as error:
        raise Error(f"the job failed on Ray: {_reason(error)}\n{RESUMABLE}") from error


def pool_for(nodes: Sequence[int], workers: int | None, threads: int | None) -> Pool:
    """Divide nodes with so many CPUs each among workers. A worker cannot span two nodes."""
    most = max(nodes, default=0)
    if not most:
        raise DeviceError("the Ray cluster has no CPUs")

    def fitting(cpus: int) -> int:
        return sum(node // cpus for node in nodes)

    if workers and not threads:
        shares = (cpus for cpus in range(most, 0, -1) if fitting(cpus) >= workers)
        return Pool(workers, next(shares, 1 / -(-workers // sum(nodes))))
    cpus = threads or min(most, _USUAL_THREADS)
    if fitting(cpus) < (workers or 1):
        raise DeviceError(
            f"Ray has {sum(nodes)} CPUs, too few for {workers or 1} worker(s) of {cpus} threads"
        )
    return Pool(workers or fitting(cpus), cpus)


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    """Connect to this process's Ray, or else that at `address`, or else a new one."""
    import ray

    with ExitStack() as stack:
        if ray.is_initialized():
            pass
        elif address in (None, "", "local"):
            stack.enter_context(local_cluster(**_QUIET))
        else:
            stack.callback(ray.shutdown)
            try:
                ray.init(address, **_QUIET)
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise Error(f"the Ray at {address} cannot be joined: {error}") from error
        logger = logging.getLogger("ray.data")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "`ray_remote_args`")  # Nothing else limits retries.
        yield


def _results(job: Job, parts: Sequence[int], workers: int | None) -> Any:
    import ray

    settings = job.model.settings
    gpus = int(ray.cluster_resources().get("GPU", 0))
    if settings.device != "cpu" and gpus < (workers := workers or gpus or 1):
        raise DeviceError(f"Ray has {gpus} GPUs, too few for {workers} worker(s)")
    nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    pool = pool_for(nodes, workers, settings.threads)
    numbers = ray.data.from_items([{"part": n} for n in parts], override_num_blocks=len(parts))
    numbers.context.enable_progress_bars = False
    numbers.context.print_on_execution_start = False
    return numbers.map_batches(
        _Worker,
        fn_constructor_args=(plugin_sources(), [ray.put(job)]),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=min(pool.workers, len(parts))),
        num_cpus=pool.cpus,
        num_gpus=int(settings.device != "cpu"),
        max_task_retries=_RETRIES,
    )


class _Worker:
    """An actor that runs parts. It returns errors, which Ray would wrap and retry if raised."""

    def __init__(self, plugins: Mapping[Path, bytes], references: Sequence[Any]) -> None:
        self._plugins, [self._reference] = plugins, references

    @cached_property
    def _job(self) -> Job:
        """The job, fetched by reference: a model cannot be unpickled before its plugins run."""
        import ray

        for path, source in self._plugins.items():
            run_plugin(path, source)
        job: Job = ray.get(self._reference)
        granted = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
        settings = job.model.settings._replace(threads=max(int(granted), 1))
        job.set_model(Model(job.model.source, **settings._asdict()))
        return job

    def __call__(self, numbers: Any) -> Iterator[Any]:
        for part in numbers["part"].to_pylist():
            result = {"part": part}
            try:
                job = self._job
                result["content"] = job.encode(job.run(job.read(part))).to_pybytes()
            except Error as error:
                result["error"] = str(error)
            yield pa.Table.from_pylist([result], _RESULT)


def _reason(error: BaseException) -> str:
    """Return the last exception that a traceback from Ray names, or else its first line."""
    text = str(error).strip()
    return [text.partition("\n")[0], *re.findall(r"^[\w.]+Error: (.+)", text, re.MULTILINE)][-1]
