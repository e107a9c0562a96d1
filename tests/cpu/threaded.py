"""Make small runs share their steps between threads, and tell whether a run did."""

from contextlib import contextmanager

import pytest

from interp.backends.cpu.attention import decoding
from interp.backends.cpu.conv import depthwise
from interp.backends.cpu.elementwise import tiling as sweeps
from interp.backends.cpu.gemm import tiling as gemm
from interp.backends.cpu.indexing import gather
from interp.backends.cpu.launch import step_loop
from interp.backends.cpu.launch.thread_pool import POOL
from interp.backends.cpu.quantized.nbits import embedding, float_gemm, int8_gemm

_THRESHOLDS = (
    (gemm, "_MIN_TASK_WORK", 1),
    (decoding, "_MIN_TASK_WORK", 1),
    (sweeps, "_TASK_ELEMENTS", 1),
    (embedding, "_TASK_ELEMENTS", 1),
    (gather, "_TASK_BYTES", 1),
)
"""The least work that is worth a task."""
_TILINGS = gemm._blocking, depthwise._blocking, float_gemm._blocking, int8_gemm._blocking


@contextmanager
def smallest_tasks():
    """Plans that are made and run inside split each step as finely as its kernel can."""
    with pytest.MonkeyPatch.context() as patch:
        for threshold in _THRESHOLDS:
            patch.setattr(*threshold)
        _forget_tilings()
        try:
            yield
        finally:
            _forget_tilings()


def _forget_tilings():
    for tiling in _TILINGS:
        tiling.cache_clear()


def watching_the_pool(run, *arguments):
    """Return the results of `run`, and whether it dealt tasks out to a second thread."""
    second_share = step_loop.CURSORS + step_loop.LINE
    POOL._queue[second_share] = 0
    return run(*arguments), bool(POOL._queue[second_share])


def run_threaded(run, *arguments):
    """Return the results of `run`, which must deal tasks out to a second thread."""
    results, is_threaded = watching_the_pool(run, *arguments)
    assert is_threaded, "the run was too small to start a second thread"
    return results
