"""The registry of translations, which the modules of `operators/` fill.

A translation is a function from a Paddle operator's inputs and attributes to `Tensor`s.
`arguments.py` says how its annotations shape its arguments.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from .program import Format

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Translation:
    function: Callable[..., Any]
    inputs: tuple[str, ...] | None
    """PIR's inputs in order. None stands for the function's positional parameters."""
    outputs: tuple[str, ...]
    """The slots of the function's results. PIR's are numbered, and need no list."""
    sources: dict[str, str]
    ignored: set[str]


_table: dict[tuple[Format, str], Translation] = {}


def desc(
    *names: str, outputs: str = "Out", ignore: str = "", **sources: str
) -> Callable[[_Function], _Function]:
    """Register a translation for ProgramDesc. Lists of names are separated by spaces.

    The parameter `starts` takes the first that is given of the slots `StartsTensor`,
    `StartsTensorList` and `Starts` and the attribute `starts`, in any case and with or without
    underscores. `sources` lists other names for a parameter, best first. `ignore` lists the slots
    and attributes that cannot change the result.
    """
    return _register("desc", names, (), outputs, ignore, sources)


def pir(
    *names: str, inputs: str | None = None, ignore: str = "", **sources: str
) -> Callable[[_Function], _Function]:
    """Register a translation for PIR, also for the in-place variants, which end in `_`.

    Their inputs go to the function's positional parameters, or to those that `inputs` lists, where
    `_` skips one. Attributes are found as by `desc`.
    """
    order = None if inputs is None else tuple(inputs.split())
    return _register("pir", names, order, "", ignore, sources)


def both(
    *names: str, inputs: str | None = None, outputs: str = "Out", ignore: str = "", **sources: str
) -> Callable[[_Function], _Function]:
    """Combine `desc` and `pir`, for operators that have the same names in both formats."""
    for_desc = desc(*names, outputs=outputs, ignore=ignore, **sources)
    return lambda function: for_desc(pir(*names, inputs=inputs, ignore=ignore, **sources)(function))


def _register(
    format_: Format,
    names: tuple[str, ...],
    inputs: tuple[str, ...] | None,
    outputs: str,
    ignore: str,
    sources: dict[str, str],
) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        entry = Translation(function, inputs, (*outputs.split(),), sources, {*ignore.split()})
        for name in names:
            if _table.setdefault((format_, name), entry) is not entry:
                raise ValueError(f"the {format_} operator {name} already has a translation")
        return function

    return register


def find_translation(format_: Format, name: str) -> Translation | None:
    table = all_translations()
    out_of_place = name.removesuffix("_") if format_ == "pir" else name
    return table.get((format_, name)) or table.get((format_, out_of_place))


@cache
def all_translations() -> dict[tuple[Format, str], Translation]:
    for path in sorted(Path(__file__).with_name("operators").glob("[a-z]*.py")):
        importlib.import_module(f"{__package__}.operators.{path.stem}")
    return _table
