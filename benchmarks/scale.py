"""How time and memory grow with a model: `python -m benchmarks.scale`.

Each row is measured in a process of its own. Memory is the peak growth of what Linux counts as
anonymous or shared, which leaves out the pages of mapped files.
"""

import itertools
import math
import multiprocessing
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import onnx
from onnx import helper, numpy_helper

import interp
from benchmarks.long_graphs import LAYERS, long_graph, serialised

_WIDTH = 2048
_WARM_UP = 40
"""The nodes of a graph that goes first, to import and compile."""


class Layout(NamedTuple):
    """How a large model stores its layers."""

    operator: str = "MatMul"
    attributes: dict[str, Any] = {}
    dtype: str = "float32"
    offset: int = 0
    scaled: bool = False


LAYOUTS = {
    "plain": Layout(),
    "unaligned": Layout(offset=3),
    "transposed": Layout("Gemm", {"transB": 1}),
    "scaled": Layout(scaled=True),
    "float16": Layout(dtype="float16"),
}


def write_layers(path: Path, size: int, layout: Layout) -> int:
    """A model whose layers each reverse their input, in at least `size` bytes. Gives its size."""
    matrix = np.eye(_WIDTH, dtype=layout.dtype)[::-1].copy()
    code = helper.np_dtype_to_tensor_dtype(matrix.dtype)
    nodes, weights = [], [numpy_helper.from_array(np.ones(_WIDTH, matrix.dtype), "scale")]
    with path.with_suffix(".data").open("wb") as file:
        file.write(bytes(layout.offset))
        for index in range(2 * math.ceil(size / matrix.nbytes / 2)):
            weights.append(onnx.TensorProto(name=f"w{index}", data_type=code, dims=matrix.shape))
            weights[-1].data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": Path(file.name).name, "offset": file.tell()}.items():
                weights[-1].external_data.add(key=key, value=str(value))
            file.write(matrix.data)
            inputs, result = [f"v{index}", f"w{index}"], f"v{index + 1}"
            product = f"p{index}" if layout.scaled else result
            nodes.append(helper.make_node(layout.operator, inputs, [product], **layout.attributes))
            if layout.scaled:
                nodes.append(helper.make_node("Mul", [product, "scale"], [result]))
        path.write_bytes(serialised(nodes, weights, matrix.dtype, _WIDTH))
        return file.tell()


def _private_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status)))


@contextmanager
def _peak_growth() -> Iterator[Callable[[], int]]:
    """Linux keeps no peak of private memory alone, so a thread samples it."""
    samples, done = [_private_bytes()], threading.Event()

    def sample() -> None:
        while not done.wait(0.005):
            samples.append(_private_bytes())

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield lambda: max(*samples, _private_bytes()) - samples[0]
    finally:
        done.set()


def measure_graph(kind: str, length: int) -> dict[str, tuple[float, int]]:
    """The seconds of each stage, and the peak of memory up to its end."""
    x, figures = {"v0": np.ones((3, 4), np.float32)}, {}
    with tempfile.TemporaryDirectory() as folder:
        for nodes in (_WARM_UP, length):
            content = long_graph(kind, nodes)
            with _peak_growth() as growth:
                start = time.process_time()
                for stage in stages(content, x, Path(folder, "chain.onnx")):
                    figures[stage] = (now := time.process_time()) - start, growth()
                    start = now
    return figures


def stages(content: bytes, x: dict[str, Any], path: Path) -> Iterator[str]:
    """Take a model all the way, and name each stage as it ends."""
    model = interp.load(content, threads=1)
    yield "load"
    model.infer_shapes()
    yield "infer"
    model.save(path)
    yield "save"
    y = model.run(x)
    yield "run"
    model.run(x)
    yield "again"
    model.backward(x, y)
    yield "backward"


def measure_memory(size: int, layout: Layout) -> float:
    """The peak of memory while a model loads, runs and saves, as a multiple of its size."""
    x = np.arange(_WIDTH).astype(layout.dtype)[None]
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:  # /tmp may be memory itself.
        for wanted in (1, size):  # The first imports and compiles.
            stored = write_layers(path := Path(folder, f"{wanted}.onnx"), wanted, layout)
            with _peak_growth() as growth:
                model = interp.load(path)
                (y,) = model.run({"v0": x}).values()
                saved = model.save(Path(folder, "saved.onnx"), external_data=True)
                peak = growth()
            assert saved.data_file and saved.data_file.stat().st_size >= stored - layout.offset
            np.testing.assert_array_equal(y, x)
            del model
    return peak / stored


def in_own_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@click.command()
@click.option("--nodes", multiple=True, default=[1000, 10_000, 100_000], show_default=True)
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(list(LAYERS)),
    multiple=True,
    default=["plain", "sizes"],
    show_default=True,
    help="The layer that the graph repeats.",
)
@click.option("--gigabytes", default=2.2, show_default=True, help="0 leaves the large model out.")
def main(nodes: tuple[int, ...], kinds: tuple[str, ...], gigabytes: float) -> None:
    """Measure long graphs, and a large model."""
    for kind, length in itertools.product(kinds, filter(None, nodes)):
        for stage, (seconds, peak) in in_own_process(measure_graph, kind, length).items():
            each = f"{seconds / length * 1e6:6.0f} µs and {peak / length / 1e3:5.1f} kB a node"
            click.echo(f"{kind:<12}{length:>8,} nodes  {stage:<9}{seconds:7.2f} s {each}")
    for name, layout in LAYOUTS.items() if gigabytes else ():
        ratio = in_own_process(measure_memory, int(gigabytes * 1e9), layout)
        click.echo(f"{gigabytes:8g} GB     {name:<11} {ratio:.2f}× its size in private memory")


if __name__ == "__main__":
    main()
