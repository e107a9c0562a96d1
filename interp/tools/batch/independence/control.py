"""Rules for operators with subgraphs. All rows must take the same branch and as many iterations."""

from collections.abc import Sequence

from interp.ir.types import SequenceType, without_contents
from interp.ops.control.base import known_truth
from interp.tools.batch.independence.facts import (
    SHARED,
    Fact,
    Mixed,
    Role,
    Rows,
    Rule,
    Step,
    require,
    rows_of,
)
from interp.tools.batch.independence.layout import is_empty_sequence, with_new_axis


def taken_branch(step: Step) -> list[Fact] | None:
    """Return the facts of an If's results, if it is known which branch every row takes."""
    condition, *captured = step.operands
    truth = known_truth(condition.type) if condition.role is SHARED else None
    return None if truth is None else step.follow(step.op.branch(truth), captured)


def _if(step: Step) -> list[Role | None]:
    condition, *captured = step.operands
    require(condition.role is SHARED)
    branches = [step.follow(step.op.branch(truth), captured) for truth in (True, False)]
    return [*map(_common_role, zip(*branches, strict=True))]


def _common_role(facts: Sequence[Fact]) -> Role | None:
    roles = [fact.role for fact in facts]
    if len(set(roles)) > 1:
        return next((role for role in roles if isinstance(role, Mixed)), None)
    return roles[0] if isinstance(roles[0], Rows | Mixed) or roles[0] is SHARED else None


def _loop(step: Step) -> list[Role | None]:
    op, steering = step.op, [*step.inputs, None, None][:2]
    require(all(fact is None or fact.role is SHARED for fact in steering))
    initial, captured = op.split_captured(step.inputs[2:])
    carried = [x if is_empty_sequence(x) else _in_any_iteration(x) for x in initial]
    own = [Fact(without_contents(type_), SHARED) for type_ in op.steering_types()]
    goes_on, *results = step.follow(op.body, [*own, *carried, *captured])
    if any(map(is_empty_sequence, initial)):
        # An empty sequence has every role, so it takes that of what the loop puts into it.
        pairs = zip(initial, results, strict=False)
        carried = [_in_any_iteration(b if is_empty_sequence(a) else a) for a, b in pairs]
        goes_on, *results = step.follow(op.body, [*own, *carried, *captured])
    require(goes_on.role is SHARED)
    return _iterated(carried, results, [0] * op.scanned)


def _scan(step: Step) -> list[Role | None]:
    op = step.op
    initial, sources, captured = op.parts(step.operands)
    carried = [*map(_in_any_iteration, initial)]
    results = step.follow(op.body, [*carried, *map(_sliced, sources, op.input_axes), *captured])
    return _iterated(carried, results, op.output_axes)


def _in_any_iteration(initial: Fact) -> Fact:
    require(initial.role is SHARED or isinstance(initial.role, Rows))
    if isinstance(initial.type, SequenceType):
        return Fact(SequenceType(initial.type.element), initial.role)
    return Fact(without_contents(initial.type), initial.role)


def _sliced(source: Fact, axis: int) -> Fact:
    axis %= source.tensor.rank
    item = source.tensor.without_axis(axis)
    if source.role is SHARED:
        return Fact(item, SHARED)
    rows = rows_of(source)
    require(axis != rows.axis)
    return Fact(item, Rows(rows.axis - (axis < rows.axis), rows.outer))


def _iterated(
    carried: Sequence[Fact], results: Sequence[Fact], axes: Sequence[int]
) -> list[Role | None]:
    """By induction: an iteration must leave each carried value with its type and its role."""
    if stops := [fact.role for fact in results if isinstance(fact.role, Mixed)]:
        return [stops[0]] * len(results)
    for before, after in zip(carried, results, strict=False):
        require((before.type, before.role) == (_in_any_iteration(after).type, after.role))
    stacks = map(_stacked, results[len(carried) :], axes)
    return [*(fact.role for fact in carried), *stacks]


def _stacked(item: Fact, axis: int) -> Role | None:
    if isinstance(item.role, Rows):
        return with_new_axis(item.role, axis % (item.tensor.rank + 1))
    return SHARED if item.role is SHARED else None


CONTROL: dict[str, Rule] = {"If": _if, "Loop": _loop, "Scan": _scan}
