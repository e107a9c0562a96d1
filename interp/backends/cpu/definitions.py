"""Operators that no rule lowers, but whose definition's inner loop is a kernel."""

from collections.abc import Callable
from typing import Any

from interp.backends.cpu.launch.native_run import Workers
from interp.backends.cpu.trees.ensemble import native_ensemble
from interp.backends.cpu.vision.nms import native_nms
from interp.ops.operator import Operator
from interp.program.rules import key_of

ACCELERATORS: dict[str, Callable[[Any, Workers], Operator]] = {
    "NonMaxSuppression": native_nms,
    "ai.onnx.ml::TreeEnsemble": native_ensemble,
    "ai.onnx.ml::TreeEnsembleClassifier": native_ensemble,
    "ai.onnx.ml::TreeEnsembleRegressor": native_ensemble,
}


def accelerated(op: Operator, workers: Workers) -> Operator:
    """Return a copy of `op` whose definition calls its kernel, or `op` if it has none."""
    accelerator = ACCELERATORS.get(key_of(op))
    return accelerator(op, workers) if accelerator else op
