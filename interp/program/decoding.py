"""From the bytes of an `Encoding` back to its record.

Decoding makes only containers, dims, arrays, graphs, interp's own frozen records, and operators
with the functions that they hold.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import fields
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

import numpy as np

from interp.ir.dims import Dim, Expr, substitute, unknown_dim
from interp.ir.dtypes import STRING, UINT8, Array, DType, dtype_named
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.registry import find_operator
from interp.program.encoding import (
    ALIGNMENT,
    HEADER_BYTES,
    MAGIC,
    Scope,
    is_of_operators,
    is_record,
    parameter_name,
)
from interp.program.view import Buffer
from interp.support.collector import collecting_seldom
from interp.support.errors import FormatError

_Record = TypeVar("_Record")
_Maker: TypeAlias = Callable[..., Any]
_NO_FILES: dict[str, memoryview] = {}


@collecting_seldom()
def decoded(
    data: bytes | memoryview,
    expected: type[_Record],
    outer: Scope | None = None,
    contents_of: Callable[[str], memoryview] = _NO_FILES.__getitem__,
) -> tuple[_Record, Scope]:
    """Invert `Encoding.to_bytes`. `contents_of` opens the files that its `locate` named."""
    view, scope = memoryview(data), Scope([], outer)
    end = HEADER_BYTES + int.from_bytes(view[len(MAGIC) : HEADER_BYTES], "little")
    own = _aligned_copy(view[end:])

    def array(file: str | None, offset: int, strides: Any, dtype: DType, shape: Any) -> Array:
        return np.ndarray(shape, dtype, own if file is None else contents_of(file), offset, strides)

    def outside(level: int, row: int) -> object:
        return scope.outers[level].objects[row]

    try:
        if view[: len(MAGIC)] != MAGIC:
            raise ValueError("they start differently")
        *table, root = json.loads(bytes(view[HEADER_BYTES:end]))
        _make_rows(table, scope.objects, {**_MAKERS, "array": array, "outer": outside})
        if not isinstance(record := scope.objects[root], expected):
            raise TypeError(f"they hold a {type(record).__name__}")
    except (AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
        raise FormatError(f"the bytes are not a whole program: {error}") from error
    return record, scope


def _make_rows(table: list[Any], made: list[Any], makers: dict[str, _Maker]) -> None:
    object_in = made.__getitem__
    for row in table:
        if type(row) is list:
            cells = map(object_in, row)
            tag = next(cells)
            made.append((makers.get(tag) or _record_maker(tag))(*cells))
        else:
            made.append(row)


def _aligned_copy(data: memoryview) -> memoryview:
    memory = np.empty(len(data) + ALIGNMENT, UINT8)
    aligned = memory[-memory.ctypes.data % ALIGNMENT :][: len(data)]
    aligned[:] = data
    return aligned.data.toreadonly()


def _dict(*cells: Any) -> dict[Any, Any]:
    return dict(zip(cells[::2], cells[1::2], strict=True))


def _dim_of_symbols(formula: Dim, *symbols: Expr) -> Dim:
    return substitute(formula, {parameter_name(i): each for i, each in enumerate(symbols)})


def _objects(shape: tuple[int, ...], *items: object) -> Array:
    array = np.array(items, STRING).reshape(shape)
    array.flags.writeable = False
    return array


def _node(op: Operator, name: str, origins: Any, is_own: bool, arity: int, *values: Any) -> Node:
    node = Node(op, values[:arity], values[arity:] if is_own else (), name, origins)
    if not is_own:
        node.outputs = list(values[arity:])
    return node


def _operator(name: str, attributes: dict[str, Any]) -> Operator:
    is_by_module = name.startswith("interp.") and "::" not in name
    kind = _named(name, _is_operator) if is_by_module else find_operator(name)
    if kind is None:
        raise LookupError(f"there is no operator {name}")
    return kind(**attributes)


def _is_operator(kind: Any) -> bool:
    return issubclass(kind, Operator)


def _function(name: str) -> Any:
    return _named(name, is_of_operators)


def _method(op: Operator, name: str) -> Any:
    if not isinstance(op, Operator):
        raise TypeError(f"{name} is not a method of an operator")
    return getattr(op, name)


_MAKERS: dict[str, _Maker] = {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "dict": _dict,
    "counter": lambda *cells: Counter(_dict(*cells)),
    "bytes": bytes.fromhex,
    "dim": lambda *terms: Expr(dict(terms)),
    "symbol": unknown_dim,
    "dim of symbols": _dim_of_symbols,
    "dtype": lambda name: dtype_named(name) if name.isidentifier() else np.dtype(name),
    "scalar": lambda array: array[()],
    "objects": _objects,
    "tensor type": TensorType,
    "buffer": Buffer,
    "value": Value,
    "node": _node,
    "graph": lambda *parts: Graph(*map(list, parts)),
    "operator": _operator,
    "partial": partial,
    "method": _method,
    "function": _function,
}


@cache
def _record_maker(tag: str) -> _Maker:
    kind = _named(tag, is_record)
    if issubclass(kind, tuple):
        return lambda *parts: tuple.__new__(kind, parts)
    names = [field.name for field in fields(kind)]

    if any(field.kw_only for field in fields(kind)):
        return lambda *parts: kind(**dict(zip(names, parts, strict=True)))
    return kind


@cache
def _named(name: str, is_allowed: Callable[[Any], bool]) -> Any:
    module, _, own = name.partition(":")
    if not (
        module.startswith("interp.") and is_allowed(found := getattr(import_module(module), own))
    ):
        raise TypeError(f"{name} is not one of its records")
    return found
