"""A model whose weights are large enough for files of their own, and a cache to try it in."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import interp
from interp.runtime import plan
from tests.cpu.sketch import quarters, text_model

ROOT = Path(__file__).parents[2]
IDS = {"ids": np.array([3, 200, 17])}
_BODY = "e = Gather(table, ids); h = MatMul(e, w); y = Add(h, b)"


def weights(seed=0):
    """A table that is read as it is, a matrix that is packed, and a small bias."""
    shapes = {"table": (256, 128), "w": (128, 200), "b": (200,)}
    return {name: quarters(*shape, seed=seed) for name, shape in shapes.items()}


def lookup_model(**changes):
    return text_model("int64[n] ids", _BODY, **weights() | changes)


def expected(ids=IDS["ids"], **changes):
    table, w, b = (weights() | changes).values()
    return table[ids] @ w + b


class Bench:
    """An empty cache and a model's file. Each `start` stands for a new process."""

    def __init__(self, folder, monkeypatch):
        self.path, self.cache, self.planned = folder / "m.onnx", folder / "cache", 0
        self._shared_kernels = Path(os.environ["INTERP_CACHE_DIR"], "kernels")
        monkeypatch.setenv("INTERP_CACHE_DIR", str(self.cache))
        plan_segment = plan.plan_segment

        def counting(*arguments):
            self.planned += 1
            return plan_segment(*arguments)

        monkeypatch.setattr(plan, "plan_segment", counting)
        self.save(lookup_model())

    def save(self, proto):
        onnx.save(proto, self.path)

    def start(self, feeds=IDS, outputs=None, **options):
        """Load and run the model. `planned` then counts the segments that were not stored."""
        self.planned = 0
        return interp.load(self.path, **options).run(feeds, outputs)

    def check(self, *, is_warm, **changes):
        np.testing.assert_array_equal(self.start()["y"], expected(**changes), strict=True)
        assert is_warm in (None, self.planned == 0)

    def files(self, pattern="[pw]*/*"):
        return sorted(self.cache.glob(pattern))

    def spawn(self, script, *arguments):
        """Start a real process, which shares the other tests' kernels."""
        self.cache.mkdir(0o700, exist_ok=True)
        if not (self.cache / "kernels").exists():
            self._shared_kernels.mkdir(0o700, parents=True, exist_ok=True)
            (self.cache / "kernels").symlink_to(self._shared_kernels)
        prelude = "import sys, numpy as np, interp\npath = sys.argv[1]\n"
        command = [sys.executable, "-c", prelude + script, self.path, *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(command, cwd=ROOT, text=True, **pipes)
