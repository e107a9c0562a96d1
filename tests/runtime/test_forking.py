"""A fork while another thread is halfway through a model's first run: the child runs."""

import os
import subprocess
import sys

import pytest

from models import digits
from tests.cpu.processes import ROOT

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

_PRELUDE = f"""
import os, signal, sys, threading, time
import numpy as np
import interp

feeds, reached = {{"image": np.load({str(digits.SAMPLE)!r})}}, threading.Event()

def load():
    return interp.load({str(digits.MODEL)!r}, threads=2)

def run(model, timeout=None):
    assert model.run(feeds, timeout=timeout)["digit"] == {digits.SAMPLE_DIGIT}

def in_a_child(work):
    if not (child := os.fork()):
        signal.alarm(120)
        work()
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
_IN_PLANNING = """
import interp.backends.cpu.backend
from models import digits
# A model in a file would find its program in the cache, and skip stages.
model, goes_on = interp.load(digits.MODEL.read_bytes(), threads=2), threading.Semaphore(0)
places = ["Model.backend", "Rules.by_operator", "plan_segment", "PackedWeights.get",
          "BoundProgram.__init__", "_BoundTable.run"]

def stop_at_each(frame, event, _):
    if event == "call" and frame.f_code.co_qualname in places:
        places.remove(frame.f_code.co_qualname)
        reached.set()
        goes_on.acquire()

stops = len(places)
threading.setprofile(stop_at_each)
threading.Thread(target=run, args=[model], daemon=True).start()
for _ in range(stops):
    assert reached.wait(120)
    reached.clear()
    in_a_child(lambda: run(model))
    goes_on.release()
os._exit(0)
"""
_IN_IMPORTS = """
modules = ["interp.model", "interp.backends.cpu.backend"]

class Slow:
    def find_spec(self, name, *_):
        if name in modules and threading.current_thread().name == "first":
            sys.setprofile(linger)

def linger(frame, event, _):
    if frame.f_code.co_name == "<module>":
        sys.setprofile(None)
        reached.set()
        time.sleep(0.2)

sys.meta_path.insert(0, Slow())
modules = [modules[int(sys.argv[1])]]
threading.Thread(target=lambda: run(load()), name="first").start()
assert reached.wait(120)
in_a_child(lambda: run(load()))
"""
_IN_LLVM = """
import interp.backends.cpu.codegen.compiler
import llvmlite.binding as llvm

def hold():
    with llvm.ffi.lib._lock:
        reached.set()
        time.sleep(0.2)

threading.Thread(target=hold).start()
reached.wait()
in_a_child(llvm.get_process_triple)
"""
_AFTER_A_TIMEOUT = """
run(model := load(), 100)
in_a_child(lambda: run(model, 100))
"""
_IN_BLAS = """
from tests.cpu.sketch import text_model
model = interp.load(text_model("double[n, n] x", "y = MatMul(x, x)"), optimize=False)
signal.alarm(120)

def square():
    assert model.run({"x": np.ones((400, 400))})["y"][0, 0] == 400
    reached.set()

def repeat():
    while True:
        square()

threading.Thread(target=repeat, daemon=True).start()
for _ in range(3):
    reached.clear()
    reached.wait()
    time.sleep(0.003)
    in_a_child(square)
os._exit(0)
"""


def _statuses_of_children(script, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", _PRELUDE + script, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, timeout=600, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_fork_at_each_stage_of_the_first_plan():
    assert _statuses_of_children(_IN_PLANNING) == ["0"] * 6


@pytest.mark.parametrize("module", range(2), ids=["model", "backend"])
def test_a_fork_during_an_import_on_first_use(module):
    assert _statuses_of_children(_IN_IMPORTS, module) == ["0"]


def test_a_fork_while_a_thread_is_in_llvm():
    assert _statuses_of_children(_IN_LLVM) == ["0"]


def test_a_child_starts_its_own_threads_for_timeouts():
    assert _statuses_of_children(_AFTER_A_TIMEOUT) == ["0"]


def test_a_fork_while_blas_works_on_several_threads(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    assert _statuses_of_children(_IN_BLAS) == ["0"] * 3
