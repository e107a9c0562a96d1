"""Under a limit on the address space, whatever fails to be allocated gives an `interp.Error`."""

import subprocess
import sys

import pytest

from tests.cpu.processes import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore the limit")

_PRELUDE = '''
import os, resource, signal, sys
import numpy as np
import interp
from models import digits

feeds = {"image": np.load(digits.SAMPLE)}

def sweep(work, megabytes):
    """Print how `work` ends in children that have so much room."""
    for room in megabytes:
        if not (child := os.fork()):
            signal.alarm(100)
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (room << 20), resource.RLIM_INFINITY))
            try:
                work()
            except interp.Error as error:
                os._exit(10 if "memory" in str(error) else 11)
            except BaseException:
                os._exit(12)
            os._exit(0)
        print({0: "done", 10: "refused"}.get(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
'''
_CASES = {
    "imports": "sweep(lambda: interp.load(digits.MODEL).run(feeds), [0, 3, 20, 60, 1000])",
    "compilers": """
model = interp.load(digits.MODEL)
import interp.backends.cpu.backend
os.environ["INTERP_CACHE_DIR"] = os.devnull
sweep(lambda: model.run(feeds), [2, 70, 110])
del os.environ["INTERP_CACHE_DIR"]
sweep(lambda: model.run(feeds), [1000])
""",
    "arena and threads": """
from tests.cpu.sketch import text_model
proto = text_model("float[n, n] x", "p = MatMul(x, x); y = Softmax(p)")
small, large = ({"x": np.ones((n, n), np.float32)} for n in (1, 1024))
model = interp.load(proto, threads=8)
model.run(small)
sweep(lambda: model.run(large, timeout=100), [0, 6, 17, 26, 42, 1000])
""",
    "blas": """
model = interp.load(proto, optimize=False)
sweep(lambda: model.backward(large, {"y": large["x"]}), [0, 10, 25, 1000])
""",
    "weights": """
model = interp.load(text_model("float x", "y = Add(x, w)", w=np.ones(9 << 20, np.float32)))
for outside in (True, False):
    model.save(path := f"{sys.argv[1]}/{outside}.onnx", external_data=outside)
    sweep(lambda: interp.load(path), [5, 30, 50, 1000])
""",
}


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    """The cases share a process. The first two need one that has imported and compiled nothing."""
    script = _PRELUDE + "\nprint('next')\n".join(_CASES.values())
    command = [sys.executable, "-W", "ignore", "-c", script, tmp_path_factory.mktemp("models")]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return dict(zip(_CASES, done.stdout.split("next"), strict=True))


@pytest.mark.parametrize("case", _CASES)
def test_a_failed_allocation_is_an_error(endings, case):
    assert set(endings[case].split()) == {"refused", "done"}
