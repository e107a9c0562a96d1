"""Programs, graphs and other records as bytes, without pickle: a table in JSON, then the arrays.

Each row of the table is a number, a string or null, or else `[tag, *fields]`, where all of those
are the numbers of earlier rows. The table ends with the number of the record's own row.
"""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import fields, is_dataclass
from functools import cache, partial
from itertools import chain
from types import FunctionType, MethodType, NoneType
from typing import Any, TypeAlias

import numpy as np

from interp.ir.dims import Expr, is_data_dependent, substitute, symbol, symbol_name
from interp.ir.dtypes import STRING, UINT8, Array, dtype_name
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.registry import find_operator, qualified_name
from interp.program.view import Buffer
from interp.support.collector import collecting_seldom
from interp.support.properties import cached_property
from interp.support.records import Record

MAGIC = b"interp program\n\0"
HEADER_BYTES = len(MAGIC) + 8
ALIGNMENT = 64
_LEAVES = frozenset({NoneType, bool, int, float, str})
_WITH_IDENTITY = frozenset({Buffer, Graph, Node, Value})
"""Two of these that look alike are still two. Other objects that are equal share a row."""

Location: TypeAlias = tuple[str, int, tuple[int, ...]]
"""Where an array's elements lie: the name of a file, an offset in it, and strides."""
_Parts: TypeAlias = tuple[str, Iterable[Any]]


class Scope:
    """The objects of a table, by row. Tables inside it refer to those, and do not repeat them.

    Such a table can be decoded only inside scopes whose own tables had the same bytes.
    """

    def __init__(self, objects: list[Any], outer: Scope | None) -> None:
        self.objects = objects
        self.outers: tuple[Scope, ...] = (outer, *outer.outers) if outer else ()
        """The scopes around this one, from the nearest."""

    @cached_property
    def rows(self) -> dict[int | str, int]:
        """The row of each object by its `id`, and of each symbol by its name."""
        return {
            (type(item) is Expr and symbol_name(item)) or id(item): row
            for row, item in enumerate(self.objects)
            if type(item) not in _LEAVES
        }


