"""Operators on the sequences that LoD cuts axis 0 into."""

from typing import Literal

from interp.ir.dtypes import INT64, DType, finite_range, is_float
from interp.ops.elementwise.arithmetic import Max
from interp.ops.elementwise.functions import Exp, Sqrt
from interp.ops.layout.gather import Gather
from interp.ops.layout.scatter import ScatterND
from interp.ops.layout.sizes import Range
from interp.ops.reduction.cumulative import CumSum
from interp.ops.tensor import Tensor, concat, where

from ..arguments import Scalar
from ..context import Context
from ..registry import desc, pir
from ..sizes import END, filled, joined, shape_of, size_of


class _Sequences:
    """The sequences of a tensor: their starts and ends, and the sequence of each row."""

    def __init__(self, x: Tensor, context: Context) -> None:
        offsets = context.offsets(x)
        self.starts, self.ends = offsets.narrow(0, 0, -1), offsets.narrow(0, 1, END)
        # A row's sequence is the number of sequences that have ended at or before it.
        zeros = filled(offsets, 0, size_of(x, 0) + 1)
        ones = filled(offsets, 1, shape_of(self.ends))
        endings = ScatterND(reduction="add")(zeros, self.ends.unsqueeze(1), ones)
        self.of_rows = CumSum()(endings, 0).narrow(0, 0, -1)

    def total(self, x: Tensor) -> Tensor:
        return self._reduce(x, "add", 0)

    def greatest(self, x: Tensor) -> Tensor:
        lowest = -float("inf") if is_float(x.dtype) else finite_range(x.dtype)[0]
        return self._reduce(x, "max", lowest)

    def _reduce(self, x: Tensor, reduction: Literal["add", "max"], neutral: float) -> Tensor:
        start = filled(x, neutral, joined([shape_of(self.ends), shape_of(x, 1)]))
        return ScatterND(reduction=reduction)(start, self.of_rows.unsqueeze(1), x)


@desc("sequence_pool")
def sequence_pool(
    x: Tensor,
    *,
    pooltype: Literal["SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"] = "AVERAGE",
    pad_value: float = 0.0,
    context: Context,
) -> Tensor:
    """Reduce each sequence to one row, which is `pad_value` for an empty one."""
    sequences = _Sequences(x, context)
    lengths = sequences.ends - sequences.starts
    lengths = lengths.unsqueeze(*range(1, x.rank)) if x.rank > 1 else lengths
    count = Max()(lengths, 1).astype(x.dtype)
    match pooltype:
        case "SUM":
            y = sequences.total(x)
        case "AVERAGE":
            y = sequences.total(x) / count
        case "SQRT":
            y = sequences.total(x) / Sqrt()(count)
        case "MAX":
            y = sequences.greatest(x)
        case "FIRST" | "LAST":  # An empty sequence may point one row past either end.
            padded = concat([x, filled(x, 0, joined([1, shape_of(x, 1)]))], 0)
            y = Gather()(padded, sequences.starts if pooltype == "FIRST" else sequences.ends - 1)
    return context.with_outer_lod(where(lengths > 0, y, pad_value), x)


@desc("sequence_softmax", ignore="data_format")
def sequence_softmax(x: Tensor, *, context: Context) -> Tensor:
    sequences = _Sequences(x, context)
    weights = Exp()(x - Gather()(sequences.greatest(x), sequences.of_rows))
    return context.with_lod(weights / Gather()(sequences.total(weights), sequences.of_rows), x)


@desc("sequence_mask", outputs="Y", length="MaxLenTensor maxlen")
@pir("sequence_mask")
def sequence_mask(x: Tensor, length: Scalar | None = None, *, out_dtype: DType = INT64) -> Tensor:
    """Return a mask for each length in `x`. A `length` of -1 stands for the longest."""
    x = x.astype(INT64)
    if length is None or (length.constant is not None and length.constant < 0):
        length = x.max()
    return (Range()(0, length.astype(INT64), 1) < x.unsqueeze(-1)).astype(out_dtype)
