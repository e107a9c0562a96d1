"""Plan a model in a process that loads no compiler, and link and run its programs in another.

Run as a module, this is the planning process. It sends each program as bytes, with the sizes and
the inputs of its run, and gets the results back, since those behind a graph break need them.
"""

import pickle
import subprocess
import sys
from pathlib import Path

import interp
from interp.backends.cpu.backend import CpuBackend
from interp.program.program import Program
from interp.runtime import plan
from interp.runtime.executor import BoundProgram
from interp.runtime.linking import Executable


def _send(file, message):
    pickle.dump(message, file)
    file.flush()


def run_remotely(path, feeds, target):
    """Return the model's results, its number of programs, and the planner's top-level modules."""
    command, programs = [sys.executable, "-m", __name__], 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as planner:
        _send(planner.stdin, (path, feeds, target))
        while isinstance((message := pickle.load(planner.stdout))[0], bytes):
            data, sizes, inputs = message
            program, programs = Program.from_bytes(data), programs + 1
            linked = Executable(program, CpuBackend(program.target))
            _send(planner.stdin, BoundProgram(linked, sizes).run(inputs))
    return message[0], programs, message[1]


class _Serialised:
    is_self_contained, constants, in_place = False, None, ()

    def __init__(self, program, backend, stored):
        self.data = program.to_bytes()


class _Remote:
    table_bytes = 0

    def __init__(self, serialised, sizes):
        self._program, self.sizes = (serialised.data, sizes), sizes

    def run(self, inputs):
        _send(sys.stdout.buffer, (*self._program, inputs))
        return pickle.load(sys.stdin.buffer)


if __name__ == "__main__":
    path, feeds, target = pickle.load(sys.stdin.buffer)
    plan.Executable, plan.BoundProgram = _Serialised, _Remote
    model = interp.load(Path(path).read_bytes())
    model.backend = CpuBackend(target)
    results = model.run(feeds)
    _send(sys.stdout.buffer, (results, {name.partition(".")[0] for name in sys.modules}))
