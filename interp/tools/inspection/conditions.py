"""What a graph's shape rules require of its input dims, in words."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import groupby, islice
from typing import NamedTuple

from interp.ir.dims import Dim, Expr, is_data_dependent, symbols_of
from interp.ir.graph import Node
from interp.ir.guards import Guard, collecting_guards
from interp.ir.types import UNKNOWN, Type, bound_symbols
from interp.model.shape_analysis import ShapeAnalysis
from interp.shapes.infer import infer_node, infer_outputs
from interp.support.errors import Error

_DENSE = 1024
_SAMPLE_SIZES = [
    *range(1, _DENSE),
    *(2**power + step for power in range(10, 40) for step in (0, 1)),
]
"""The sizes that a guard is tried on, to find a simple way to state it."""
_MAX_RANGES = 3


class Condition(NamedTuple):
    """A guard on the inputs' dims, which prints in its simplest form."""

    guard: Guard
    node: str
    """The first node that requires it."""
    broadcast: bool
    """Whether it comes from broadcasting, which also allows a size of 1."""

    def __str__(self) -> str:
        return _as_text(self.guard)


def input_conditions(analysis: ShapeAnalysis) -> list[Condition]:
    """Return the main graph's conditions, less those that others imply."""
    types = {value: analysis.type_of(value) for value in analysis.graph.inputs}
    symbols = frozenset().union(*map(bound_symbols, types.values()))
    found: dict[Guard, Condition] = {}
    for node in analysis.graph.nodes if symbols else ():
        inputs = [types.get(value, value.type) if value else None for value in node.inputs]
        # An empty `sizes` makes rules guard that broadcast dims are equal, and assume no more.
        results, guards = _infer(node, inputs, sizes={})
        types.update(zip(node.outputs, results, strict=False))
        for guard in guards:
            if guard not in found and _is_about(guard, symbols):
                broadcast = guard not in _infer(node, inputs, sizes=None)[1]
                found[guard] = Condition(guard, node.label, broadcast)
    return _without_implied(list(found.values()))


def _infer(
    node: Node, inputs: list[Type | None], sizes: Mapping[str, int] | None
) -> tuple[list[Type], list[Guard]]:
    with collecting_guards(sizes) as guards, suppress(Error):
        return infer_node(node, inputs, infer_outputs), list(guards.found)
    return [UNKNOWN] * len(node.outputs), []


def _is_about(guard: Guard, symbols: frozenset[str]) -> bool:
    own = symbols_of([guard.dim])
    return bool(own) and own <= symbols and not any(map(is_data_dependent, own))


def _without_implied(found: list[Condition]) -> list[Condition]:
    """Keep only the strictest conditions, as each layer asks for a larger image than the last."""
    distinct: dict[tuple[str, bool], Condition] = {}
    for each in found:
        distinct.setdefault((str(each), each.broadcast), each)
    kept = list(distinct.values())
    return [each for each in kept if not any(_is_stricter(other, each) for other in kept)]


def _is_stricter(a: Condition, b: Condition) -> bool:
    if a.broadcast > b.broadcast or symbols_of([a.guard.dim]) != symbols_of([b.guard.dim]):
        return False
    return frozenset() < _allowed(a.guard) < _allowed(b.guard)


@lru_cache(maxsize=1024)
def _allowed(guard: Guard) -> frozenset[int]:
    """Return the sample sizes that satisfy a guard: none if it is on several dims."""
    name, *others = symbols_of([guard.dim])
    return frozenset(() if others else (n for n in _SAMPLE_SIZES if guard.holds({name: n})))


def _as_text(guard: Guard) -> str:
    left, right = _split_by_sign(guard.dim)
    formula = f"{left} {'=' if guard.exact else '≥'} {right}"
    if len(allowed := _allowed(guard)) in (0, len(_SAMPLE_SIZES)):
        return formula
    (name,), least, most = symbols_of([guard.dim]), min(allowed), max(allowed)
    if allowed == {n for n in _SAMPLE_SIZES if least <= n <= most}:
        return _interval(name, guard, least, most)
    if least < _DENSE and allowed == {n for n in _SAMPLE_SIZES if n % least == 0}:
        return f"{name} is a multiple of {least}"
    ranges = ", ".join(islice(_ranges(allowed), _MAX_RANGES))
    return f"{formula}, as for {name} = {ranges}, ..."


def _interval(name: str, guard: Guard, least: int, most: int) -> str:
    """Describe an interval, whose true ends lie between these and the next sample sizes."""
    least = bisect_left(range(least), True, key=lambda n: n > 0 and guard.holds({name: n}))
    if most == _SAMPLE_SIZES[-1]:
        return f"{name} ≥ {least}"
    most = bisect_left(range(2 * most), True, most, key=lambda n: not guard.holds({name: n})) - 1
    if least == most:
        return f"{name} = {most}"
    return f"{name} ≤ {most}" if least == 1 else f"{least} ≤ {name} ≤ {most}"


def _ranges(sizes: frozenset[int]) -> Iterator[str]:
    for _, run in groupby(enumerate(sorted(sizes)), lambda pair: pair[1] - pair[0]):
        first, *rest = (size for _, size in run)
        yield f"{first} to {rest[-1]}" if rest else str(first)


def _split_by_sign(dim: Dim) -> tuple[Dim, Dim]:
    """Return two dims without a minus sign, whose difference is `dim`."""
    assert isinstance(dim, Expr)
    terms = (Expr({term: n}) if term else n for term, n in dim.terms.items() if n > 0)
    added: Dim = sum(terms)
    return added, added - dim
