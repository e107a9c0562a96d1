"""Operators that no rule lowers, but whose definition's inner loop is a kernel."""

from collections.abc import Callable
from typing import Any

from interp.backends.cpu.launch.native_run import Workers
from interp.ops.operator import Operator
from interp.program.rules import key_of


def _nms(op: Any, workers: Workers) -> Operator:
    from interp.backends.cpu.vision.nms import native_nms

    return native_nms(op, workers)


def _ensemble(op: Any, workers: Workers) -> Operator:
    from interp.backends.cpu.trees.ensemble import native_ensemble

    return native_ensemble(op, workers)


ACCELERATORS: dict[str, Callable[[Any, Workers], Operator]] = {
    "NonMaxSuppression": _nms,
    "ai.onnx.ml::TreeEnsemble": _ensemble,
    "ai.onnx.ml::TreeEnsembleClassifier": _ensemble,
    "ai.onnx.ml::TreeEnsembleRegressor": _ensemble,
}


def accelerated(op: Operator, workers: Workers) -> Operator:
    """Return a copy of `op` whose definition calls its kernel, or `op` if it has none."""
    accelerator = ACCELERATORS.get(key_of(op))
    return accelerator(op, workers) if accelerator else op