class Encoding:
    """A record as a table and a list of arrays. Equal records have equal encodings.

    The values, nodes, graphs and data-dependent symbols of `outer` are only referred to, and with
    `shares_all` so are its other objects. So is an array that `locate` finds in a file.
    Other data-dependent symbols are decoded as new ones, unless the table `keeps_names`.
    """

    def __init__(
        self,
        record: object,
        outer: Scope | None = None,
        locate: Callable[[Array], Location | None] = lambda array: None,
        *,
        shares_all: bool = False,
        keeps_names: bool = False,
    ) -> None:
        self.scope = Scope([], outer)
        self.operators: set[type[Operator]] = set()
        """The classes of the operators in the table."""
        self._locate, self._shares_all, self._keeps_names = locate, shares_all, keeps_names
        self._table: list[Any] = []
        self._rows: dict[Hashable, int] = {}
        """Each row's number, by its contents."""
        self._seen: dict[int, int] = {}
        """Each object's row, by its `id`."""
        self._kept: list[object] = []
        """The objects that were seen, so that no other takes their `id`."""
        self._arrays: list[Array] = []
        self._size = 0
        self._producers: list[Node] = []
        with collecting_seldom():
            root = self._row_of(record)
            while self._producers:  # Recursion would go as deep as the graph is long.
                self._row_of(self._producers.pop())
        self._table.append(root)

    def to_bytes(self) -> bytes:
        table = json.dumps(self._table, separators=(",", ":"), check_circular=False).encode()
        parts: list[Any] = [MAGIC, len(table).to_bytes(8, "little"), table]
        for array in self._arrays:
            parts += bytes_of(array), bytes(-array.nbytes % ALIGNMENT)
        return b"".join(parts)

    def _row_of(self, item: Any) -> int:
        kind = type(item)
        if kind in _LEAVES:  # In a key, 0 would equal False, and 0.0 would equal -0.0.
            key = item if kind is str or kind is int else repr(item).encode()
            row = self._rows.get(key)
            return self._add(key, item, item) if row is None else row
        if (row := self._seen.get(id(item))) is None:
            row = self._seen[id(item)] = self._new_row(item, kind)
            self._kept.append(item)
        return row

    def _new_row(self, item: Any, kind: type) -> int:
        if kind is Expr:
            row = self._rows.get(item)
            return self._rows.setdefault(item, self._dim_row(item)) if row is None else row
        is_unique = kind in _WITH_IDENTITY
        if (is_unique or self._shares_all) and (place := self._outside(id(item))):
            return self._row(item, "outer", place)
        if kind is np.ndarray:  # Views that are alike store their contents once.
            key = item.__array_interface__["data"][0], item.dtype, item.shape, item.strides, kind
            if key not in self._rows:
                self._rows[key] = self._row(item, *self._array_parts(item))
            return self._rows[key]
        tag, parts = (_plain_parts(kind) or self._parts)(item)
        return self._row(item, tag, parts, is_unique=is_unique)

    def _row(self, item: Any, tag: str, parts: Iterable[Any], *, is_unique: bool = False) -> int:
        cells = (self._row_of(tag), *map(self._row_of, parts))
        row = None if is_unique else self._rows.get(cells)
        return self._add(None if is_unique else cells, cells, item) if row is None else row

    def _add(self, key: Hashable, cells: Any, item: Any) -> int:
        self._rows[key] = row = len(self._table)
        self._table.append(cells)
        self.scope.objects.append(item)
        return row

    def _outside(self, key: int | str) -> tuple[int, ...]:
        """Return which outer scope has an object, and in which row. Empty if none does."""
        for level, scope in enumerate(self.scope.outers):
            if (row := scope.rows.get(key)) is not None:
                return level, row
        return ()

    def _dim_row(self, dim: Expr) -> int:
        """Add a dim. Each process numbers the data-dependent symbols, so their names stay out."""
        if self._keeps_names or not (names := [*filter(is_data_dependent, dim.symbols)]):
            return self._row(dim, "dim", sorted(dim.terms.items(), key=repr))
        if name := symbol_name(dim):
            place = self._outside(name)
            return self._row(dim, "outer" if place else "symbol", place, is_unique=True)
        names.sort(key=lambda name: (self._outside(name), len(name), name))
        symbols = sorted(map(symbol, names), key=self._row_of)
        numbered = {str(each): symbol(parameter_name(i)) for i, each in enumerate(symbols)}
        return self._row(dim, "dim of symbols", (substitute(dim, numbered), *symbols))

    def _parts(self, item: Any) -> _Parts:
        kind = type(item)
        if kind is Value:
            self._producers += filter(None, [item.producer])
            return "value", (item.name, item.type)
        if kind in (set, frozenset):
            is_text = all(type(each) is str for each in item)
            return kind.__name__, sorted(item, key=None if is_text else self._row_of)
        if isinstance(item, np.dtype):
            return "dtype", [item.str if item.kind in "SU" else dtype_name(item)]
        if isinstance(item, np.generic):
            return "scalar", [np.asarray(item)]
        if isinstance(item, Operator):
            self.operators.add(kind)
            # The attributes keep their order, which is that of `bodies`.
            given = {k: v for k, v in vars(item).items() if k in kind.attribute_names}
            return "operator", (_operator_name(kind), given)
        if kind is partial and not item.keywords:  # A `Deferred` operator holds the next three.
            return "partial", (item.func, *item.args)
        if kind is MethodType and isinstance(item.__self__, Operator):
            return "method", (item.__self__, item.__name__)
        if is_of_operators(item) and item.__name__ == item.__qualname__:
            return "function", [_name_of(item)]
        raise TypeError(f"a program holds only plain data, which {item!r} is not")

    def _array_parts(self, array: Array) -> _Parts:
        """Describe an array with its strides, since NumPy's rounding may follow them."""
        if array.dtype == STRING:
            return "objects", (array.shape, *array.flat)
        if array.size and (place := self._locate(array)):
            return "array", (*place, array.dtype, array.shape)
        dense, strides = in_memory_order(array)
        self._arrays.append(dense)
        offset = self._size
        self._size += dense.nbytes + -dense.nbytes % ALIGNMENT
        return "array", (None, offset, strides, array.dtype, array.shape)


