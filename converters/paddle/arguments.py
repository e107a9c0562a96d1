"""A translation's arguments, made from an operation by the annotations of its parameters.

Paddle may give a setting as an attribute, a tensor or a list of one-element tensors. A translation
sees no difference:

- `Tensor` and `list[Tensor]` take a slot as it is.
- `IntArray` and `Scalar` are tensors, and constant ones if they come from an attribute.
- `int`, `float`, `bool`, `str`, a `Literal`, `DType` and tuples are Python values. A tensor given
  for one must be constant.

A parameter keeps its default if its slot is empty, its attribute is missing, or its dtype is unset.
"""

import inspect
import typing
from collections.abc import Callable, Iterator
from functools import cache
from itertools import takewhile
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from interp.ir.dtypes import INT64, DType
from interp.ops.attributes import without_none
from interp.ops.tensor import Tensor, as_tensor, concat
from interp.support.errors import ModelError, UnsupportedError

from .context import Context
from .dtypes import is_unset, read_dtype
from .ignored import MODES, NEUTRAL
from .program import Reference
from .registry import Translation

IntArray: TypeAlias = Annotated[Tensor, "int64 of rank 1"]
Scalar: TypeAlias = Annotated[Tensor, "of rank 0: float64, int64 or bool if it was an attribute"]
Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]


class _Parameter(NamedTuple):
    name: str
    hint: Any
    required: bool
    positional: bool


def bind(translation: Translation, context: Context) -> dict[str, Any]:
    """Return the keyword arguments of `translation`. Refuse any input or attribute left unread."""
    operation, parameters = context.operation, _parameters(translation.function)
    renamed = {str(position): name for position, name in enumerate(_order(translation))}
    slots = [(renamed.get(k, k), Reference(names)) for k, names in operation.inputs.items()]
    given = [*slots, *operation.attributes.items()]
    unread = {name for name, _ in given} - translation.ignored - MODES - {"_"}
    arguments: dict[str, Any] = {}
    for name, hint, required, _ in parameters:
        found = list(_matches(name, translation.sources.get(name), given))
        unread.difference_update(key for key, _ in found)
        if hint is Context:
            arguments[name] = context
        elif found and not (hint == DType and is_unset(found[0][1])):
            key, value = found[0]
            if isinstance(value, Reference):
                value = [Tensor(context.scope.find(variable)) for variable in value.variables]
            arguments[name] = _convert(key, value, hint, context)
        elif required:
            raise ModelError(f"lacks its {translation.sources.get(name, name).split()[-1]}")
    if refused := [k for k, v in given if k in unread and (k not in NEUTRAL or NEUTRAL[k] != v)]:
        raise UnsupportedError(f"has the unknown input or attribute {', '.join(refused)}")
    return arguments


def leading_tensors(translation: Translation) -> int:
    """Return how many of PIR's inputs come before the first that is a setting."""
    hints = {p.name: p.hint for p in _parameters(translation.function)}
    data = takewhile(lambda name: hints.get(name) in (Tensor, list[Tensor]), _order(translation))
    return len(list(data))


def _order(translation: Translation) -> tuple[str, ...]:
    if translation.inputs is not None:
        return translation.inputs
    return tuple(p.name for p in _parameters(translation.function) if p.positional)


@cache
def _parameters(function: Callable[..., Any]) -> list[_Parameter]:
    return [
        _Parameter(
            p.name, without_none(p.annotation), p.default is p.empty, p.kind is not p.KEYWORD_ONLY
        )
        for p in inspect.signature(function, eval_str=True).parameters.values()
    ]


def _matches(
    name: str, sources: str | None, given: list[tuple[str, Any]]
) -> Iterator[tuple[str, Any]]:
    """Yield the slots and attributes that a parameter may take, best first."""
    if sources is not None:
        return (item for source in sources.split() for item in given if item[0] == source)
    spellings = (_normalised(name) + suffix for suffix in ("tensor", "tensorlist", ""))
    return (item for spelling in spellings for item in given if _normalised(item[0]) == spelling)


@cache
def _normalised(name: str) -> str:
    return name.replace("_", "").lower()


def _convert(name: str, value: Any, hint: Any, context: Context) -> Any:
    """Convert `value` to `hint`. A list holds tensors; an attribute's lists are tuples."""
    if hint == IntArray:
        parts = value if isinstance(value, list) else [_constant(name, value)]
        vectors = [(x if x.rank == 1 else x.reshape(-1)).astype(INT64) for x in parts]
        return vectors[0] if len(vectors) == 1 else concat(vectors, 0)
    if hint == Scalar:
        tensor = _single(name, value) if isinstance(value, list) else _constant(name, value)
        return tensor if tensor.rank == 0 else tensor.reshape()
    if hint in (Tensor, list[Tensor]):
        if not isinstance(value, list):
            raise ModelError(f"needs {name} to be an input, not an attribute")
        return _single(name, value) if hint is Tensor else value
    if isinstance(value, list):
        value = tuple(item for part in value for item in context.known(part, name).ravel().tolist())
    return _to_python(name, value, hint)


def _single(name: str, tensors: list[Tensor]) -> Tensor:
    if len(tensors) != 1:
        raise ModelError(f"needs one tensor as {name}, but has {len(tensors)}")
    return tensors[0]


def _constant(name: str, value: object) -> Tensor:
    items = value if isinstance(value, tuple) else (value,)
    array = np.array(value) if all(isinstance(item, int | float) for item in items) else None
    if array is None or array.dtype == object:
        raise ModelError(f"needs {name} to hold numbers, but it is {value!r}")
    return as_tensor(array)


def _to_python(name: str, value: Any, hint: Any) -> Any:
    kind, options = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is tuple:
        items = value if isinstance(value, tuple) else (value,)
        return tuple(_to_python(name, item, options[0]) for item in items)
    if isinstance(value, tuple) and len(value) == 1:
        (value,) = value
    if hint == DType:
        return read_dtype(value)
    if kind is Literal:
        if value not in options:
            allowed = ", ".join(map(repr, options))
            raise UnsupportedError(f"has {name}={value!r}, and only {allowed} are supported")
        return value
    whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    if whole and kind in (bool, int, float):  # PIR stores an axis as 1.0, and no size is a bool.
        return kind(value)
    if isinstance(value, kind):
        return value
    raise ModelError(f"needs {name} to be of type {kind.__name__}, but it is {value!r}")
