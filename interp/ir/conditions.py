"""What shape rules require of sizes.

A requirement that is certainly broken raises a `ShapeError`. One that the symbols leave open is
recorded, and a plan checks it before it runs.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from interp.ir.dims import Dim, Expr, at_least, differ, evaluate, maximum
from interp.ir.errors import ShapeError


class Condition(NamedTuple):
    """`dim == 0` if `exact`, else `dim >= 0`."""

    dim: Dim
    exact: bool

    def holds(self, sizes: Mapping[str, int]) -> bool:
        try:
            value = evaluate(self.dim, sizes)
        except (KeyError, ZeroDivisionError):
            return False
        return value == 0 if self.exact else value >= 0

    def opposite(self) -> "Condition":
        return Condition(maximum(self.dim, -self.dim) - 1 if self.exact else -self.dim - 1, False)


@dataclass
class Conditions:
    """The open requirements of one graph, in the order met."""

    sizes: Mapping[str, int] | None
    """The sizes of the run that a plan is being made for. Bets are placed on what is true of it."""
    found: dict[Condition, None] = field(default_factory=dict)


_current: ContextVar[Conditions | None] = ContextVar("conditions", default=None)


@contextmanager
def collecting_conditions(sizes: Mapping[str, int] | None = None) -> Iterator[Conditions]:
    """Record open requirements. Only a caller that will check them may give `sizes`."""
    conditions = Conditions(sizes)
    token = _current.set(conditions)
    try:
        yield conditions
    finally:
        _current.reset(token)


def require_equal(a: Dim, b: Dim, what: str) -> Dim:
    """Require `a == b`, and return the plainer of the two. `what` names both, as a plural."""
    if a == b:
        return a
    if differ(a, b):
        raise ShapeError(f"{what} must be equal: {a} ≠ {b}", a, b)
    _record(Condition(a - b, exact=True))
    return min(a, b, key=_complexity)


def require_at_least(dim: Dim, least: Dim, what: str) -> None:
    if at_least(least, dim + 1):
        raise ShapeError(f"{what} must be at least {least}, but is {dim}", dim)
    if not at_least(dim, least):
        _record(Condition(dim - least, exact=False))


def require_divisible(dim: Dim, divisor: Dim, what: str) -> Dim:
    """Require that `divisor` divides `dim`, and return the quotient."""
    if divisor == 0 or differ(remainder := dim % divisor, 0):
        raise ShapeError(f"{what} must be a multiple of {divisor}, but is {dim}", dim)
    if remainder != 0:
        _record(Condition(remainder, exact=True))
    return dim // divisor


def assume_equal(a: Dim, b: Dim) -> Dim | None:
    """Bet that `a == b` where that is likely but not required; None if no bet may be made.

    A run that loses a bet is planned again for its own sizes.
    """
    return min(a, b, key=_complexity) if a == b or _bet(Condition(a - b, exact=True)) else None


def assume_at_least(dim: Dim, least: Dim) -> bool:
    """Bet that `dim >= least`, as `assume_equal` does. False if no bet may be made."""
    return at_least(dim, least) or _bet(Condition(dim - least, exact=False))


def _bet(condition: Condition) -> bool:
    """A refusal is recorded too, so a plan serves only sizes for which it would be made alike.

    Otherwise the last bits of a result would depend on which sizes came first.
    """
    conditions = _current.get()
    if conditions is None or conditions.sizes is None:
        return False
    is_won = condition.holds(conditions.sizes)
    outcome = condition if is_won else condition.opposite()
    if isinstance(outcome.dim, Expr) and outcome.holds(conditions.sizes):
        _record(outcome)
    return is_won


def may_assume() -> bool:
    """Whether a plan is being made. It answers a `ShapeError` too by planning for exact sizes."""
    conditions = _current.get()
    return conditions is not None and conditions.sizes is not None


def _record(condition: Condition) -> None:
    if conditions := _current.get():
        conditions.found[condition] = None


def _complexity(dim: Dim) -> tuple[int, int]:
    if not isinstance(dim, Expr):
        return 0, 0
    return 1, sum(1 + len(atom.args) for monomial in dim.terms for atom in monomial)
