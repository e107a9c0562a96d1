"""The cyclic garbage collector rests while graphs are built, and is then as the user had it."""

import gc
import os
import threading

import numpy as np
import pytest

import interp
from benchmarks.long_graphs import long_graph
from interp.support.collector import collector_paused


@pytest.mark.parametrize("enabled", [True, False])
def test_a_run_and_a_failed_load_leave_it_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        interp.load(long_graph("sizes", 10)).run({"v0": np.ones((2, 4), np.float32)})
        with pytest.raises(interp.Error):
            interp.load(long_graph("sizes", 10)[:-20])
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


@pytest.fixture
def paused_elsewhere():
    """Pause it in another thread, and give a function that ends that pause."""
    begun, ended = threading.Event(), threading.Event()

    def pause():
        with collector_paused():
            begun.set()
            ended.wait()

    def end():
        ended.set()
        thread.join()

    (thread := threading.Thread(target=pause)).start()
    begun.wait()
    yield end
    end()


def test_overlapping_pauses_do_not_add_up(paused_elsewhere):
    with collector_paused():
        assert not gc.isenabled()
        paused_elsewhere()
        assert gc.isenabled()
    assert gc.isenabled()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_during_another_threads_pause_collects(paused_elsewhere):
    if not (child := os.fork()):
        os._exit(0 if gc.isenabled() else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert not gc.isenabled()
