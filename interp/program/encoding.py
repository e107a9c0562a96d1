"""Records as bytes, without pickle: a table in JSON, followed by the arrays.

Each row of the table is `[tag, *fields]`, and names earlier rows as `[number]`. Reading makes only
tuples, dims, arrays, interp's own frozen records, and operators with the functions that they hold.
"""

import json
from collections.abc import Callable, Hashable
from dataclasses import fields, is_dataclass
from functools import partial
from importlib import import_module
from types import FunctionType, MethodType
from typing import Any, TypeVar

import numpy as np

from interp.ir.dims import Expr
from interp.ir.dtypes import STRING, UINT8, Array, dtype_name, dtype_named
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.registry import find_operator, qualified_name
from interp.program.view import Buffer
from interp.support.errors import FormatError

_Record = TypeVar("_Record")
_MAGIC = b"interp program\n\0"
_HEADER = len(_MAGIC) + 8
_ALIGNMENT = 64
_SEQUENCES: dict[str, Any] = {"tuple": tuple, "list": list}


class Encoding:
    """A record as a table and a list of arrays. Equal records have equal encodings."""

    def __init__(self, record: object) -> None:
        self._rows: dict[str, int] = {}
        self._arrays: list[Array] = []
        self._size = 0
        self._seen: dict[Hashable, tuple[object, list[int]]] = {}
        """Each object's reference. The object is kept, so that no other takes its identity."""
        self._reference(record)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Encoding)
            and self._rows == other._rows
            and all(map(np.array_equal, map(bytes_of, self._arrays), map(bytes_of, other._arrays)))
        )

    __hash__ = None  # type: ignore[assignment]

    def to_bytes(self) -> bytes:
        table = f"[{','.join(self._rows)}]".encode()
        table += b" " * (-(_HEADER + len(table)) % _ALIGNMENT)
        parts: list[Any] = [_MAGIC, len(table).to_bytes(8, "little"), table]
        for array in self._arrays:
            parts += bytes_of(array), bytes(-array.nbytes % _ALIGNMENT)
        return b"".join(parts)

    def _reference(self, item: Any) -> Any:
        if item is None or type(item) in (bool, int, float, str):
            return item
        is_array = isinstance(item, np.ndarray)
        key = (item.ctypes.data, item.dtype, item.shape, item.strides) if is_array else id(item)
        if key not in self._seen:
            row = json.dumps(self._row(item), separators=(",", ":"))
            self._seen[key] = item, [self._rows.setdefault(row, len(self._rows))]
        return self._seen[key][1]

    def _row(self, item: Any) -> list[Any]:
        tag, parts = self._parts(item)
        return [tag, *map(self._reference, parts)]

    def _parts(self, item: Any) -> tuple[str, Any]:
        kind = type(item)
        if kind in _SEQUENCES.values():
            return kind.__name__, item
        if kind is dict:
            return "dict", item.items()
        if kind is Expr:
            return "dim", sorted(item.terms.items(), key=repr)
        if kind is Buffer:  # Two buffers that look alike are still two.
            return "buffer", (item.kind, item.dtype, item.size, len(self._rows))
        if kind is TensorType:
            return "tensor type", (item.dtype, item.dims, item.value, item.symbolic)
        if isinstance(item, np.dtype):
            return "dtype", [item.str if item.kind in "SU" else dtype_name(item)]
        if isinstance(item, np.generic):
            return "scalar", [np.asarray(item)]
        if isinstance(item, np.ndarray):
            return self._array_parts(item)
        if isinstance(item, Operator):
            key = qualified_name(item.domain, item.name)
            name = key if find_operator(key) is kind else _name_of(kind)
            if name != key and not hasattr(import_module(kind.__module__), kind.__name__):
                raise TypeError(f"the operator {key} was defined again, and is no longer known")
            return "operator", (name, item.set_attributes())
        if kind is partial and not item.keywords:  # A `Deferred` operator holds the next three.
            return "partial", (item.func, *item.args)
        if kind is MethodType and isinstance(item.__self__, Operator):
            return "method", (item.__self__, item.__name__)
        if _is_of_operators(item) and item.__name__ == item.__qualname__:
            return "function", [_name_of(item)]
        if not _is_record(kind):
            raise TypeError(f"a program holds only plain data, which {item!r} is not")
        own = item if isinstance(item, tuple) else [getattr(item, f.name) for f in fields(item)]
        return _name_of(kind), own

    def _array_parts(self, array: Array) -> tuple[str, Any]:
        if array.dtype == STRING:
            return "objects", (array.shape, *array.flat)
        self._arrays.append(array)
        offset = self._size
        self._size += array.nbytes + -array.nbytes % _ALIGNMENT
        return "array", (array.shape, array.dtype, offset)


def decoded(data: bytes | memoryview, expected: type[_Record]) -> _Record:
    """Invert `Encoding.to_bytes`."""
    view = memoryview(data).toreadonly()
    end = _HEADER + int.from_bytes(view[len(_MAGIC) : _HEADER], "little")
    made: list[Any] = []
    try:
        if view[: len(_MAGIC)] != _MAGIC:
            raise ValueError("they start differently")
        for tag, *row in json.loads(bytes(view[_HEADER:end])):
            made.append(_made(tag, [made[x[0]] if type(x) is list else x for x in row], view[end:]))
        if not isinstance(made[-1], expected):
            raise TypeError(f"they hold a {type(made[-1]).__name__}")
    except (AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
        raise FormatError(f"the bytes are not a whole program: {error}") from error
    return made[-1]


def _made(tag: str, parts: list[Any], arrays: memoryview) -> Any:
    match tag:
        case "tuple" | "list":
            return _SEQUENCES[tag](parts)
        case "dict":
            return dict(parts)
        case "dim":
            return Expr(dict(parts))
        case "buffer":
            return Buffer(*parts[:-1])
        case "dtype":
            return dtype_named(parts[0]) if parts[0].isidentifier() else np.dtype(parts[0])
        case "tensor type":
            return TensorType(*parts)
        case "scalar":
            return parts[0][()]
        case "objects":
            return np.broadcast_to(np.array(parts[1:], STRING).reshape(parts[0]), parts[0])
        case "array":
            return np.ndarray(parts[0], parts[1], arrays, parts[2])
        case "operator":
            return (find_operator(parts[0]) or _named(parts[0], _is_operator))(**parts[1])
        case "partial":
            return partial(parts[0], *parts[1:])
        case "method" if isinstance(parts[0], Operator):
            return getattr(*parts)
        case "function":
            return _named(parts[0], _is_of_operators)
    kind = _named(tag, _is_record)
    if issubclass(kind, tuple):
        return kind(*parts)
    return kind(**{field.name: part for field, part in zip(fields(kind), parts, strict=True)})


def _is_record(kind: Any) -> bool:
    is_frozen = is_dataclass(kind) and getattr(kind, "__dataclass_params__").frozen  # noqa: B009
    return (is_frozen or hasattr(kind, "_fields")) and kind.__module__.startswith("interp.")


def _is_operator(kind: Any) -> bool:
    return issubclass(kind, Operator)


def _is_of_operators(function: Any) -> bool:
    return isinstance(function, FunctionType) and function.__module__.startswith("interp.ops.")


def _name_of(kind: Any) -> str:
    return f"{kind.__module__}:{kind.__name__}"


def _named(name: str, is_allowed: Callable[[Any], bool]) -> Any:
    module, _, own = name.partition(":")
    if not (
        module.startswith("interp.") and is_allowed(found := getattr(import_module(module), own))
    ):
        raise TypeError(f"{name} is not one of its records")
    return found


def bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(UINT8)
