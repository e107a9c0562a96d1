"""Dropout and its gradient."""

from typing import Literal, TypeAlias

import numpy as np

from interp.ops.random.dropout import Dropout
from interp.ops.tensor import Tensor, apply, where

from ..arguments import Scalar
from ..context import Context
from ..registry import desc, pir

_DropoutMode: TypeAlias = Literal["downgrade_in_infer", "downscale_in_infer", "upscale_in_train"]
_DROPOUT_SOURCES = {"p": "dropout_prob", "mode": "dropout_implementation"}


@desc("dropout", outputs="Out Mask", seed="seed", ignore="Seed", **_DROPOUT_SOURCES)
@pir("dropout", inputs="x _ p")
def dropout(
    x: Tensor,
    *,
    p: Scalar | None = None,
    mode: _DropoutMode = "downgrade_in_infer",
    is_test: bool = False,
    seed: int = 0,
    fix_seed: bool = False,
) -> tuple[Tensor, Tensor | None]:
    # A fixed seed gives the same mask in each run, though not the one that Paddle draws.
    p = x.like(0.5) if p is None else p.astype(x.dtype)
    y, mask = x, None
    if not is_test:
        y, kept = apply(Dropout(seed=seed if fix_seed else None), x, p, True)
        mask = kept.astype(np.uint8)
    return y if mode == "upscale_in_train" else y * (1 - p), mask


@desc(
    "dropout_grad", dy="Out@GRAD", outputs="X@GRAD", ignore="Mask seed fix_seed", **_DROPOUT_SOURCES
)
@pir("dropout_grad", inputs="_ dy p")
def dropout_grad(
    dy: Tensor,
    *,
    p: Scalar | None = None,
    mode: _DropoutMode = "downgrade_in_infer",
    is_test: bool = False,
    context: Context,
) -> Tensor:
    """Apply the forward pass's mask. Translating that pass again would draw another."""
    p = dy.like(0.5) if p is None else p.astype(dy.dtype)
    if is_test:
        return dy if mode == "upscale_in_train" else dy * (1 - p)
    slots = context.operation.inputs
    (name,) = slots.get("Mask") or slots["0"]
    kept = Tensor(context.scope.find(name)) != 0
    return where(kept, dy / (1 - p) if mode == "upscale_in_train" else dy, 0)
