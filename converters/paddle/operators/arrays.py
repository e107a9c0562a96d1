"""Tensor arrays, which Python's lists become in loops. They are the IR's sequences."""

from interp.ir.dtypes import FLOAT32, INT64, DType
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import SequenceType
from interp.ops.containers.sequences import (
    ConcatFromSequence,
    SequenceAt,
    SequenceEmpty,
    SequenceErase,
    SequenceInsert,
    SequenceLength,
    checked_sequence,
)
from interp.ops.control.branch import If
from interp.ops.tensor import Tensor

from ..arguments import Scalar
from ..context import Context
from ..registry import both, desc, pir


@both("create_array")
def create_array(*, dtype: DType = FLOAT32, context: Context) -> Tensor:
    # The attribute is often unset, and the stored type has what was written later.
    stored = context.rules.stored
    return SequenceEmpty(dtype=stored.dtype if stored else dtype)()


@desc("lod_array_length")
@pir("array_length")
def array_length(x: Tensor) -> Tensor:
    return SequenceLength()(x).reshape(1)


@desc("read_from_array", ignore="X_W")
@pir("array_read", "slice_array_dense")
def array_read(x: Tensor, i: Scalar) -> Tensor:
    return SequenceAt()(x, i.astype(INT64))


@desc("write_to_array")
@pir("array_write")
def array_write(array: Tensor, x: Tensor, i: Scalar) -> Tensor:
    """Append, or replace an item: insert before it, and erase it."""
    i = i.astype(INT64)
    longer = SequenceInsert()(array, x, i)
    erased, kept = [Value(), Value()], [Value(), Value()]
    erase = Node(SequenceErase(), erased, [Value()])
    choose = If(
        then_branch=Graph(erased, [erase], erase.outputs),
        else_branch=Graph(kept, [], kept[:1]),
        captured=2,
    )
    result = choose(i < SequenceLength()(array), longer, i + 1)
    result.value.type = SequenceType(checked_sequence(longer.value.type).element)
    return result


@desc("tensor_array_to_tensor")
@pir("array_to_tensor")
def array_to_tensor(x: Tensor, *, axis: int = 0, use_stack: bool = False) -> Tensor:
    return ConcatFromSequence(axis=axis, new_axis=use_stack)(x)
