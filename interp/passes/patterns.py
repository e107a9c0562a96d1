"""Patterns over graphs, written as formulas: `X / Op(Sqrt, Y + 1)`.

A pattern that occurs twice in a formula stands for one value. So a `Var` that is repeated is the
same operand each time, and a rule can ask a match for the value of any part of its formula.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Generic, TypeAlias, TypeVar, cast

from interp.ir.dtypes import Array, dtype_name
from interp.ir.graph import Node, Value
from interp.ops.elementwise.arithmetic import Add, Div, Mul, Neg, Pow, Sub
from interp.ops.linalg.matmul import MatMul
from interp.ops.operator import Operator
from interp.ops.tensor import Tensor

_Operator = TypeVar("_Operator", bound=Operator)
_Bound: TypeAlias = "dict[Pattern, Value | None]"
Term: TypeAlias = "Pattern | float"
"""Where a pattern is expected, a number stands for a constant that is exactly that number."""

_COMMUTATIVE = (Add, Mul)
_PRECISION = {"bfloat16": 2**-8, "float16": 2**-11, "float32": 1e-6, "float64": 1e-15}
"""How far a constant may be from its true value. Those in float32 are often typed to six digits."""


class Pattern:
    roots: tuple[type[Operator], ...] = ()
    """The operators that can produce a value which matches; none if the pattern does not say."""

    def bind(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
        """Each way to match `value` that agrees with what is bound already."""
        raise NotImplementedError

    def match(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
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


class Var(Pattern):
    """Any value. Subclasses are choosier."""

    def accepts(self, value: Value | None) -> bool:
        return value is not None

    def bind(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
        if self.accepts(value):
            yield bound | {self: value}


class Absent(Var):
    """An optional input that is left out."""

    def accepts(self, value: Value | None) -> bool:
        return value is None


class Single(Var):
    """A tensor of one element, of any rank."""

    def accepts(self, value: Value | None) -> bool:
        return value is not None and value.tensor.size == 1


class Constant(Var):
    def accepts(self, value: Value | None) -> bool:
        return value is not None and value.constant is not None


class Number(Var):
    """A constant of one element, of any rank: `wanted`, if that is given."""

    def __init__(self, wanted: float | None = None) -> None:
        self.wanted = wanted

    def accepts(self, value: Value | None) -> bool:
        array = None if value is None else value.constant
        return array is not None and array.size == 1 and self.holds(array)

    def holds(self, array: Array) -> bool:
        return self.wanted is None or bool(array.item() == self.wanted)


class Near(Number):
    """A number that is `wanted` as nearly as its dtype can tell."""

    wanted: float

    def holds(self, array: Array) -> bool:
        tolerance = _PRECISION.get(dtype_name(array.dtype), 0)
        return math.isclose(float(array.item()), self.wanted, rel_tol=tolerance)


class Either(Pattern):
    """Alternatives, tried in order. So `X * Y | X` makes the product optional."""

    def __init__(self, *options: Pattern) -> None:
        self.options = options
        if all(option.roots for option in options):
            self.roots = tuple({root: None for option in options for root in option.roots})

    def bind(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
        for option in self.options:
            for found in option.match(value, bound):
                yield found | {self: value}

    def match(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
        hopeless = self.roots and not _is_made_by(value, self.roots)
        return iter(()) if hopeless else super().match(value, bound)


class Op(Pattern, Generic[_Operator]):
    """The only result of a node whose leading inputs match `operands`."""

    def __init__(self, kind: type[_Operator], *operands: Term) -> None:
        self.roots = (kind,)
        patterns = [each if isinstance(each, Pattern) else Number(each) for each in operands]
        self.orders = [patterns, patterns[::-1]] if kind in _COMMUTATIVE else [patterns]

    def bind(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
        assert value and value.producer
        for patterns in self.orders:
            for found in _match_all(patterns, value.producer.inputs, bound):
                yield found | {self: value}

    def match(self, value: Value | None, bound: _Bound) -> Iterator[_Bound]:
        return super().match(value, bound) if _is_made_by(value, self.roots) else iter(())


def _is_made_by(value: Value | None, kinds: tuple[type[Operator], ...]) -> bool:
    node = value.producer if value else None
    return node is not None and isinstance(node.op, kinds) and len(node.outputs) == 1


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
        """Whether `part` is in the alternatives that matched, and not an absent input."""
        return self._bound.get(part) is not None

    def __getitem__(self, part: Pattern) -> Tensor:
        value = self._bound[part]
        assert value
        return Tensor(value)

    def get(self, part: Pattern) -> Tensor | None:
        value = self._bound.get(part)
        return Tensor(value) if value else None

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


def matches(pattern: Pattern, value: Value) -> Iterator[Match]:
    return map(Match, pattern.match(value, {}))
