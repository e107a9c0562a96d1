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
from interp.model.survey import Survey
from interp.shapes.infer import infer_node, infer_outputs
from interp.support.errors import Error

_DENSE = 1024
_TRIED = [*range(1, _DENSE), *(2**power + step for power in range(10, 40) for step in (0, 1))]
"""The sizes on which a condition is tried, to tell what it comes to."""
_MAX_RANGES = 3


class Requirement(NamedTuple):
    condition: Guard
    node: str
    """The first node that has it."""
    broadcast: bool
    """It comes from sizes that are broadcast together, so a size of 1 is excused."""

    def __str__(self) -> str:
        return _in_words(self.condition)


def requirements(survey: Survey) -> list[Requirement]:
    """Those of the main graph, less the ones that earlier ones on the same dim imply."""
    types = {value: survey.type_of(value) for value in survey.graph.inputs}
    symbols = frozenset().union(*map(bound_symbols, types.values()))
    found: dict[Guard, Requirement] = {}
    for node in survey.graph.nodes if symbols else ():
        inputs = [types.get(value, value.type) if value else None for value in node.inputs]
        # With sizes, rules hold broadcast sizes to be equal. With none of them known, no bet holds.
        results, conditions = _infer(node, inputs, sizes={})
        types.update(zip(node.outputs, results, strict=False))
        for condition in conditions:
            if condition not in found and _is_about(condition, symbols):
                broadcast = condition not in _infer(node, inputs, sizes=None)[1]
                found[condition] = Requirement(condition, node.label, broadcast)
    return _without_implied(list(found.values()))


def _infer(
    node: Node, inputs: list[Type | None], sizes: Mapping[str, int] | None
) -> tuple[list[Type], list[Guard]]:
    with collecting_guards(sizes) as conditions, suppress(Error):
        return infer_node(node, inputs, infer_outputs), list(conditions.found)
    return [UNKNOWN] * len(node.outputs), []


def _is_about(condition: Guard, symbols: frozenset[str]) -> bool:
    own = symbols_of([condition.dim])
    return bool(own) and own <= symbols and not any(map(is_data_dependent, own))


def _without_implied(found: list[Requirement]) -> list[Requirement]:
    """Each layer of a network asks for a larger image than the last. Only the last is news."""
    distinct: dict[tuple[str, bool], Requirement] = {}
    for each in found:
        distinct.setdefault((str(each), each.broadcast), each)
    kept = list(distinct.values())
    return [each for each in kept if not any(_is_stricter(other, each) for other in kept)]


def _is_stricter(a: Requirement, b: Requirement) -> bool:
    if a.broadcast > b.broadcast or symbols_of([a.condition.dim]) != symbols_of([b.condition.dim]):
        return False
    return frozenset() < _allowed(a.condition) < _allowed(b.condition)


@lru_cache(maxsize=1024)
def _allowed(condition: Guard) -> frozenset[int]:
    """The sizes, of those tried, that meet a condition. None do if it is on several dims."""
    name, *others = symbols_of([condition.dim])
    return frozenset(() if others else (n for n in _TRIED if condition.holds({name: n})))


def _in_words(condition: Guard) -> str:
    left, right = _sides(condition.dim)
    formula = f"{left} {'=' if condition.exact else '≥'} {right}"
    if len(allowed := _allowed(condition)) in (0, len(_TRIED)):
        return formula
    (name,), least, most = symbols_of([condition.dim]), min(allowed), max(allowed)
    if allowed == {n for n in _TRIED if least <= n <= most}:
        return _interval(name, condition, least, most)
    if least < _DENSE and allowed == {n for n in _TRIED if n % least == 0}:
        return f"{name} is a multiple of {least}"
    ranges = ", ".join(islice(_ranges(allowed), _MAX_RANGES))
    return f"{formula}, as for {name} = {ranges}, ..."


def _interval(name: str, condition: Guard, least: int, most: int) -> str:
    """The true ends lie between these and the next sizes that were tried."""
    least = bisect_left(range(least), True, key=lambda n: n > 0 and condition.holds({name: n}))
    if most == _TRIED[-1]:
        return f"{name} ≥ {least}"
    most = (
        bisect_left(range(2 * most), True, most, key=lambda n: not condition.holds({name: n})) - 1
    )
    if least == most:
        return f"{name} = {most}"
    return f"{name} ≤ {most}" if least == 1 else f"{least} ≤ {name} ≤ {most}"


def _ranges(sizes: frozenset[int]) -> Iterator[str]:
    for _, run in groupby(enumerate(sorted(sizes)), lambda pair: pair[1] - pair[0]):
        first, *rest = (size for _, size in run)
        yield f"{first} to {rest[-1]}" if rest else str(first)


def _sides(dim: Dim) -> tuple[Dim, Dim]:
    """Two dims without a minus sign, whose difference is `dim`."""
    assert isinstance(dim, Expr)
    terms = (Expr({term: n}) if term else n for term, n in dim.terms.items() if n > 0)
    added: Dim = sum(terms)
    return added, added - dim
