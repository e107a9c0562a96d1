"""Expressions: fused elementwise arithmetic on views, and the epilogues of other kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from interp.ir.dtypes import DType
from interp.program.view import View


@dataclass(frozen=True, eq=False)
class Apply:
    """A call of a backend's elementwise function. Most are named after their operator."""

    function: str
    dtype: DType
    arguments: tuple[Expression, ...]


@dataclass(frozen=True)
class Accumulator:
    """What a kernel has computed but not yet stored, such as a GEMM's element."""

    dtype: DType


Leaf: TypeAlias = View | Accumulator
Expression: TypeAlias = Apply | Leaf


@dataclass(frozen=True)
class Epilogue:
    """The elementwise operators that follow a kernel: an expression of its `Accumulator`."""

    expression: Expression

    @property
    def dtype(self) -> DType:
        """The dtype that is stored, which need not be the accumulator's."""
        return self.expression.dtype

    @property
    def operands(self) -> list[View]:
        return linearised(self.expression).views

    def __call__(self, value: Expression) -> Expression:
        """Return the expression, with `value` in place of the accumulator."""
        return _substituted(self.expression, lambda x: x if isinstance(x, View) else value, {})

    def after(self, first: Expression) -> Epilogue:
        """Return an epilogue that computes `first`, such as a bias, and then this one of it."""
        return Epilogue(self(first))


class Term(NamedTuple):
    """An `Apply` in a list. Its arguments count through the leaves, then the earlier terms."""

    function: str
    dtype: DType
    arguments: tuple[int, ...]


class Linearised(NamedTuple):
    """An expression as straight-line code. The result is the last term, or the only leaf."""

    leaves: list[Leaf]
    terms: tuple[Term, ...]

    @property
    def views(self) -> list[View]:
        return [leaf for leaf in self.leaves if isinstance(leaf, View)]


def linearised(expression: Expression, *first: Leaf) -> Linearised:
    """List the distinct leaves of `expression`, starting with `first`, and then its terms."""
    leaves = dict.fromkeys(first)
    applications: dict[Apply, None] = {}
    _collect(expression, leaves, applications)
    index = {item: i for i, item in enumerate([*leaves, *applications])}
    terms = (Term(a.function, a.dtype, tuple(index[x] for x in a.arguments)) for a in applications)
    return Linearised(list(leaves), tuple(terms))


def _collect(item: Expression, leaves: dict[Leaf, None], applications: dict[Apply, None]) -> None:
    if not isinstance(item, Apply):
        leaves[item] = None
    elif item not in applications:
        for argument in item.arguments:
            _collect(argument, leaves, applications)
        applications[item] = None


def with_views(expression: Expression, change: Callable[[View], Expression]) -> Expression:
    """Return `expression` with each view changed. What occurs twice is still computed once."""
    return _substituted(expression, lambda x: change(x) if isinstance(x, View) else x, {})


def _substituted(
    item: Expression, change: Callable[[Leaf], Expression], done: dict[Expression, Expression]
) -> Expression:
    if item not in done:
        if isinstance(item, Apply):
            arguments = tuple(_substituted(each, change, done) for each in item.arguments)
            done[item] = Apply(item.function, item.dtype, arguments)
        else:
            done[item] = change(item)
    return done[item]


def converted(expression: Expression, dtype: DType) -> Expression:
    return expression if expression.dtype == dtype else Apply("Cast", dtype, (expression,))
