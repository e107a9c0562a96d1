"""What the proof knows of a value: how it relates, in a batch, to each row's run alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from interp.ir.dims import Dim, substitute, symbol, symbols_of
from interp.ir.graph import Graph
from interp.ir.types import SequenceType, TensorType, Type

BATCH = symbol("rows of the batch")
"""The batch size, unless the model fixes it."""


class Unbatched(Enum):
    SHARED = "is the same in the batch and in each row's run alone"
    SIZES = "is a small tensor of known dims, some of which depend on the batch size"


SHARED, SIZES = Unbatched.SHARED, Unbatched.SIZES


@dataclass(frozen=True)
class Rows:
    """The role of a batched value: as [outer, batch, inner], `axis` has row `i` at `[:, i, :]`.

    In a sequence of tensors that holds for each item. A sequence of maps has one for each row.
    """

    axis: int
    outer: Dim = 1


@dataclass(frozen=True)
class OffsetIndices:
    """The role of indices batched as `rows`, where row `i` holds `i * stride` more than alone."""

    rows: Rows
    stride: Dim


@dataclass(frozen=True)
class IndexTuples:
    """The role of index tuples batched as `rows`, each led by its row's number (0 when alone)."""

    rows: Rows


@dataclass(frozen=True)
class Padded:
    """The role of a list of tokens for each row, padded with `pad` to the longest in the batch."""

    pad: str


@dataclass(frozen=True)
class Mixed:
    """The role of an unproved value. `label` names the node at which the proof stopped."""

    label: str


Role: TypeAlias = Unbatched | Rows | OffsetIndices | IndexTuples | Padded | Mixed


class Fact(NamedTuple):
    """A value's type in a batch, and its role."""

    type: Type
    role: Role
    bounds: tuple[Dim, Dim] | None = None
    """The least and the greatest that an index can be in a row's run alone."""
    broadcast_axes: frozenset[int] = frozenset()

    @property
    def tensor(self) -> TensorType:
        require(isinstance(self.type, TensorType))
        return self.type  # type: ignore[return-value]

    @property
    def rows(self) -> Rows:
        if not isinstance(self.role, Rows):
            raise Unproved
        return self.role


@dataclass(frozen=True)
class Context:
    """A node as a rule sees it."""

    op: Any
    inputs: Sequence[Fact | None]
    results: Sequence[Type]
    batch_size: Dim
    propagate: Callable[[Graph, Sequence[Fact]], list[Fact]]
    """The function from a subgraph's input facts to its output facts."""

    @property
    def operands(self) -> list[Fact]:
        return [fact for fact in self.inputs if fact is not None]

    @property
    def types(self) -> list[Any]:
        return [fact.type if fact else None for fact in self.inputs]

    @property
    def result(self) -> TensorType:
        return Fact(self.results[0], SHARED).tensor


Rule: TypeAlias = Callable[[Context], Sequence[Role | None]]
"""A function that gives each result's role, or None if it mixes rows. It may raise `Unproved`."""


class Unproved(Exception):  # noqa: N818
    """A rule's precondition does not hold."""


def require(condition: object) -> None:
    if not condition:
        raise Unproved


def are_unbatched(facts: Sequence[Fact | None]) -> bool:
    return all(fact is None or isinstance(fact.role, Unbatched) for fact in facts)


def depends_on_batch(*dims: Dim | None) -> bool:
    return not symbols_of(dims).isdisjoint(BATCH.symbols)


def with_batch(dim: Dim, count: int) -> Dim:
    return substitute(dim, dict.fromkeys(BATCH.symbols, count))


def fits(rows: Rows, type_: Type, batch_size: Dim) -> bool:
    """Return whether the batch size is a factor of the rows' axis, and is in no other size."""
    if isinstance(type_, SequenceType):
        return not isinstance(type_.element, TensorType) or fits(rows, type_.element, batch_size)
    if not isinstance(type_, TensorType) or rows.axis >= len(type_.dims or ()):
        return False
    size, others = type_.shape[rows.axis], type_.without_axis(rows.axis).shape
    if rows.outer == 0 or size % (rows.outer * batch_size) != 0:
        return False
    return not depends_on_batch(size // batch_size, *others)
