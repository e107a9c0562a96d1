"""Symbolic sizes.

A dim is an `int` or an `Expr`: a polynomial over symbols, floor divisions, minima and maxima, kept
in one canonical form so that `==` compares meanings in all but rare cases. A symbol stands for a
size of at least 1. A run in which one would be 0 is inferred again, with that 0 as a constant.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from interp.support.limits import SIZE_TERMS

_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"//": operator.floordiv, "min": min, "max": max}
_UNKNOWN_PREFIX = "?"
_unknown_ids = itertools.count(1)
_remembered = lru_cache(maxsize=4096)
"""Each layer of a model does the same few sums, and asks the same few questions."""


class _Atom(NamedTuple):
    """A factor that the polynomial does not look into."""

    text: str
    kind: Literal["symbol", "//", "min", "max"]
    args: tuple[Dim, ...] = ()

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        if not self.args:
            return sizes[self.text]
        a, b = self.args
        return _FUNCTIONS[self.kind](evaluate(a, sizes), evaluate(b, sizes))


_Monomial: TypeAlias = tuple[_Atom, ...]
_Terms: TypeAlias = dict[_Monomial, int]


class Expr:
    """A size that is not known before the run. Build one with `symbol` and arithmetic."""

    __slots__ = ("_hash", "_text", "symbols", "terms")

    def __init__(self, terms: _Terms) -> None:
        self.terms, self._text = terms, ""
        self._hash = hash(frozenset(terms.items()))
        names: list[str] = []
        for atom in itertools.chain.from_iterable(terms):
            names += symbols_of(atom.args) if atom.args else (atom.text,)
        self.symbols = frozenset(names)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Expr], tuple[_Terms]]:
        return Expr, (self.terms,)  # String hashes differ between processes.

    def __eq__(self, other: object) -> bool:
        if type(other) is Expr:
            return self.terms == other.terms
        return NotImplemented if type(other) is not int and _is_tensor(other) else False

    def __add__(self, other: Dim) -> Dim:
        if type(other) is not int and type(other) is not Expr:
            return NotImplemented if _is_tensor(other) else self + _as_dim(other)
        return _sum(self, other)

    def __mul__(self, other: Dim) -> Dim:
        if type(other) is int:
            return self if other == 1 else _scaled(self, other)
        if type(other) is not Expr:
            return NotImplemented if _is_tensor(other) else self * _as_dim(other)
        if (count := len(self.terms) * len(other.terms)) > 1:
            SIZE_TERMS.require(count)
        return _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return _scaled(self, -1)

    def __sub__(self, other: Dim) -> Dim:
        return NotImplemented if _is_tensor(other) else self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return NotImplemented if _is_tensor(other) else _floor_div(self, _as_dim(other))

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_div(_as_dim(other), self)

    def __mod__(self, other: Dim) -> Dim:
        return NotImplemented if _is_tensor(other) else self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __repr__(self) -> str:
        # Shape rules write their messages before they know that a check fails.
        self._text = self._text or _show(self.terms)
        return self._text


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> Expr:
    return Expr({(_Atom(name, "symbol"),): 1})


def unknown_dim() -> Expr:
    """Return a new symbol, for a size that depends on data."""
    return symbol(f"{_UNKNOWN_PREFIX}{next(_unknown_ids)}")


def is_data_dependent(name: str) -> bool:
    return name.startswith(_UNKNOWN_PREFIX)


def symbol_name(dim: Dim) -> str | None:
    atom = _lone_atom(dim)
    return atom.text if atom and not atom.args else None


def symbols_of(dims: Iterable[Dim | None]) -> frozenset[str]:
    names: set[str] = set()
    for dim in dims:
        if type(dim) is Expr:
            names |= dim.symbols
    return frozenset(names)


def formula_size(dim: Dim | None) -> int:
    """Return the size of `dim`'s formula: 1 for a symbol or a 64-bit word, 4 for a function."""
    if not isinstance(dim, Expr):
        return 0 if dim is None else int(dim).bit_length() // 64
    return _size_of(dim)


@_remembered
def _size_of(dim: Expr) -> int:
    total = sum(map(formula_size, dim.terms.values()))
    for atom in itertools.chain.from_iterable(dim.terms):
        total += 4 + sum(map(formula_size, atom.args)) if atom.args else 1
    return total


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    if not isinstance(dim, Expr):
        return dim
    total = 0
    for monomial, term in dim.terms.items():
        for atom in monomial:
            term *= atom.evaluate(sizes)  # noqa: PLW2901
        total += term
    return total


