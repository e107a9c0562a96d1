"""Fused elementwise arithmetic on views."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from interp.ir.dtypes import DType
from interp.lowering.view import View


class Term(NamedTuple):
    """Its arguments count through the formula's inputs, and then through the terms before it."""

    function: str
    dtype: DType
    arguments: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Apply:
    """One of a backend's elementwise functions. Most are named after their operator."""

    function: str
    dtype: DType
    arguments: tuple[Expression, ...]


Expression: TypeAlias = Apply | View


def linearised(expression: Expression, *first: View) -> tuple[list[View], tuple[Term, ...]]:
    """The distinct views that `expression` reads, `first` first, and its terms."""
    views = dict.fromkeys(first)
    applications: dict[Apply, None] = {}
    _collect(expression, views, applications)
    index = {item: i for i, item in enumerate([*views, *applications])}
    terms = (Term(a.function, a.dtype, tuple(index[x] for x in a.arguments)) for a in applications)
    return list(views), tuple(terms)


def _collect(item: Expression, views: dict[View, None], applications: dict[Apply, None]) -> None:
    """Add each part of `item` after its arguments."""
    if isinstance(item, View):
        views[item] = None
    elif item not in applications:
        for argument in item.arguments:
            _collect(argument, views, applications)
        applications[item] = None


def allow_in_place(result: View, operands: Sequence[View]) -> None:
    """The result may overwrite an operand that is read only where the result is written."""
    uses = Counter(view.buffer for view in operands)
    result.buffer.donors += [
        view.buffer
        for view in operands
        if uses[view.buffer] == 1
        and view.dtype.itemsize == result.dtype.itemsize
        and (view.strides, view.offset) == (result.strides, result.offset)
    ]
