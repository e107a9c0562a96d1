"""The engines behind one interface. Each is imported only by the process that runs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from models.inputs import Feeds

Run: TypeAlias = "Callable[[Feeds], Feeds]"

SEED = "@grad"
"""Among a backward engine's feeds, the output's gradient has the output's name and this ending."""


def load_interp(path: Path, threads: int, **options: Any) -> Run:
    import interp

    return interp.load(path, threads=threads, **options).run


def load_onnx_twin(path: Path, threads: int) -> Run:
    """interp, on the catalogue's ONNX conversion of the Paddle model at `path`."""
    from models.catalogue import CATALOGUE

    return load_interp(CATALOGUE[path.name.removesuffix("-paddle")].path(), threads)


def load_onnxruntime(path: Path, threads: int) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def load_openvino(path: Path, threads: int, precision: str = "f32") -> Run:
    # With this module unimportable, OpenVINO sends no usage reports.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,  # The default is bfloat16 where the CPU has it.
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()

    def run(feeds: Feeds) -> Feeds:
        results = request.infer(feeds, share_inputs=True)
        return {name: array for port, array in results.items() for name in port.names}

    return run


def load_library(name: str, engine: str, folder: Path, threads: int) -> Run:
    from benchmarks.libraries import LIBRARIES

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if engine == "interp":
        import interp.onnxruntime

        interp.onnxruntime.install()
    return LIBRARIES[name](folder, threads)


def decoding(run: Run, tokens: int) -> Run:
    """A language model's first call, and then one for each of `tokens` likeliest tokens."""
    from models.inputs import next_token

    def decode(feeds: Feeds) -> Feeds:
        outputs = run(feeds)
        for _ in range(tokens):
            outputs = run(next_token(outputs))
        return outputs

    return decode


def _split_seed(feeds: Feeds) -> tuple[Feeds, Feeds]:
    seeds = {name.removesuffix(SEED): x for name, x in feeds.items() if name.endswith(SEED)}
    return {name: x for name, x in feeds.items() if not name.endswith(SEED)}, seeds


def load_interp_backward(path: Path, threads: int) -> Run:
    """The weights are inputs, as in training, so each call packs them again."""
    import interp

    model = interp.load(path, threads=threads)
    trained = (w for w in model.source.weights if w.name.endswith((".weight", ".bias")))
    weights = {weight.name: weight.constant for weight in trained}
    wrt = [*(info.name for info in model.inputs if info.dtype == "float32"), *weights]

    def run(feeds: Feeds) -> Feeds:
        inputs, seeds = _split_seed(feeds)
        return model.run_and_backward({**inputs, **weights}, seeds, wrt)[1]

    return run


def load_pytorch_backward(path: Path, threads: int) -> Run:
    """Eager mode, on the module that the file was exported from."""
    import torch

    from models.catalogue import TRAINABLE

    torch.set_num_threads(threads)
    export = TRAINABLE[path.stem]
    module = export.module()

    def run(feeds: Feeds) -> Feeds:
        inputs, seeds = _split_seed(feeds)
        return export.backward(module, inputs, seeds[export.output])

    return run


ENGINES: dict[str, Callable[[Path, int], Run]] = {
    "interp": load_interp,
    "interp-onnx-twin": load_onnx_twin,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    "interp-bfloat16": partial(load_interp, precision="bfloat16"),
    "openvino-bfloat16": partial(load_openvino, precision="bf16"),
    "interp-backward": load_interp_backward,
    "torch-backward": load_pytorch_backward,
}
ENGINES |= {
    f"{engine}-in-{name}": partial(load_library, name, engine)
    for name in ("rapidocr", "piper-tts", "fastembed")
    for engine in ("interp", "onnxruntime")
}
