"""From the data that reaches a segment to types and sizes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from interp.ir.dims import Dim, substitute, symbol, symbol_name, unknown_dim
from interp.ir.dtypes import Array
from interp.ir.graph import Value
from interp.ir.guards import Guard
from interp.ir.types import UNKNOWN, Data, TensorType, Type, is_array


class Fitter:
    """Gives data its expected type where it fits.

    A size of which nothing fitting was said gets a symbol, even while it has never changed. A plan
    for fixed sizes may round differently.
    """

    def __init__(self) -> None:
        self._symbols: defaultdict[tuple[Value, int], Dim] = defaultdict(unknown_dim)

    def fit(self, value: Value, expected: Type, data: Data, sizes: dict[str, int]) -> Type:
        """The type to plan with. `sizes` gains the symbols that the data binds."""
        if not is_array(data):
            return UNKNOWN
        if not isinstance(expected, TensorType) or expected.dtype != data.dtype:
            expected = TensorType(data.dtype, None)
        said = expected.dims if len(expected.dims or ()) == data.ndim else None
        dims = tuple(
            said[axis]
            if said and _bind(said[axis], size, sizes)
            else self._own((value, axis), size, sizes)
            for axis, size in enumerate(data.shape)
        )
        return expected if dims == expected.dims else expected.with_shape(dims)

    def _own(self, place: tuple[Value, int], size: int, sizes: dict[str, int]) -> Dim:
        sizes[str(self._symbols[place])] = size
        return self._symbols[place]


def _bind(dim: Dim, size: int, sizes: dict[str, int]) -> bool:
    if name := symbol_name(dim):
        return sizes.setdefault(name, size) == size
    return Guard(dim - size, exact=True).holds(sizes)


def ladder(sizes: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Ever more symbols to fix: those that are 0, then those that are 1 too, then all."""
    tried = None
    for limit in (0, 1, float("inf")):
        fixed = {name: size for name, size in sizes.items() if size <= limit}
        if fixed != tried:
            yield (tried := fixed)


def conditions_of(fixed: Mapping[str, int], sizes: Mapping[str, int]) -> list[Guard]:
    """That the fixed symbols have their sizes, and that the ladder would not fix the others."""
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
