"""Decoding through IOBinding, with each past and its present bound to one buffer."""

import json
import time
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.worker import Worker, serve

RUNTIMES = {"interp": "interp.onnxruntime", "onnxruntime": "onnxruntime"}


class BoundDecoder:
    """The loop that ONNX Runtime's users write for the model builder's files."""

    def __init__(self, engine: str, folder: Path, threads: int) -> None:
        self._runtime = import_module(RUNTIMES[engine])
        self._runtime.disable_telemetry_events()
        self._config = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = threads
        path = str(folder / self._config["filename"])
        self._session = self._runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.buffers: list[NDArray[np.float32]] = []

    def start(self, capacity: int) -> None:
        """Begin a conversation, in new buffers that hold `capacity` tokens."""
        config = self._config
        shape = 1, config["num_key_value_heads"], capacity, config["head_size"]
        self._binding, self._length, self.buffers = self._session.io_binding(), 0, []
        self._binding.bind_output(config["outputs"]["logits"])
        for layer in range(config["num_hidden_layers"]):
            for part in ("key", "value"):
                self.buffers.append(np.zeros(shape, np.float32))
                value = self._runtime.OrtValue.ortvalue_from_numpy(self.buffers[-1])
                past = config["inputs"][f"past_{part}_names"] % layer
                present = config["outputs"][f"present_{part}_names"] % layer
                self._binding.bind_ortvalue_input(past, value)
                self._binding.bind_ortvalue_output(present, value)

    def step(self, ids: list[int]) -> NDArray[Any]:
        """Append `ids` to the conversation, and return their logits."""
        self._length += len(ids)
        tokens, mask = np.array([ids], np.int64), np.ones((1, self._length), np.int64)
        self._binding.bind_cpu_input(self._config["inputs"]["input_ids"], tokens)
        self._binding.bind_cpu_input(self._config["inputs"]["attention_mask"], mask)
        self._binding.bind_output(self._config["outputs"]["logits"])  # Its shape may be new.
        self._session.run_with_iobinding(self._binding)
        return self._binding.get_outputs()[0].numpy()[0]


class BindingWorker(Worker):
    def __init__(self, threads: str, engine: str, folder: str) -> None:
        self._decoder = BoundDecoder(engine, Path(folder), int(threads))

    def time_step(self, capacity: int, prompt: list[int], steps: int) -> float:
        """Return the median seconds of the greedy steps that follow `prompt`."""
        self._decoder.start(capacity)
        logits, times = self._decoder.step(prompt), []
        for _ in range(steps):
            start = time.perf_counter()
            logits = self._decoder.step([int(logits[-1].argmax())])
            times.append(time.perf_counter() - start)
        return median(times)


if __name__ == "__main__":
    serve(BindingWorker)
