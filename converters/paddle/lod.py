"""Which operators pass LoD on.

LoD only ever comes from an input, so it is followed while translating, and costs a run nothing.
"""

from interp.ir.types import TensorType

from .program import Operation

_FIRST_SLOTS = ("X", "Input", "Ids", "0")
_SHARING = frozenset(
    {
        *("lookup_table", "lookup_table_v2", "embedding", "one_hot", "one_hot_v2", "mul", "fc"),
        *("matmul", "concat", "split", "split_with_num", "top_k", "top_k_v2", "topk"),
        *("reshape", "reshape2", "flatten", "flatten2", "flatten_contiguous_range"),
        *("squeeze", "squeeze2", "unsqueeze", "unsqueeze2"),
    }
)
"""They change the shape, and still pass LoD on where axis 0 keeps its length."""


def lod_source(operation: Operation) -> str | None:
    """The variable whose LoD the results may take."""
    slots = (operation.inputs[slot] for slot in _FIRST_SLOTS if slot in operation.inputs)
    return next((names[0] for names in slots if names), None)


def shares_lod(operation: Operation, source: TensorType, result: TensorType) -> bool:
    """Whatever works element by element does. A translation that knows better says so itself."""
    return operation.name in _SHARING or (source.dims == result.dims and not _moves(operation))


def _moves(operation: Operation) -> bool:
    return operation.name.startswith(("transpose", "gather", "matmul_v2", "shape"))
