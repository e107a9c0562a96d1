"""The rate of decoding that memory allows, since a step reads every weight and the whole cache."""

import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

_BYTES = 1 << 29
"""Far more than a last-level cache holds."""
_TRIES = 15


def measure_bandwidth(threads: int) -> float:
    """Return the most bytes per second that `threads` read from memory."""
    parts = np.array_split(np.ones(_BYTES // 4, np.float32), threads)
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_TRIES):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            times.append(time.perf_counter() - start)
    return _BYTES / min(times)


def bytes_per_step(folder: Path, cached_tokens: float) -> float:
    """Return the size of a builder export's MatMulNBits weights, and of a float32 cache."""
    decoder = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
    graph = onnx.load(folder / decoder["filename"], load_external_data=False).graph
    read = {name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input}
    weights = sum(
        math.prod(weight.dims) * onnx.helper.tensor_dtype_to_np_dtype(weight.data_type).itemsize
        for weight in graph.initializer
        if weight.name in read
    )
    keys = decoder["num_hidden_layers"] * decoder["num_key_value_heads"] * decoder["head_size"]
    return weights + 2 * 4 * keys * cached_tokens
