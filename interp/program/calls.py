"""Calls as data: how a program names work that waits for linking, or for the sizes of a run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

from interp.ir.dims import Expr, evaluate

Sizes: TypeAlias = Mapping[str, int]
"""The size of each symbol in a run."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_functions: dict[str, Callable[..., Any]] = {}


def named(function: _Function) -> _Function:
    """Let programs refer to a function by its name. They can call no others."""
    _functions[_name_of(function)] = function
    return function


def function_named(name: str) -> Callable[..., Any]:
    """Return a `named` function, importing its module if need be."""
    if name not in _functions and name.startswith("interp."):
        import_module(name.partition(":")[0])
    return _functions[name]


def _name_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__}:{function.__qualname__}"


@dataclass(frozen=True, eq=False)
class Call:
    """A named function and its arguments: plain data, dims, constant arrays or other calls."""

    function: str
    arguments: tuple[Any, ...]

    @staticmethod
    def of(function: Callable[..., Any], *arguments: Any) -> Call:
        name = _name_of(function)
        assert name in _functions, f"{name} is not marked as @named"
        return Call(name, arguments)


@dataclass(frozen=True)
class Derived:
    """One of the integers that a tiling function computes from dims."""

    call: Call
    index: int


@lru_cache(maxsize=1024, typed=True)  # Layers that are alike share a call, which is made once.
def derive(function: Callable[..., Any], count: int, *arguments: Any) -> tuple[Derived, ...]:
    """Return the `count` results that a named tiling function will have for a run's sizes."""
    call = Call.of(function, *arguments)
    return tuple(Derived(call, index) for index in range(count))


class Evaluator:
    """Evaluates dims and calls, also inside tuples, for one set of sizes and once each."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self._known: dict[Expr | Call, Any] = {}

    def __call__(self, item: Any) -> Any:
        kind = type(item)
        if kind is Expr or kind is Call:
            if (value := self._known.get(item)) is None:
                value = evaluate(item, self.sizes) if kind is Expr else self.call(item)
                self._known[item] = value
            return value
        if kind is Derived:
            return self(item.call)[item.index]
        if isinstance(item, tuple):
            return tuple.__new__(kind, map(self, item))
        return item

    def call(self, call: Call, *more: Any) -> Any:
        """Make a call, with `more` arguments appended."""
        return function_named(call.function)(*map(self, call.arguments), *more)
