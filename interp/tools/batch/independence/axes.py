"""Rules written as in an einsum: operators that treat each index of a labelled axis alike.

A signature gives a label to each axis of a node's inputs and results. Index `i` of a result's axis
then depends only on index `i` of the inputs' axes with that label. An axis labelled None is summed,
sorted or otherwise mixed, and so are all axes of an input that the signature leaves out.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple, TypeAlias

from interp.ir.dims import Dim
from interp.ir.types import TensorType
from interp.tools.batch.independence.facts import (
    SHARED,
    SIZES,
    Fact,
    Role,
    Rows,
    Rule,
    Step,
    require,
)

Labels: TypeAlias = Sequence[Hashable]


class Signature(NamedTuple):
    inputs: Sequence[Labels]
    results: Sequence[Labels]
    broadcasts: bool = False
    """Whether an input's axis of size 1 serves all indices."""
    takes_sizes: bool = False
    """Whether the inputs that are left out only give the result's shape."""


def labels(x: TensorType | None, mixed: Collection[int] = ()) -> list[Hashable]:
    """Return labels that count from the last axis, as broadcasting does, with None at `mixed`."""
    rank = x.rank if x else 0
    return [None if i in mixed or i - rank in mixed else i - rank for i in range(rank)]


def by_signature(signature_of: Callable[..., Signature]) -> Rule:
    """Make a rule from a function of an operator and its inputs' types."""
    return lambda step: apply_signature(step, signature_of(step.op, *step.types))


def apply_signature(step: Step, signature: Signature) -> list[Role | None]:
    """Return the results' roles, if all inputs have their rows alike along one label."""
    for fact in filter(None, step.inputs[len(signature.inputs) :]):
        require(fact.role is SHARED or (signature.takes_sizes and fact.role is SIZES))
    pairs = zip(step.inputs, signature.inputs, strict=False)
    given = [(fact, names) for fact, names in pairs if fact]
    places = set()
    for fact, names in given:
        if isinstance(rows := fact.role, Rows):
            require(rows.axis < len(names) and names[rows.axis] is not None)
            places.add((names[rows.axis], rows.outer, fact.tensor.shape[rows.axis]))
        else:
            require(fact.role is SHARED)
    require(len(places) == 1)
    [(label, outer, size)] = places
    for fact, names in given:
        if fact.role is SHARED and label in names:
            require(_serves_all_rows(fact, names.index(label), size, signature.broadcasts))

    roles: list[Role | None] = []
    for type_, names in zip(step.results, signature.results, strict=False):
        role = Rows(names.index(label), outer) if label in names else None
        if role and isinstance(type_, TensorType):
            require(type_.shape[role.axis] == size)
        roles.append(role)
    return roles


def _serves_all_rows(shared: Fact, axis: int, size: Dim, broadcasts: bool) -> bool:
    """Return whether every row meets the same part. A fixed batch size shows in constants too."""
    own, value = shared.tensor.shape[axis], shared.tensor.value
    if own != size:
        return broadcasts and own == 1
    return axis in shared.stretched or (
        value is not None and bool((value == value.take([0], axis)).all())
    )
