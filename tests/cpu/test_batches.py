"""Compiling a program's microkernels together, on several threads."""

import os
import re
import sys
import threading
from pathlib import Path

import pytest

from interp.backends.cpu.codegen import batch, compiler, loader
from interp.backends.cpu.codegen.host import host_processor
from interp.backends.cpu.codegen.keys import narrowed, symbol_of
from interp.backends.cpu.elementwise.block import OperandLayout
from interp.backends.cpu.elementwise.formula import Formula
from interp.ir.dtypes import FLOAT32
from interp.program.expressions import Term
from interp.support.code_cache import find_code
from interp.support.progress import on_compile
from tests.cpu.processes import start, words_of

_LAYOUTS = (OperandLayout(FLOAT32, "adjacent"),) * 2
KEYS = [
    Formula(_LAYOUTS, (Term(first, FLOAT32, (0,)), Term(second, FLOAT32, (1,))))
    for first in ("Neg", "Abs", "Sqrt", "Exp")
    for second in ("Relu", "Floor", "Tanh")
]
HOST = host_processor()


@pytest.fixture(autouse=True)
def _nothing_compiled_on_four_cores(tmp_path, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(loader, "_addresses", {})
    monkeypatch.setattr(batch, "usable_cores", lambda: 4)


def _compiling_threads(threads):
    names = []
    with on_compile(lambda _: names.append(threading.current_thread().name)):  # noqa: SIM117
        with loader.loading(KEYS * 2, HOST, threads):
            pass
    assert len(names) == len(KEYS) == len(set(loader._addresses.values()))
    return set(names)


def test_threads_make_the_code_that_one_would():
    assert "interp compiler" in _compiling_threads(4)
    for key in KEYS:
        symbol = symbol_of(key, HOST)
        alone = compiler.object_code(key, narrowed(key, HOST), symbol)
        assert find_code(f"{symbol}.o") == alone


def test_a_model_with_one_thread_starts_no_other():
    assert _compiling_threads(1) == {threading.current_thread().name}


def test_no_thread_helps_under_a_limit_on_memory(monkeypatch):
    monkeypatch.setattr(batch, "is_limited", lambda: True)
    assert _compiling_threads(4) == {threading.current_thread().name}


def test_the_caller_works_alone_if_no_thread_can_start(monkeypatch):
    monkeypatch.setattr(batch, "start_thread", lambda *_: False)
    assert _compiling_threads(4) == {threading.current_thread().name}


def test_compiling_goes_on_while_the_caller_does_something_else():
    begun = threading.Semaphore(0)
    with on_compile(lambda _: begun.release()), loader.loading(KEYS, HOST, 2):
        assert all(begun.acquire(timeout=100) for _ in KEYS)


def test_llvm_works_on_two_threads_at_once(monkeypatch):
    """The long calls must not wait for llvmlite's lock, which this takes before each."""
    call, ended = compiler.call_between_forks, []

    def beside_the_lock(function, *arguments):
        results = []
        thread = threading.Thread(target=lambda: results.append(call(function, *arguments)))
        with compiler.ffi.lib._lock:
            thread.start()
            thread.join(100)
            ended.append(not thread.is_alive())
        return results[0]

    monkeypatch.setattr(compiler, "call_between_forks", beside_the_lock)
    assert loader.address_of(KEYS[0], HOST)
    assert ended == [True, True]


def test_an_interrupt_leaves_the_rest_undone_and_keeps_what_was_begun(tmp_path, monkeypatch):
    begun, stopping, stop = threading.Event(), threading.Event(), batch._Batch.stop

    def stop_once_cleared(self):
        self._microkernels.clear()
        stopping.set()
        stop(self)

    monkeypatch.setattr(batch._Batch, "stop", stop_once_cleared)
    waiting = on_compile(lambda _: begun.set() or stopping.wait(100))
    with pytest.raises(KeyboardInterrupt), waiting, loader.loading(KEYS, HOST, 2):
        assert begun.wait(100)
        raise KeyboardInterrupt
    assert len(list(tmp_path.glob("kernels/*"))) == 1
    assert loader._addresses == {}


def test_a_failure_on_another_thread_reaches_the_caller():
    begun, unknown = threading.Event(), Formula(_LAYOUTS, (Term("Unknown", FLOAT32, (0,)),))
    watching = on_compile(lambda _: begun.set())
    with pytest.raises(KeyError, match="Unknown"), watching, loader.loading([unknown], HOST, 2):
        assert begun.wait(100)


def test_callers_that_want_the_same_code_get_one_address():
    found = []

    def link():
        with loader.loading(KEYS[:4], HOST, 2):
            pass
        found.append([loader.address_of(key, HOST) for key in KEYS[:4]])

    callers = [threading.Thread(target=link) for _ in range(3)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert found == [found[0]] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_finishes_the_batch_that_it_was_forked_in(tmp_path):
    script = """
import signal
from tests.cpu.test_batches import HOST, KEYS, batch, loader
batch.usable_cores, begun = lambda: 4, threading.Semaphore(0)
with on_compile(lambda _: begun.release()), loader.loading(KEYS, HOST, 4):
    for _ in range(5):
        begun.acquire()
    child = os.fork()
    signal.alarm(100)
if not child:
    os._exit(sum((key, HOST) in loader._addresses for key in KEYS))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert words_of(start(script, tmp_path)) == [str(len(KEYS))]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_llvms_code_is_not_resident_after_a_batch():
    with loader.loading(KEYS[:2], HOST, 1):
        pass
    smaps = Path("/proc/self/smaps").read_text()
    size, resident = re.search(
        r"r-xp .*libllvmlite.*\nSize: *(\d+)(?s:.*?)Rss: *(\d+)", smaps
    ).groups()
    assert int(resident) < int(size) / 4