def substitute(dim: Dim, dims: Mapping[str, Dim]) -> Dim:
    if not isinstance(dim, Expr) or dim.symbols.isdisjoint(dims):
        return dim
    combine = {"//": operator.floordiv, "min": minimum, "max": maximum}

    def factor(atom: _Atom) -> Dim:
        if not atom.args:
            return dims.get(atom.text, symbol(atom.text))
        return combine[atom.kind](*(substitute(arg, dims) for arg in atom.args))

    return sum((count * product(map(factor, monomial)) for monomial, count in dim.terms.items()), 0)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def ceil_div(a: Dim, b: Dim) -> Dim:
    """Return `a / b` rounded up, for positive `b`."""
    return (a + b - 1) // b


def minimum(a: Dim, b: Dim) -> Dim:
    return a if at_least(b, a) else b if at_least(a, b) else _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return a if at_least(a, b) else b if at_least(b, a) else _extreme("max", a, b)


@_remembered
def at_least(a: Dim, b: Dim) -> bool:
    """Return whether `a >= b` is certain. False means that it is untrue, or was not proved."""
    if isinstance(b, int) and _bounds(a)[0] >= b:
        return True
    return bool(_never_negative(a - b, depth=4))


def differ(a: Dim, b: Dim) -> bool:
    return at_least(a, b + 1) or at_least(b, a + 1)


def _is_tensor(other: object) -> bool:
    """Return whether `other` does its own arithmetic, by NumPy's convention."""
    return getattr(other, "__array_ufunc__", True) is None


def _atom_order(atom: _Atom) -> tuple[str, str]:
    # Exporters name symbols "h//2" and the like, so the text alone may tie.
    return atom.text, atom.kind


def _degree_order(monomial: _Monomial) -> tuple[int, list[tuple[str, str]]]:
    return -len(monomial), [_atom_order(atom) for atom in monomial]


def _printing_order(term: tuple[_Monomial, int]) -> tuple[bool, object]:
    return term[1] < 0, _degree_order(term[0])


def _show(terms: _Terms) -> str:
    text = ""
    for monomial, count in sorted(terms.items(), key=_printing_order):
        alone = len(monomial) == 1 and count == 1
        factors = [f"({a.text})" if a.kind == "//" and not alone else a.text for a in monomial]
        if abs(count) != 1 or not factors:
            factors.insert(0, str(abs(count)))
        text += ("-" if count < 0 else "+") + "*".join(factors)
    return text.removeprefix("+")


def _as_dim(number: Dim) -> Dim:
    return number if isinstance(number, Expr) else operator.index(number)


@_remembered
def _sum(a: Expr, b: Dim) -> Dim:
    return _collect([*a.terms.items(), *_terms(b).items()])


@_remembered
def _scaled(a: Expr, factor: int) -> Dim:
    return factor and Expr({monomial: count * factor for monomial, count in a.terms.items()})


@_remembered
def _product(a: Expr, b: Expr) -> Dim:
    pairs = itertools.product(a.terms.items(), b.terms.items())
    return _collect((tuple(sorted(m + n, key=_atom_order)), c * d) for (m, c), (n, d) in pairs)


def _terms(dim: Dim) -> _Terms:
    return dim.terms if isinstance(dim, Expr) else {(): operator.index(dim)}


def _collect(terms: Iterable[tuple[_Monomial, int]]) -> Dim:
    sums: _Terms = {}
    for monomial, count in terms:
        sums[monomial] = sums.get(monomial, 0) + count
    sums = {monomial: count for monomial, count in sums.items() if count}
    return Expr(sums) if any(sums) else sums.get((), 0)


def _lone_atom(dim: Dim) -> _Atom | None:
    (monomial, count), *others = _terms(dim).items()
    return monomial[0] if not others and count == 1 and len(monomial) == 1 else None


def _extreme(kind: Literal["min", "max"], a: Dim, b: Dim) -> Expr:
    a, b = sorted((a, b), key=str, reverse=True)
    return Expr({(_Atom(f"{kind}({a}, {b})", kind, (a, b)),): 1})


