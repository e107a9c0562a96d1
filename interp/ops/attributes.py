"""Building operators from untrusted attributes, checked against their annotations."""

import types
import typing
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, TypeVar

import numpy as np

from interp.ir.dtypes import DType
from interp.ops.literals import as_dtype
from interp.ops.operator import Operator
from interp.support.errors import ModelError, UnsupportedError

_Op = TypeVar("_Op", bound=Operator)


def make_operator(cls: type[_Op], attributes: Mapping[str, object]) -> _Op:
    """Build `cls`, converting each attribute to its declared type. Refuse unknown ones."""
    hints = attribute_types(cls)
    if unknown := attributes and sorted(attributes.keys() - hints.keys()):
        raise UnsupportedError(
            f"has the unknown attribute {', '.join(unknown)}; "
            f"it takes {', '.join(hints) or 'no attributes'}"
        )
    if missing := [name for name in hints if name not in attributes and not hasattr(cls, name)]:
        raise ModelError(f"lacks the attribute {', '.join(missing)}")
    op = cls(**{name: _convert(name, value, hints[name]) for name, value in attributes.items()})
    op.check_attributes()
    return op


def operator_from_python(cls: type[_Op], attributes: Mapping[str, object]) -> _Op:
    """Call `make_operator`, accepting lists, NumPy scalars, dtype names and None too."""
    hints = attribute_types(cls)
    given = {
        name: as_dtype(value) if hints.get(name) == DType else _as_plain_python(value)
        for name, value in attributes.items()
        if value is not None
    }
    return make_operator(cls, given)


def _as_plain_python(value: object) -> object:
    if isinstance(value, list | tuple):
        return tuple(map(_as_plain_python, value))
    return value.item() if isinstance(value, np.generic) else value


def _attribute_types(cls: type[Operator]) -> dict[str, Any]:
    """Return the annotation of each attribute, without any `| None`."""
    hints = typing.get_type_hints(cls)
    return {name: without_none(hints[name]) for name in cls.attribute_names}


attribute_types = typing.cast(Callable[[type[Operator]], dict[str, Any]], cache(_attribute_types))


def without_none(hint: Any) -> Any:
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        (hint,) = (option for option in typing.get_args(hint) if option is not types.NoneType)
    return hint


def _convert(name: str, value: object, hint: Any) -> object:
    kind, options = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is Literal:
        if (value := _convert(name, value, type(options[0]))) in options:
            return value
        allowed = ", ".join(map(repr, options))
        raise UnsupportedError(f"has {name}={value!r}, and only {allowed} are supported")
    if kind is tuple and isinstance(value, tuple | list):
        return tuple(_convert(name, item, options[0]) for item in value)
    if kind is np.ndarray and isinstance(value, tuple):
        first = value[0] if value else 0.0
        return np.array(value, {float: np.float32, int: np.int64}.get(type(first), object))
    if kind in (bool, int, float) and isinstance(value, int):
        return kind(value)
    if isinstance(value, kind):
        return value
    raise ModelError(f"needs {name} to be of type {kind.__name__}, not {type(value).__name__}")
