"""What a graph's shape rules require of its input dims, in words."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import groupby, islice
from typing import NamedTuple

from interp.ir.conditions import Condition, collecting_conditions
from interp.ir.dims import Dim, Expr, is_data_dependent, symbols_of
from interp.ir.errors import Error
from interp.ir.graph import Node
from interp.ir.types import UNKNOWN, Type, bound_symbols
from interp.shapes.infer import infer_node, infer_outputs
from interp.tools.inspection.survey import Survey

_MAX_TRIED = 4096
_MAX_RANGES = 3


class Requirement(NamedTuple):
    condition: Condition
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
    found: dict[Condition, Requirement] = {}
    for node in survey.graph.nodes if symbols else ():
        inputs = [types.get(value, value.type) if value else None for value in node.inputs]
        # With sizes, rules hold broadcast sizes to be equal. With none of them known, no bet holds.
        results, conditions = _infer(node, inputs, sizes={})
        types.update(zip(node.outputs, results, strict=False))
        for condition in conditions:
            if condition not in found and _is_about(condition, symbols):
                broadcast = condition not in _infer(node, inputs, sizes=None)[1]
                found[condition] = Requirement(condition, node.label, broadcast)
    return list(_without_implied(list(found.values())))


def _infer(
    node: Node, inputs: list[Type | None], sizes: Mapping[str, int] | None
) -> tuple[list[Type], list[Condition]]:
    with collecting_conditions(sizes) as conditions, suppress(Error):
        return infer_node(node, inputs, infer_outputs), list(conditions.found)
    return [UNKNOWN] * len(node.outputs), []


def _is_about(condition: Condition, symbols: frozenset[str]) -> bool:
    own = symbols_of([condition.dim])
    return bool(own) and own <= symbols and not any(map(is_data_dependent, own))


def _without_implied(found: list[Requirement]) -> Iterator[Requirement]:
    """Each layer of a network asks for a larger image than the last. Only the last is news."""
    allowed = {each: _allowed(each.condition) for each in found}
    for index, each in enumerate(found):
        symbols, own = symbols_of([each.condition.dim]), allowed[each]
        implied = own is not None and any(
            (theirs := allowed[other]) is not None
            and symbols == symbols_of([other.condition.dim])
            and other.broadcast <= each.broadcast
            and (theirs < own or (theirs == own and place < index))
            for place, other in enumerate(found)
        )
        if not implied:
            yield each


@lru_cache(maxsize=256)
def _allowed(condition: Condition) -> frozenset[int] | None:
    """The sizes, of those tried, that meet a condition on one dim."""
    name, *others = symbols_of([condition.dim])
    if others:
        return None
    return frozenset(n for n in range(1, _MAX_TRIED + 1) if condition.holds({name: n}))


def _in_words(condition: Condition) -> str:
    left, right = _sides(condition.dim)
    formula = f"{left} {'=' if condition.exact else '≥'} {right}"
    if not (allowed := _allowed(condition)):
        return formula
    (name,), least, most = symbols_of([condition.dim]), min(allowed), max(allowed)
    if len(allowed) == most - least + 1 and (least, most) != (1, _MAX_TRIED):
        if most == _MAX_TRIED:
            return f"{name} ≥ {least}"
        return f"{name} = {most}" if least == most else _between(name, least, most)
    if least > 1 and allowed == frozenset(range(least, _MAX_TRIED + 1, least)):
        return f"{name} is a multiple of {least}"
    ranges = list(islice(_ranges(allowed), _MAX_RANGES))
    return formula if len(ranges) < 2 else f"{formula}, as for {name} = {', '.join(ranges)}, ..."


def _between(name: str, least: int, most: int) -> str:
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
