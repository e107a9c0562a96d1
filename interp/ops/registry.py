"""The table of operators, by name."""

from __future__ import annotations

import importlib
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from interp.support.errors import ModelError

if TYPE_CHECKING:
    from interp.ops.operator import Operator

_Class = TypeVar("_Class", bound="type[Operator]")
_operators: dict[str, type[Operator]] = {}
_custom: dict[str, type[Operator]] = {}


def operator(cls: _Class) -> _Class:
    """Make an operator available to model files, as `Name` or `domain::Name`."""
    key = qualified_name(cls.domain, cls.name)
    if key in _operators:
        raise ValueError(f"the operator {key} is already defined")
    _operators[key] = cls
    return cls


def define_custom(cls: type[Operator]) -> None:
    """Register a user's operator, which may replace any but a built-in one."""
    key = qualified_name(cls.domain, cls.name)
    if key in all_operators():
        raise ModelError(f"{key} is built in, and cannot be replaced")
    _custom[key] = cls


def custom_operators() -> dict[str, type[Operator]]:
    return dict(_custom)


def qualified_name(domain: str, name: str) -> str:
    return f"{domain}::{name}" if domain else name


def find_operator(key: str) -> type[Operator] | None:
    if key not in _operators:
        _import_families()
    return _operators.get(key) or _custom.get(key)


def all_operators() -> dict[str, type[Operator]]:
    _import_families()
    return dict(sorted(_operators.items()))


@cache
def _import_families() -> None:
    import pkgutil

    package = importlib.import_module(__package__)
    for module in pkgutil.walk_packages(package.__path__, f"{__package__}."):
        if module.name.count(".") > __name__.count("."):  # Operators lie in subfolders.
            importlib.import_module(module.name)
