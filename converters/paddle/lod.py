"""The propagation of LoD (level of detail), the offsets that cut axis 0 into sequences.

LoD only ever comes from an input, so it is followed while translating, and costs a run nothing.
"""

from interp.ir.graph import Value
from interp.ir.types import TensorType

from .program import Operation
from .scope import Scope

_FIRST_SLOTS = ("X", "Input", "Ids", "0")
_SHARING = {
    *("lookup_table", "lookup_table_v2", "embedding", "one_hot", "one_hot_v2", "mul", "fc"),
    *("matmul", "concat", "split", "split_with_num", "top_k", "top_k_v2", "topk"),
    *("reshape", "reshape2", "flatten", "flatten2", "flatten_contiguous_range"),
    *("squeeze", "squeeze2", "unsqueeze", "unsqueeze2"),
}
"""The operators that change the shape, and still pass LoD on where axis 0 keeps its length."""
_MOVING = ("transpose", "gather", "matmul_v2", "shape")
"""Prefixes of the operators that never pass LoD on, even if they keep the shape."""


def lod_source(operation: Operation) -> str | None:
    """Return the variable whose LoD the results may take."""
    slots = (operation.inputs[slot] for slot in _FIRST_SLOTS if slot in operation.inputs)
    return next((names[0] for names in slots if names), None)


def propagate_lod(op: Operation, source: Value | None, results: list[Value], scope: Scope) -> None:
    """Give the LoD of `source` to new results of its shape, unless their translation set one."""
    if source and (origin := scope.lods.get(source)) and isinstance(source.type, TensorType):
        for value in results:
            if not value.name and isinstance(value.type, TensorType):
                keeps_rows = source.type.dims == value.type.dims and not op.name.startswith(_MOVING)
                if keeps_rows or op.name in _SHARING:
                    scope.lods.setdefault(value, origin)
