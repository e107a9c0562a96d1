"""The engines behind one interface. Each is imported only by the process that runs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from models.inputs import Feeds

Run: TypeAlias = "Callable[[Feeds], Feeds]"

REFERENCE = "onnxruntime"
"""The engine whose outputs the others must give, and whose time they are divided by."""


def load_interp(path: Path, threads: int) -> Run:
    import interp

    return interp.load(path, threads=threads).run


def load_onnxruntime(path: Path, threads: int) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def load_openvino(path: Path, threads: int) -> Run:
    # With this module unimportable, OpenVINO sends no usage reports.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bfloat16 where the CPU has it.
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()

    def run(feeds: Feeds) -> Feeds:
        results = request.infer(feeds, share_inputs=True)
        return {name: array for port, array in results.items() for name in port.names}

    return run


ENGINES = {"interp": load_interp, "onnxruntime": load_onnxruntime, "openvino": load_openvino}
