"""What a specialisation is made for: the types of its inputs, and the sizes that it fixes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from interp.ir.dims import Dim, substitute, symbol, symbol_name, unknown_dim
from interp.ir.dtypes import Array
from interp.ir.graph import Graph, Value, nodes_behind
from interp.ir.guards import Guard
from interp.ir.types import UNKNOWN, Data, TensorType, Type, is_array
from interp.ops.control.branch import If


class InputTyper:
    """Gives the data that reaches a segment its expected type, where that fits.

    A size that fits no expected dim gets a symbol, even while it has never changed. A plan
    for fixed sizes may round differently.
    """

    def __init__(self) -> None:
        self._symbols: defaultdict[tuple[Value, int], Dim] = defaultdict(unknown_dim)

    def type_of(self, value: Value, expected: Type, data: Data, sizes: dict[str, int]) -> Type:
        """Return the type to plan with. `sizes` gains the symbols that the data binds."""
        if not is_array(data):
            return UNKNOWN
        if not isinstance(expected, TensorType) or expected.dtype != data.dtype:
            expected = TensorType(data.dtype, None)
        declared = expected.dims if len(expected.dims or ()) == data.ndim else None
        dims = tuple(
            declared[axis]
            if declared and bind_dim(declared[axis], size, sizes)
            else self._own((value, axis), size, sizes)
            for axis, size in enumerate(data.shape)
        )
        return expected if dims == expected.dims else expected.with_shape(dims)

    def _own(self, place: tuple[Value, int], size: int, sizes: dict[str, int]) -> Dim:
        sizes[str(self._symbols[place])] = size
        return self._symbols[place]


def bind_dim(dim: Dim, size: int, sizes: dict[str, int]) -> bool:
    """Return whether `dim` can be `size`. `sizes` gains a symbol that is alone, or less 1."""
    if isinstance(dim, int):
        return dim == size
    name, less = _as_symbol(dim)
    if name:
        return sizes.setdefault(name, size + less) == size + less
    return Guard(dim - size, exact=True).holds(sizes)


@lru_cache(maxsize=1024)
def _as_symbol(dim: Dim) -> tuple[str | None, int]:
    """Return the symbol that `dim` is, and how much less than it."""
    return (name, 0) if (name := symbol_name(dim)) else (symbol_name(dim + 1), 1)


def fixed_sizes(sizes: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Yield ever more symbols to fix: those that are 0, then those that are 1 too, then all."""
    tried = None
    for limit in (0, 1, float("inf")):
        fixed = {name: size for name, size in sizes.items() if size <= limit}
        if fixed != tried:
            yield (tried := fixed)


def guards_for(fixed: Mapping[str, int], sizes: Mapping[str, int]) -> list[Guard]:
    """Return guards that the fixed symbols have their sizes, and the others would stay free."""
    least = 2 if 1 in fixed.values() else 1
    return [Guard(symbol(name) - fixed.get(name, least), exact=name in fixed) for name in sizes]


def with_sizes(type_: Type, fixed: Mapping[str, int]) -> Type:
    if not fixed or not isinstance(type_, TensorType) or type_.value is not None:
        return type_
    dims = [substitute(dim, fixed) for dim in type_.shape]
    if type_.symbolic is None:
        return type_.with_shape(dims)
    items = [None if dim is None else substitute(dim, fixed) for dim in type_.symbolic.flat]
    entries: Array = np.array(items, object).reshape(type_.symbolic.shape)
    if all(isinstance(item, int) for item in items):
        return TensorType.of(entries.astype(type_.dtype))
    return TensorType(type_.dtype, dims, symbolic=entries)


def switches_of(graph: Graph) -> list[Value]:
    """Return the inputs that only choose a branch, such as a sample rate or a flag for a cache.

    They are single integers or booleans, and all that some If's condition depends on.
    """
    conditions = [n.operands[0] for n in graph.nodes if isinstance(n.op, If) and n.operands]
    given = set(graph.inputs)
    derived = {value for value in given if _is_single_integer(value.type)}
    for node in graph.nodes if conditions and derived else ():
        if all(value in derived or value.constant is not None for value in node.operands):
            derived.update(node.outputs)
    decided = [value for value in conditions if value in derived]
    read = {*decided, *(value for node in nodes_behind(decided, given) for value in node.operands)}
    return [value for value in graph.inputs if value in read]


def _is_single_integer(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.dtype.kind in "iub" and type_.dims in ((), (1,))
