"""A short seeded round of each fuzzer, and proof that they would see a fault."""

import ctypes
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fuzz import trial

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def fuzz(*arguments):
    command = [sys.executable, "-m", "fuzz", *map(str, arguments)]
    environment = os.environ | {"INTERP_GUARD": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=False)
    output = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, output[-3000:]
    return output


def test_mutants_give_no_fault_and_a_third_of_them_run():
    assert "500 mutants" in fuzz("mutate", "--count", 500, "--workers", 1)


@pytest.mark.fuzz
@pytest.mark.parametrize("reader", ["onnx", "pdmodel", "pir", "pdiparams", "inputs"])
def test_a_reader_under_atheris(reader, tmp_path):
    assert "executed_units: 5000" in fuzz("read", reader, "--runs", 5000, "--folder", tmp_path)


def test_a_seed_always_gives_the_same_mutant():
    first, second = ([trial.mutant(seed).model for seed in range(40)] for _ in range(2))
    assert first == second
    assert len(set(first)) == 40


def test_crashes_hangs_and_foreign_exceptions_are_seen_and_survived(monkeypatch):
    faults = [
        lambda: ctypes.memset(0, 0, 1),
        lambda: sum(itertools.count()),
        lambda: time.sleep(60),
        lambda: bytearray(1 << 33),
        lambda: {}[0],
    ]

    def attempt(seed):
        if seed < len(faults):
            faults[seed]()
        return trial.Outcome(seed, "ran")

    monkeypatch.setattr(trial, "attempt", attempt)
    found = [
        outcome.fault.partition(" ")[0] for outcome in trial.outcomes(range(6), 1, seconds=0.3)
    ]
    assert found == ["crash", "hang", "hang", "MemoryError", "KeyError", ""]
