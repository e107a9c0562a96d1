"""The debug mode must notice a kernel that strays."""

import signal

import pytest

from tests.cpu.processes import start

_STRAY = """
os.environ["INTERP_GUARD"] = "1"
from interp.backends.cpu.launch import table
right = table.StepTable.words
def shifted(self, *arguments):
    words = right(self, *arguments)
    words[self.in_arrays[{operand}, 0]] += {shift}
    return words
table.StepTable.words = shifted
plan = Plan(Graph([x], nodes_behind([y]), [y]), [x.type], backend_for(Settings("cpu", 1)))
plan.run([np.zeros(100, np.float32)], cache)
"""


def _outcome(operand, shift):
    process = start(_STRAY.format(operand=operand, shift=shift))
    return process.communicate(timeout=300)[1], process.returncode


def test_a_kernel_that_stays_inside_passes():
    assert _outcome(0, 0) == ("", 0)


@pytest.mark.parametrize("operand", [0, 1], ids=["writes", "reads"])
def test_one_element_past_the_end_is_fatal(operand):
    assert _outcome(operand, 4)[1] in (-signal.SIGSEGV, -signal.SIGBUS)


def test_a_write_before_the_start_is_reported():
    assert "wrote in front of its buffer" in _outcome(0, -4)[0]
