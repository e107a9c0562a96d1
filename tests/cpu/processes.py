"""Fresh processes that run a small model."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PACKAGE = """
import pathlib, interp.backends.cpu.codegen.prebuilt as prebuilt
prebuilt.FOLDER = pathlib.Path({!r})
"""
_PRELUDE = """
import os, sys, threading
import numpy as np
from interp.backends import backend_for
from interp.runtime.backend import Settings
from interp.ir.dims import symbol
from interp.ir.graph import Graph, Value, nodes_behind
from interp.ir.types import TensorType
from interp.ops.tensor import Tensor
from interp.runtime.dispatch import DispatchCache
from interp.runtime.plan import Plan
from interp.support.progress import on_compile

x = Value(type=TensorType(np.dtype(np.float32), [symbol("n")]))
y = (Tensor(x) * 2.0 + 1.0).value
plan = Plan(Graph([x], nodes_behind([y]), [y]), [x.type], backend_for(Settings("cpu", 3)))
cache, compiled = DispatchCache(), []

def run(n=300_000):
    data = np.arange(n, dtype=np.float32)
    with on_compile(compiled.append):
        assert (plan.run([data], cache)[0] == data * 2 + 1).all()
"""


def start(script, cache=None, prebuilt=None):
    """`script` may call `run()`, and finds in `compiled` what that had to compile.

    A process with a `cache` of its own has no kernels from the package, but those in `prebuilt`.
    """
    environment = os.environ | ({"INTERP_CACHE_DIR": str(cache)} if cache else {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    package = _PACKAGE.format(str(prebuilt or os.devnull)) if cache else ""
    command = [sys.executable, "-c", package + _PRELUDE + script]
    return subprocess.Popen(command, env=environment, cwd=ROOT, **pipes)


def words_of(process):
    """What a process prints, once it has ended well."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.split()
