"""Libraries that were written for ONNX Runtime, each in a process of its own for each engine."""

import pytest

from benchmarks.process import EngineProcess
from benchmarks.workloads import WORKLOADS
from models.agreement import disagreements
from models.inputs import PAGE

pytestmark = pytest.mark.models


def _ours_and_theirs(name):
    workload = WORKLOADS[name]
    for engine in workload.engines:
        with EngineProcess(engine, workload.model(), 2) as process:
            yield process.ask("run", workload.first())


def test_rapidocr_reads_the_same_text():
    ours, theirs = (each["text"].tobytes().decode() for each in _ours_and_theirs("rapidocr"))
    assert ours == theirs
    assert ours.replace(" ", "") == "\n".join(PAGE).replace(" ", "")


def test_piper_speaks_a_sentence():
    ours, theirs = _ours_and_theirs("piper-tts")
    assert ours["sound"].size > 22_050
    assert not disagreements(ours, theirs)


def test_fastembed_gives_the_same_embeddings():
    ours, theirs = _ours_and_theirs("fastembed")
    assert ours["embeddings"].shape == (24, 384)
    assert not disagreements(ours, theirs)
