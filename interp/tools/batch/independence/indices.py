"""Rules for indices that count the rows, as `x[arange(batch), i]` is exported.

Such a Gather keeps rows apart only if no index can reach into the next row, so bounds are followed.
"""

from collections.abc import Sequence
from dataclasses import replace

from interp.ir.dims import Dim, at_least
from interp.ir.dtypes import INT32, INT64
from interp.ir.types import TensorType, Type
from interp.tools.batch.independence.axes import Signature, apply_signature, labels
from interp.tools.batch.independence.facts import (
    SHARED,
    Coordinates,
    Fact,
    Numbered,
    Role,
    Rows,
    Rule,
    Step,
    Unproved,
    are_whole,
    require,
    rows_of,
    with_batch,
)

_MOVES = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def bounds_of(step: Step) -> tuple[Dim, Dim] | None:
    """Return the least and the greatest index that a node gives a row alone, if they are known."""
    if step.op.domain or not _holds_indices(step.results[0]):
        return None
    match step.op.name, [*map(_bounds, step.operands)]:
        case "ArgMax" | "ArgMin", _:
            return 0, _alone(step.types[0].shape[step.op.axis]) - 1
        case name, [bounds, *_] if name in _MOVES:
            return bounds
        case "Range", [(low, high), _, (least, most)] if at_least(least, 1):
            return low, high + (_alone(step.result.size) - 1) * most
        case "Add", [(a, b), (c, d)]:
            return a + c, b + d
        case "Mul", [(a, b), (c, d)] if at_least(a, 0) and at_least(c, 0):
            return a * c, b * d
    return None


def _holds_indices(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.dtype in (INT32, INT64)


def _alone(dim: Dim) -> Dim:
    return with_batch(dim, 1)


def _bounds(fact: Fact) -> tuple[Dim, Dim] | None:
    if fact.bounds or not _holds_indices(fact.type):
        return fact.bounds
    if (value := fact.tensor.value) is not None and value.size:
        return int(value.min()), int(value.max())
    if fact.tensor.symbolic is not None and len(dims := fact.tensor.as_dims()) == 1:
        return None if dims[0] is None else (_alone(dims[0]),) * 2
    return None


def _only_value(fact: Fact) -> Dim:
    """Return the number that fills a shared tensor."""
    bounds = _bounds(fact)
    if fact.role is not SHARED or not bounds or bounds[0] != bounds[1]:
        raise Unproved
    return bounds[0]


def range_of_rows(step: Step) -> list[Role]:
    """The rule of Range: each row gets an equal piece, which starts where the last one ended."""
    start, stop, stride = step.operands
    require(start.role is SHARED and are_whole([stop]))
    return [Numbered(Rows(0), step.result.size // step.count * _only_value(stride))]


def with_numbered(step: Step, rule: Rule) -> Sequence[Role | None]:
    """Return the roles of a node that reads indices which count the rows. `rule` is its own."""
    require(not step.op.domain)
    name, operands = step.op.name, step.operands
    if name in _READERS:
        return _READERS[name](step)
    require(_holds_indices(step.results[0]))
    [rows] = rule(replace(step, inputs=[*map(_as_rows, operands)]))
    if not isinstance(rows, Rows) or any(isinstance(f.role, Coordinates) for f in operands):
        raise Unproved
    steps = [fact.role.step if isinstance(fact.role, Numbered) else 0 for fact in operands]
    if name == "Add" or (name in _MOVES and not any(steps[1:])):
        return [Numbered(rows, sum(steps))]
    if name == "Mul":
        counting = 0 if steps[0] else 1
        return [Numbered(rows, steps[counting] * _only_value(operands[1 - counting]))]
    if name != "Concat":
        return [None]
    require(step.op.axis in (-1, step.result.rank - 1))
    require(steps[0] == 1 and not any(steps[1:]) and operands[0].tensor.shape[-1] == 1)
    require(operands[0].bounds == (0, 0))
    return [Coordinates(rows)]


def _as_rows(fact: Fact) -> Fact:
    role = fact.role
    return fact._replace(role=role.rows) if isinstance(role, Numbered | Coordinates) else fact


def _gather(step: Step) -> list[Role]:
    x, indices = step.operands
    axis, role, bounds = step.op.axis % x.tensor.rank, indices.role, indices.bounds
    if not (isinstance(role, Numbered) and bounds):
        raise Unproved
    require(x.role == Rows(axis) and x.tensor.shape[axis] == role.step * step.count)
    require(at_least(bounds[0], 0) and at_least(role.step - 1, bounds[1]))
    return [Rows(axis + role.rows.axis, role.rows.outer)]


def _addressed_rows(step: Step) -> Rows:
    """Return where the rows lie in tuples of indices that each stay within their own row."""
    x, indices = step.operands[:2]
    require(rows_of(x) == Rows(0) and x.tensor.shape[0] == step.count)
    if isinstance(role := indices.role, Numbered):
        require(role.step == 1 and indices.bounds == (0, 0) and indices.tensor.shape[-1] == 1)
    return rows_of(_as_rows(indices) if isinstance(role, Numbered | Coordinates) else None)


def _gather_nd(step: Step) -> list[Role]:
    require(step.op.batch_dims == 0)
    return [_addressed_rows(step)]


def _scatter_nd(step: Step) -> list[Role]:
    _addressed_rows(step)
    _, indices, updates = step.operands
    tuples = labels(indices.tensor)[:-1]
    pair = replace(step, inputs=[_as_rows(indices), updates])
    apply_signature(pair, Signature([tuples, tuples], []))
    return [Rows(0)]


_READERS: dict[str, Rule] = {"Gather": _gather, "GatherND": _gather_nd, "ScatterND": _scatter_nd}
