"""Compiling the catalogue for each level of this architecture, on a process for each core."""

import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from interp.backends.cpu.codegen import elf
from interp.backends.cpu.codegen.compiler import object_code
from interp.backends.cpu.codegen.host import Cpuid, host_triple, levels_of
from interp.backends.cpu.codegen.keys import Key, narrowed, symbol_of
from interp.backends.cpu.codegen.prebuilt import read_archive, write_archive
from interp.backends.cpu.prebuild import catalogue
from interp.backends.cpu.target import Level, Processor, baseline_processor, usable_cores

_MAX_PROCESSES = 8  # Each takes 300 MB, and the slowest kernel is an eighth of the work.
_OBJECTS_PER_COLLECTION = 100_000  # numba makes so many that collecting would be much of its time.


def build_archives() -> None:
    """Write each level's archive, unless it is up to date."""
    triple = host_triple()
    processors = [baseline_processor(x, triple, *x.byte_dot_product) for x in levels_of(triple)]
    wanted = {p: {symbol_of(key, p): key for key in _keys(p.level)} for p in processors}
    wanted = {p: keys for p, keys in wanted.items() if keys.keys() != read_archive(p.level).keys()}
    # One process does a key for all levels, since they share numba's work.
    jobs: dict[Key, dict[str, Processor]] = {}
    for processor, keys in wanted.items():
        for symbol, key in keys.items():
            jobs.setdefault(key, {})[symbol] = narrowed(key, processor)
    objects: dict[str, bytes] = {}
    count, context = min(usable_cores(), _MAX_PROCESSES), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context, gc.set_threshold, (_OBJECTS_PER_COLLECTION,)) as pool:
        for compiled in pool.map(_compile, jobs, jobs.values()):
            objects |= compiled
    for processor, keys in wanted.items():
        write_archive(processor.level, {symbol: objects[symbol] for symbol in keys})


def _keys(level: Level) -> list[Key]:
    """Return a level's keys, with the slow ones first."""
    detection = [Cpuid()] if elf.IS_NATIVE and not level.needs else []
    return [*catalogue.kernels(), *catalogue.microkernels(level), *detection]


def _compile(key: Key, processors: dict[str, Processor]) -> dict[str, bytes]:
    return {symbol: object_code(key, processor, symbol) for symbol, processor in processors.items()}
