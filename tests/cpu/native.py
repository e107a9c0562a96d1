"""Run models on the kernels of every level, in memory that shows up stray reads and writes."""

from dataclasses import replace

import numpy as np

import interp
from interp.backends.cpu.backend import CpuBackend
from interp.backends.cpu.codegen.host import host_processor
from interp.backends.cpu.guard_pages import GuardedMemory, fenced
from interp.backends.cpu.memory import CpuMemory
from interp.backends.cpu.target import LEVELS, CpuTarget, baseline_processor
from interp.runtime.dispatch import DispatchCache
from interp.runtime.plan import Plan
from tests.cpu.threaded import run_threaded, smallest_tasks, watching_the_pool
from tests.helpers import assert_close


def target_of(level):
    """A level that this processor lacks keeps its vectors and tiles, which LLVM splits up."""
    host = host_processor()
    if level == host.level:
        return host
    if all(f"+{feature}" in host.features.split(",") for feature in level.needs):
        return baseline_processor(level, host.triple)
    return replace(host, level=level)


TARGETS = {name: target_of(LEVELS[name]) for name in ("avx512", "avx2", "portable")}
_ONE_TASK = 16 * 256
"""The most elements of a result that a kernel may be unable to split: a band of short rows."""


class Native:
    """One plan of a model, to be called with feeds."""

    def __init__(self, model, target=None, threads=1, memory=GuardedMemory, precision="float32"):
        self._graph = (
            model if isinstance(model, interp.Model) else interp.load(model)
        ).source.graph
        self.memory, self._cache = memory(), DispatchCache()
        self.backend = CpuBackend(
            CpuTarget(target or host_processor(), threads, precision), self.memory
        )
        types = [value.type for value in self._graph.inputs]
        self.plan = Plan(self._graph, types, self.backend)

    def __call__(self, feeds):
        inputs = [fenced(np.asarray(feeds[value.name])) for value in self._graph.inputs]
        return self.plan.run(inputs, self._cache)

    @property
    def kernels(self):
        """The name of each step's kernel, with "numpy" for a definition."""
        return [step.kernel or "numpy" for step in self.plan.steps()]


def check(proto, *runs, all_native=True, rtol=1e-5, atol=1e-6):
    """Hold the kernels of every level to the definitions, on each of the feeds in turn.

    More threads, and buffers that share memory, must give the same bits.
    Returns the last results and the names of the kernels.
    """
    model = interp.load(proto, optimize=False)
    expected = [list(model.run(feeds).values()) for feeds in runs]
    results = {}
    for target in dict.fromkeys([*TARGETS.values(), host_processor()]):
        native = Native(model, target)
        results[target] = [native(feeds) for feeds in runs]
        try:
            assert_close(results[target], expected, rtol=rtol, atol=atol)
            assert not all_native or "numpy" not in native.kernels, native.plan.steps()
        except AssertionError as error:
            error.add_note(f"on {target.level.name}, with the kernels {native.kernels}")
            raise
    with smallest_tasks():
        kernels = _check_bits(model, runs, results[host_processor()])
    return results[host_processor()][-1], kernels


def _check_bits(model, runs, results):
    """Repeat each run in buffers that share memory and, unless it is one task, on more threads."""
    two, five = Native(model, threads=2, memory=CpuMemory), Native(model, threads=5)
    for feeds, alone in zip(runs, results, strict=True):
        actual, is_threaded = watching_the_pool(two, feeds)
        assert _bits(actual) == _bits(alone), "on 2 threads, in buffers that share memory"
        if is_threaded or ("numpy" not in two.kernels and any(y.size > _ONE_TASK for y in alone)):
            assert _bits(run_threaded(five, feeds)) == _bits(alone), "on 5 threads"
    return two.kernels


def _bits(arrays):
    return [y.tobytes() for y in arrays]
