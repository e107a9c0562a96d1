"""The example of a fused kernel in docs/architecture.md works as it is written."""

import re
import subprocess
import sys

from tests.cpu.processes import ROOT

_IMPORTS = """
__name__ = "interp.example"
from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.reduce.rows import *
from interp.backends.cpu.reduce.softmax import *
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.passes import pipeline
from interp.passes.fusion.activations import Match, Op, ReduceSum, Tensor, X, rewrite
from tests.cpu.native import check
from tests.cpu.sketch import text_model
from tests.helpers import normal
"""


def test_adding_a_kernel():
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL
    )
    script = f"{_IMPORTS}{example}pipeline._REWRITES += (unit_sum,)\ntest_unit_sum()"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=300)
