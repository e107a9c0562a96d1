"""The small valid models that mutants are made from, each with inputs that it accepts."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import onnx

import interp
from fuzz.kernel_samples import KERNEL_SAMPLES, kernel_sample
from interp.tools.conformance.onnx_data import fed_inputs, read_values
from interp.tools.conformance.onnx_suites import suite_folder
from tests.paddle.archives import all_recordings
from tests.passes.random_steps import random_graph

_MAX_MODEL_BYTES = 4000
_MAX_INPUT_BYTES = 40_000
_RANDOM_GRAPHS = 400


class Sample(NamedTuple):
    name: str
    model: bytes
    feeds: dict[str, Any]
    folder: Path | None = None
    """Where a Paddle program has its parameters. An ONNX model has none."""


Family: TypeAlias = Sequence[Callable[[], Sample]]


@cache
def families() -> dict[str, Family]:
    """Each sample is made when it is first asked for."""
    scratch = Path(tempfile.mkdtemp(prefix="interp-fuzz-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    cases = suite_folder("node")
    assert cases
    makers: dict[str, Family] = {
        "node": [partial(_node_case, each) for each in sorted(cases.iterdir()) if _is_small(each)],
        "graph": [partial(_random_graph, seed) for seed in range(_RANDOM_GRAPHS)],
        "kernel": [partial(_kernel, name) for name in KERNEL_SAMPLES],
        "paddle": [
            partial(_recording, " ".join(key), recording, scratch)
            for key, recording in all_recordings().items()
            if recording.runs
        ],
    }
    return {name: list(map(cache, family)) for name, family in makers.items()}


def _is_small(case: Path) -> bool:
    if (case / "model.onnx").stat().st_size > _MAX_MODEL_BYTES:
        return False
    inputs = (case / "test_data_set_0").glob("input_*")
    return sum(file.stat().st_size for file in inputs) <= _MAX_INPUT_BYTES


def _node_case(case: Path) -> Sample:
    model = (case / "model.onnx").read_bytes()
    declared = fed_inputs(onnx.load_from_string(model).graph)
    return Sample(case.name, model, read_values(case / "test_data_set_0", "input", declared))


def _random_graph(seed: int) -> Sample:
    builder, proto = random_graph(seed)
    return Sample(f"graph {seed}", proto.SerializeToString(), builder.feeds({"n": 5, "m": 3}))


def _kernel(name: str) -> Sample:
    proto, feeds = kernel_sample(name)
    return Sample(name, proto.SerializeToString(), feeds)


def _recording(name: str, recording: Any, scratch: Path) -> Sample:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    recording.write_model(folder)
    program = recording.model.get("model.json") or recording.model["model.pdmodel"]
    inputs = recording.runs[0][0]
    feeds = {x.name: interp.LoDArray(x.array, x.lod) if x.lod else x.array for x in inputs}
    return Sample(name, program, feeds, folder)