def _quotient_atom(a: Dim, b: Dim) -> Expr:
    left, right = (str(d) if isinstance(d, int) or symbol_name(d) else f"({d})" for d in (a, b))
    return Expr({(_Atom(f"{left}//{right}", "//", (a, b)),): 1})


@_remembered
def _floor_div(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Expr):
        exact = _exact_quotient(a, b)
        return _quotient_atom(a, b) if exact is None else exact
    if b < 0:
        return -a // -b
    terms = _terms(a).items()
    whole = _collect((m, c // b) for m, c in terms if not m or c % b == 0)
    rest = a - whole * b
    if not isinstance(rest, Expr):
        return whole
    offset = rest.terms.get((), 0)
    common = math.gcd(b, *(c for m, c in rest.terms.items() if m))
    if common > 1:
        return whole + _collect((m, c // common) for m, c in rest.terms.items()) // (b // common)
    inner = _lone_atom(rest - offset)
    if inner and inner.kind == "//" and isinstance(divisor := inner.args[1], int):
        return whole + (inner.args[0] + offset * divisor) // (divisor * b)
    return whole + _quotient_atom(rest, b)


def _exact_quotient(a: Dim, b: Expr) -> Dim | None:
    """Divide polynomials by long division. Return None if that leaves a remainder."""
    divisor = min(b.terms, key=_degree_order)
    quotient: Dim = 0
    while a != 0:
        leading = min(_terms(a), key=_degree_order)
        count, remainder = divmod(_terms(a)[leading], b.terms[divisor])
        if remainder or any(leading.count(atom) < divisor.count(atom) for atom in divisor):
            return None
        factors = list(leading)
        for atom in divisor:
            factors.remove(atom)
        term = _collect([(tuple(factors), count)])
        quotient, a = quotient + term, a - term * b
    return quotient


@_remembered
def _bounds(dim: Dim) -> tuple[float, float]:
    low: float = 0
    high: float = 0
    for monomial, count in _terms(dim).items():
        ends: list[float] = [count]
        for atom in monomial:
            ends = [x * y if x and y else 0 for x in ends for y in _atom_bounds(atom)]
            ends = [min(ends), max(ends)]
        low, high = low + ends[0], high + ends[-1]
    return low, high


def _atom_bounds(atom: _Atom) -> tuple[float, float]:
    if not atom.args:
        return 1, math.inf
    (a_low, a_high), (b_low, b_high) = map(_bounds, atom.args)
    if atom.kind != "//":
        pick = min if atom.kind == "min" else max
        return pick(a_low, b_low), pick(a_high, b_high)
    if b_low == b_high:
        low, high = (end if math.isinf(end) else end // b_low for end in (a_low, a_high))
        return low, high
    return (0, a_high) if a_low >= 0 and b_low >= 0 else (-math.inf, math.inf)


def _never_negative(dim: Dim, depth: int) -> bool:
    """Prove `dim >= 0` by intervals, or by expanding an atom: `h - h//2`, `n - min(n, 5)`."""
    if not isinstance(dim, Expr):
        return dim >= 0
    low, high = _bounds(dim)
    if low >= 0 or high < 0 or depth == 0:
        return low >= 0
    for monomial, count in sorted(dim.terms.items(), key=_printing_order):
        if len(monomial) != 1 or not monomial[0].args:
            continue
        kind, (a, b) = monomial[0].kind, monomial[0].args
        rest = dim - Expr({monomial: count})
        if kind != "//":
            enough = any if (kind == "max") == (count > 0) else all
            return enough(_never_negative(rest + count * arg, depth - 1) for arg in (a, b))
        if isinstance(b, int):
            worst = a - (b - 1) if count > 0 else a
            return _never_negative(rest * b + count * worst + (b - 1), depth - 1)
    return _product_dominates(dim, depth)


def _product_dominates(dim: Expr, depth: int) -> bool:
    """Prove `dim >= 0` by shrinking a product to the factors that are subtracted: `h*w - h`."""
    for (large, count), (small, weight) in itertools.permutations(dim.terms.items(), 2):
        divides = small and all(large.count(atom) >= small.count(atom) for atom in small)
        if count > 0 > weight and divides and all(_atom_bounds(atom)[0] >= 1 for atom in large):
            return _never_negative(dim - Expr({large: count}) + Expr({small: count}), depth - 1)
    return False