def in_memory_order(array: Array) -> tuple[Array, tuple[int, ...]]:
    """Return a view of an array in memory order and without repeats, for `bytes_of`.

    Also return the strides by which those bytes are the array again.
    """
    order = list(range(array.ndim))
    if not array.flags.c_contiguous:
        order.sort(key=lambda axis: -abs(array.strides[axis]))
    is_repeated = [step == 0 and size > 1 for step, size in zip(array.strides, array.shape)]  # noqa: B905
    distinct = array[(*(slice(1 if each else None) for each in is_repeated), ...)]
    strides, step = [0] * array.ndim, array.itemsize
    for axis in reversed(order):
        strides[axis] = 0 if is_repeated[axis] else step
        step *= distinct.shape[axis]
    return distinct.transpose(order), tuple(strides)


def bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(UINT8)


def parameter_name(index: int) -> str:
    """Return what stands for a data-dependent symbol within a stored dim."""
    return f"\0{index}"


@cache
def _plain_parts(kind: Any) -> Callable[[Any], _Parts] | None:
    """Return how to take apart the objects of a class that needs nothing of the table."""
    if kind in _PLAIN_PARTS:
        return _PLAIN_PARTS[kind]
    if not is_record(kind):
        return None
    tag = _name_of(kind)
    if issubclass(kind, tuple):
        return lambda item: (tag, item)
    names = [field.name for field in fields(kind)]
    return lambda item: (tag, [getattr(item, name) for name in names])


def _node_parts(node: Node) -> _Parts:
    outputs = node.outputs
    is_own = all(value.producer is node for value in outputs)
    own = node.op, node.name, node.origins, is_own, len(node.inputs)
    return "node", (*own, *node.inputs, *outputs)


_PLAIN_PARTS: dict[type, Callable[[Any], _Parts]] = {
    tuple: lambda item: ("tuple", item),
    list: lambda item: ("list", item),
    dict: lambda item: ("dict", chain.from_iterable(item.items())),
    Counter: lambda item: ("counter", chain.from_iterable(item.items())),
    bytes: lambda item: ("bytes", [item.hex()]),
    Buffer: lambda item: ("buffer", (item.kind, item.dtype, item.size)),
    TensorType: lambda item: ("tensor type", (item.dtype, item.dims, item.value, item.symbolic)),
    Node: _node_parts,
    Graph: lambda item: ("graph", map(tuple, (item.inputs, item.nodes, item.outputs))),
}


def _operator_name(kind: type[Operator]) -> str:
    """Name an operator by its module if possible, so that decoding imports only that."""
    module = kind.__module__
    if module.startswith("interp.") and getattr(sys.modules[module], kind.__name__, None) is kind:
        return _name_of(kind)
    if find_operator(key := qualified_name(kind.domain, kind.name)) is not kind:
        raise TypeError(f"the operator {key} was defined again, and is no longer known")
    return key


def is_record(kind: Any) -> bool:
    is_frozen = is_dataclass(kind) and getattr(kind, "__dataclass_params__").frozen  # noqa: B009
    is_plain = is_frozen or issubclass(kind, Record) or hasattr(kind, "_fields")
    return is_plain and kind.__module__.startswith("interp.")


def is_of_operators(function: Any) -> bool:
    return isinstance(function, FunctionType) and function.__module__.startswith("interp.ops.")


def _name_of(kind: Any) -> str:
    return f"{kind.__module__}:{kind.__name__}"
