"""Each engine as a function that runs one row, with its input and output on the GPU."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import interp
from benchmarks.gpu.networks import NETWORKS
from interp.ir.properties import cached_property

Run = Callable[[], Any]
"""It need not wait for the GPU. Its result speaks DLPack."""


class UnavailableError(Exception):
    """The engine is not installed, or cannot use a GPU."""


@dataclass
class Workload:
    network: str
    batch: int
    dtype: str
    device: str = "cuda"
    """PyTorch's."""

    def __post_init__(self) -> None:
        torch.manual_seed(0)
        # Every engine computes float32 in full. By default, PyTorch's convolutions round it.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        network, dtype = NETWORKS[self.network], getattr(torch, self.dtype)
        self.module = network.module().eval().requires_grad_(False).to(self.device, dtype)
        self.input = network.input(self.batch, dtype).to(self.device)

    @cached_property
    def exported(self) -> bytes:
        file, names = io.BytesIO(), {"input_names": ["x"], "output_names": ["y"]}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self.module, (self.input,), file, opset_version=20, dynamo=False, **names
            )
        return file.getvalue()


def _eager(work: Workload) -> Run:
    return lambda: work.module(work.input)


def _compiled(work: Workload) -> Run:
    module = torch.compile(work.module)
    return lambda: module(work.input)


def _interp(work: Workload) -> Run:
    import cupy

    model, feeds = interp.load(work.exported, "cuda"), {"x": cupy.from_dlpack(work.input)}
    return lambda: model.run(feeds)["y"]


def _onnxruntime(work: Workload) -> Run:
    try:
        import onnxruntime
    except ImportError as error:
        raise UnavailableError from error
    if (provider := "CUDAExecutionProvider") not in onnxruntime.get_available_providers():
        raise UnavailableError
    session = onnxruntime.InferenceSession(work.exported, providers=[(provider, {"use_tf32": 0})])
    if provider not in session.get_providers():
        raise UnavailableError
    binding, output = session.io_binding(), torch.empty_like(work.module(work.input))
    for bind, name, x in (binding.bind_input, "x", work.input), (binding.bind_output, "y", output):
        dtype = x[:0].cpu().numpy().dtype.type
        bind(name, "cuda", 0, dtype, tuple(x.shape), x.data_ptr())

    def run() -> Any:
        session.run_with_iobinding(binding)
        return output

    return run


ENGINES: dict[str, Callable[[Workload], Run]] = {
    "PyTorch eager": _eager,
    "interp": _interp,
    "ONNX Runtime": _onnxruntime,
    "torch.compile": _compiled,
}
"""The first gives the output that the others are held to. The last is the slowest to prepare."""
