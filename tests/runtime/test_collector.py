"""The garbage collector runs seldom while graphs are built, and is then as the user had it."""

import gc
import os
import threading

import numpy as np
import pytest

import interp
from benchmarks.long_graphs import long_graph
from interp.support.collector import collecting_seldom


@pytest.fixture(autouse=True)
def _usual_threshold():
    before = gc.get_threshold()
    gc.set_threshold(700)
    yield
    gc.set_threshold(*before)


def _is_usual():
    return gc.get_threshold()[0] == 700


@pytest.mark.parametrize("threshold", [0, 700, 10**6])
def test_a_run_and_a_failed_load_leave_it_as_it_was(threshold):
    gc.set_threshold(threshold)
    interp.load(long_graph("sizes", 10)).run({"v0": np.ones((2, 4), np.float32)})
    with pytest.raises(interp.Error):
        interp.load(long_graph("sizes", 10)[:-20])
    assert gc.get_threshold()[0] == threshold


def test_it_stays_on_and_keeps_a_threshold_that_is_set_meanwhile():
    with collecting_seldom():
        assert gc.isenabled() and not _is_usual()
        gc.set_threshold(900)
    assert gc.get_threshold()[0] == 900


@pytest.fixture
def raised_elsewhere():
    """Raise the threshold in another thread, and give a function that ends that."""
    begun, ended = threading.Event(), threading.Event()

    def hold():
        with collecting_seldom():
            begun.set()
            ended.wait()

    def end():
        ended.set()
        thread.join()

    (thread := threading.Thread(target=hold)).start()
    begun.wait()
    yield end
    end()


def test_overlapping_blocks_do_not_add_up(raised_elsewhere):
    with collecting_seldom():
        assert not _is_usual()
        raised_elsewhere()
        assert _is_usual()
    assert _is_usual()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_during_another_threads_block_collects_as_usual(raised_elsewhere):
    if not (child := os.fork()):
        os._exit(0 if _is_usual() else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert not _is_usual()
