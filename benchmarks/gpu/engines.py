"""Each engine, in its best settings, as a function that runs one row with its data on the GPU."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

import interp
from benchmarks.gpu.networks import NETWORKS
from interp.support.properties import cached_property

Run = Callable[[], Any]
"""It need not wait for the GPU. Its result speaks DLPack."""


class UnavailableError(Exception):
    """The engine is not installed, or cannot use a GPU."""


@dataclass
class Workload:
    """A network in PyTorch, with its input."""

    network: str
    batch: int
    dtype: str
    device: str = "cuda"
    """PyTorch's."""

    def __post_init__(self) -> None:
        torch.manual_seed(0)
        # Every engine computes float32 in full. By default, PyTorch's convolutions round it.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        network, dtype = NETWORKS[self.network], getattr(torch, self.dtype)
        self.module = network.module().eval().requires_grad_(False).to(self.device, dtype)
        self.input = network.input(self.batch, dtype).to(self.device)
        self.torch_input, self.channels_last = self.input, False

    @cached_property
    def exported(self) -> bytes:
        file, names = io.BytesIO(), {"input_names": ["x"], "output_names": ["y"]}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self.module, (self.input,), file, opset_version=20, dynamo=False, **names
            )
        return file.getvalue()

    def count_flops(self) -> int:
        with FlopCounterMode(display=False) as counter:
            self.module(self.input)
        return counter.get_total_flops()

    def tune(self) -> None:
        """Let cuDNN time its algorithms, and give PyTorch's images their faster layout."""
        if self.input.ndim == 4:
            self._lay_out(min(False, True, key=self._replay_time))

    def _lay_out(self, channels_last: bool) -> None:
        layout = torch.channels_last if channels_last else torch.contiguous_format
        self.module.to(memory_format=layout)
        self.torch_input = self.input.contiguous(memory_format=layout)
        self.channels_last = channels_last

    def _replay_time(self, channels_last: bool) -> float:
        self._lay_out(channels_last)
        self.module(self.torch_input)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            self.module(self.torch_input)
        return device_seconds(graph.replay)


def device_seconds(run: Run, repeats: int = 10) -> float:
    """Return how long the GPU takes for one of several runs in a row."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    run()
    start.record()
    for _ in range(repeats):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / repeats


def peak_flops(dtype: str, side: int = 8192) -> float:
    """Return the operations per second of a large matrix product."""
    a, b = torch.randn(2, side, side, device="cuda", dtype=getattr(torch, dtype))
    return 2 * side**3 / device_seconds(lambda: a @ b)


def _eager(work: Workload) -> Run:
    return lambda: work.module(work.torch_input)


def _compiled(work: Workload) -> Run:
    """With CUDA graphs, and with frozen weights, which lets it fold BatchNorm and join products."""
    options = {
        "triton.cudagraphs": True,
        "freezing": True,
        "layout_optimization": work.channels_last,
    }
    module = torch.compile(work.module, options=options)
    return lambda: module(work.torch_input)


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
    options = {"use_tf32": 0, "enable_cuda_graph": 1, "prefer_nhwc": int(work.channels_last)}
    session = onnxruntime.InferenceSession(work.exported, providers=[(provider, options)])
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
"""The last is the slowest to prepare."""
