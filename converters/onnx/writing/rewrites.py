"""Rewrites of nodes that ONNX does not allow, or expresses better with other operators."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from interp.ir.dtypes import FLOAT64, INT64, is_integer
from interp.ir.graph import Value
from interp.ir.types import TensorType
from interp.ops.control.batched_scan import BatchedScan
from interp.ops.elementwise.cast import CastLike
from interp.ops.elementwise.functions import Log, Log1p
from interp.ops.layout.reshape import Flatten, Reshape
from interp.ops.layout.sizes import Shape
from interp.ops.nn.legacy import OverTrailingAxes
from interp.ops.operator import Operator
from interp.ops.registry import all_operators, qualified_name
from interp.ops.signal.fourier import STFT
from interp.ops.signal.windows import HammingWindow, HannWindow
from interp.ops.tensor import Tensor, apply, where

from .downgrades import has_fixed_coefficients
from .opsets import PORTABLE
from .schemas import find_schema, formal_pairs

Rule: TypeAlias = Callable[..., Tensor | Sequence[Tensor] | None]

_SCALAR_INPUTS = {"Range": (0, 1, 2), "Clip": (1, 2), "CumSum": (1,), "Trilu": (1,), "Pad": (2,)}
_INT64_INPUTS = {"Pad": (3,)}
"""The inputs for which schemas allow int32, but the checker does not."""
_VECTOR_INPUTS = {"TopK": (1,), "Expand": (1,), "Unsqueeze": (1,), "Squeeze": (1,)}


def needs_conforming(op: Operator, inputs: Sequence[Value | None]) -> bool:
    tensors = [Tensor(value) if value else None for value in inputs]
    return any(new is not old for new, old in zip(_conformed(op, tensors), tensors, strict=True))


def conform(op: Operator, *inputs: Tensor | None) -> list[Tensor]:
    """Apply `op` to inputs of the integer dtypes and ranks that its schema requires."""
    return apply(op, *_conformed(op, inputs))


def _conformed(op: Operator, inputs: Sequence[Tensor | None]) -> list[Tensor | None]:
    key = qualified_name(op.domain, op.name)
    schema = find_schema(key, PORTABLE)
    values = [None if x is None else x.value for x in inputs]
    pairs = formal_pairs(schema.inputs if schema else [], values)
    only_int64 = {value for formal, value in pairs if formal.types == {"tensor(int64)"}}
    conformed = list(inputs)
    for index, x in enumerate(inputs):
        if x is None or not isinstance(x.value.type, TensorType):
            continue
        widens = x.value in only_int64 or index in _INT64_INPUTS.get(key, ())
        new = x.astype(INT64) if widens and is_integer(x.dtype) else x
        if index in _SCALAR_INPUTS.get(key, ()) and x.type.dims:
            new = new.reshape()
        elif index in _VECTOR_INPUTS.get(key, ()) and x.type.dims == ():
            new = new.reshape(1)
        conformed[index] = new
    return conformed


def _fold_cast_like(op: CastLike, x: Tensor, target: Tensor) -> Tensor | None:
    # The loader cannot fold these, as it knows no types.
    return None if x.constant is None or op.set_attributes() else x.astype(target.dtype)


def _flatten_any_rank(op: OverTrailingAxes, x: Tensor) -> Tensor | None:
    # Unlike the expansion, this needs no rank.
    if isinstance(x.value.type, TensorType) and x.type.dims is not None:
        return None
    function = all_operators()[op.function]()
    return Reshape(allowzero=True)(function(Flatten(axis=op.axis)(x)), Shape()(x))


def _log1p_from_log(op: Log1p, x: Tensor) -> Tensor:
    # Goldberg's theorem 4: the quotient makes up for the rounding of `1 + x`.
    wide = x.widened()
    total = wide + 1
    exact = total.equals(1) | total.equals(np.inf)
    total = where(exact, 2, total)  # A quotient of 0 by 0 would put NaN into the gradient.
    return where(exact, wide, Log()(total) * (wide / (total - 1))).astype(x.dtype)


def _hamming_from_hann(op: HammingWindow, size: Tensor) -> Tensor | None:
    if has_fixed_coefficients(op):
        return None
    hann = HannWindow(periodic=op.periodic, output_datatype=FLOAT64)(size)
    return (hann * (2 * op.beta) + (op.alpha - op.beta)).astype(op.output_datatype)


def _stft_add_last_axis(op: STFT, x: Tensor, *rest: Tensor | None) -> Tensor | None:
    return op(x.unsqueeze(2), *rest) if x.rank == 2 else None


REWRITES: dict[Any, Rule] = {
    CastLike: _fold_cast_like,
    OverTrailingAxes: _flatten_any_rank,
    Log1p: _log1p_from_log,
    HammingWindow: _hamming_from_hann,
    STFT: _stft_add_last_axis,
    BatchedScan: BatchedScan.decompose,
}
"""Each returns the operator's results, or None to keep the node."""
