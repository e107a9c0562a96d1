"""Patterns over graphs, written as formulas: `X / Op(Sqrt, Y + 1)`.

A pattern that occurs twice in a formula stands for one value. So a `Var` that is repeated is the
same operand each time, and a rewrite can ask a match for the value of any part of its formula.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeAlias, TypeVar, cast

from interp.ir.dtypes import Array
from interp.ir.graph import Node, Value
from interp.ops.elementwise.arithmetic import Add, Div, Mul, Neg, Pow, Sub
from interp.ops.elementwise.functions import Reciprocal
from interp.ops.linalg.matmul import MatMul
from interp.ops.operator import Operator
from interp.ops.reduction.reduce import Reduction
from interp.ops.tensor import Tensor

_Operator = TypeVar("_Operator", bound=Operator)
_Bound: TypeAlias = "dict[Pattern, Value | None]"
Term: TypeAlias = "Pattern | float"
"""A pattern, or a number that stands for a constant of exactly that value."""


class Pattern:
    roots: tuple[type[Operator], ...] = ()
    """The operators that can produce a value which matches; none if the pattern does not say."""

    def bind(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
        """Yield each way to extend `bound` so that this unbound pattern matches `value`."""
        raise NotImplementedError

    def match(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
        node = value.producer if value else None
        if self.roots and not (node and isinstance(node.op, self.roots) and len(node.outputs) == 1):
            return iter(())
        if self in bound:
            return iter([bound] if bound[self] is value else [])
        return self.bind(value, bound)

    def __add__(self, other: Term) -> Op[Add]:
        return Op(Add, self, other)

    def __sub__(self, other: Term) -> Op[Sub]:
        return Op(Sub, self, other)

    def __mul__(self, other: Term) -> Op[Mul]:
        return Op(Mul, self, other)

    def __truediv__(self, other: Term) -> Op[Div]:
        return Op(Div, self, other)

    def __rtruediv__(self, other: Term) -> Op[Div]:
        return Op(Div, other, self)

    def __pow__(self, other: Term) -> Op[Pow]:
        return Op(Pow, self, other)

    def __matmul__(self, other: Term) -> Op[MatMul]:
        return Op(MatMul, self, other)

    def __neg__(self) -> Op[Neg]:
        return Op(Neg, self)

    def __or__(self, other: Pattern) -> Either:
        return Either(self, other)

    def square(self) -> Pattern:
        return self**2 | self * self

    def reciprocal(self) -> Pattern:
        return Op(Reciprocal, self) | 1 / self


class Var(Pattern):
    """Any value for which `accepts` is true."""

    def __init__(self, accepts: Callable[[Value], bool] = lambda value: True) -> None:
        self.accepts = accepts

    def bind(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
        if value and self.accepts(value):
            yield bound | {self: value}


class Absent(Pattern):
    """An optional input that is left out."""

    def bind(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
        if value is None:
            yield bound | {self: value}


class Constant(Var):
    def __init__(self, accepts: Callable[[Array], bool] = lambda array: True) -> None:
        super().__init__(lambda value: value.constant is not None and accepts(value.constant))


class Number(Constant):
    """A constant of one element, of any rank: `wanted`, if that is given."""

    def __init__(self, wanted: float | None = None) -> None:
        super().__init__(lambda array: array.size == 1 and wanted in (None, array.item()))


class Either(Pattern):
    """Alternatives, tried in order. So `X * Y | X` makes the factor optional."""

    def __init__(self, *options: Pattern) -> None:
        self.options = options
        if all(option.roots for option in options):
            self.roots = tuple({root: None for option in options for root in option.roots})

    def bind(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
        for option in self.options:
            for found in option.match(value, bound):
                yield found | {self: value}


class Op(Pattern, Generic[_Operator]):
    """The only result of a node whose leading inputs match `operands`."""

    def __init__(self, kind: type[_Operator], *operands: Term) -> None:
        self.roots = (kind,)
        patterns = [each if isinstance(each, Pattern) else Number(each) for each in operands]
        self.orders = [patterns, patterns[::-1]] if kind in (Add, Mul) else [patterns]

    def bind(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
        assert value and value.producer
        for patterns in self.orders:
            for found in _match_all(patterns, value.producer.inputs, bound):
                yield found | {self: value}


def _match_all(
    patterns: Sequence[Pattern], values: Sequence[Value | None], bound: _Bound
) -> Iterator[_Bound]:
    for found in patterns[0].match(values[0] if values else None, bound):
        yield from _match_all(patterns[1:], values[1:], found) if patterns[1:] else [found]


class Match:
    """What each part of a pattern stands for in a graph."""

    def __init__(self, bound: _Bound) -> None:
        self._bound = bound
        matched = (value for part, value in bound.items() if value and isinstance(part, Op))
        self.nodes = list({value.producer: None for value in matched if value.producer})
        """The nodes that the pattern covers, in running order."""

    def __contains__(self, part: Pattern) -> bool:
        """Return whether `part` matched a value."""
        return self._bound.get(part) is not None

    def __getitem__(self, part: Pattern) -> Tensor:
        value = self._bound[part]
        assert value
        return Tensor(value)

    def get(self, part: Pattern) -> Tensor | None:
        return Tensor(value) if (value := self._bound.get(part)) else None

    def array(self, part: Pattern) -> Array:
        array = self[part].constant
        assert array is not None
        return array

    def number(self, part: Number, default: float) -> float:
        return float(self.array(part).item()) if part in self else default

    def node(self, part: Pattern) -> Node:
        node = self[part].value.producer
        assert node
        return node

    def op(self, part: Op[_Operator]) -> _Operator:
        return cast(_Operator, self.node(part).op)

    def inputs(self, part: Pattern) -> list[Tensor | None]:
        return [Tensor(value) if value else None for value in self.node(part).inputs]

    def reduced_axes(self) -> tuple[int, ...]:
        """Return the axes that all matched reductions reduce and keep; none if they disagree."""
        found = {reduced_axes(node) for node in self.nodes if isinstance(node.op, Reduction)}
        return found.pop() if len(found) == 1 else ()


def reduced_axes(node: Node) -> tuple[int, ...]:
    """Return the axes that a reduction reduces, or none unless it keeps them."""
    op, (x, *axes) = node.op_as(Reduction), (value.tensor for value in node.operands)
    return op.axes(x.rank, axes[0] if axes else None) if op.keepdims else ()


def matches(pattern: Pattern, value: Value) -> Iterator[Match]:
    return map(Match, pattern.match(value, {}))
