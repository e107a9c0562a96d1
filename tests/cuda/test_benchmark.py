"""`make bench-gpu`, as far as it goes with PyTorch on the CPU."""

from functools import partial
from itertools import pairwise

import pytest

import interp
from benchmarks.gpu import measure
from tests.cuda.checks import kernels_of

pytestmark = [pytest.mark.cuda, pytest.mark.models, pytest.mark.stand_in]


@pytest.mark.parametrize(
    ("network", "kernel", "count"), [("resnet50", "cudnn", 20), ("encoder", "attention", 6)]
)
def test_the_networks_lower_in_float16(machine, monkeypatch, network, kernel, count):
    from benchmarks.gpu.engines import Workload

    monkeypatch.setattr(machine, "runs_work", False)
    work = Workload(network, 1, "float16", device="cpu")
    kernels = kernels_of(interp.load(work.exported, "cuda"), {"x": work.input.numpy()})
    assert kernels.count(kernel) == count and not {"cupy", "host"} & {*kernels}
    # Past the input, the only copies are the biases from which cuDNN starts its sums.
    assert all((a == "copy") == (b == "cudnn") for a, b in pairwise(kernels[1:]))


def test_only_engines_with_the_right_output_are_timed(monkeypatch):
    import torch

    from benchmarks.gpu import engines, networks
    from benchmarks.gpu.__main__ import table

    tiny = networks.Network(partial(torch.nn.Linear, 4, 2), lambda batch, _: torch.ones(batch, 4))
    monkeypatch.setitem(networks.NETWORKS, "tiny", tiny)
    monkeypatch.setitem(engines.ENGINES, "interp", lambda work: lambda: 2 * work.module(work.input))
    monkeypatch.setattr(engines, "Workload", partial(engines.Workload, device="cpu"))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(engines, "peak_flops", lambda dtype: 1e9)
    row, names = measure.Row("tiny", 1, "float32"), [*engines.ENGINES][:3]
    bench = measure.Bench(row, names)
    bench.tune()
    bench.prepare()
    text = table([row], names, timings := bench.time())
    assert [each.engine for each in timings if each.milliseconds] == ["PyTorch eager"]
    assert "| – | – | – | – |" in text and "its output is off by 1.0e+00" in text
