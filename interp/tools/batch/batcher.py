"""Running rows in batches, where a proof shows that each gets the result that it gets alone."""

import errno
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from interp.ir.dims import Dim, Expr
from interp.ir.dtypes import Array
from interp.ir.types import (
    MapType,
    SequenceType,
    TensorType,
    Type,
    is_known,
    show_shape,
    type_of,
    without_contents,
)
from interp.model.model import Model
from interp.support.cache import LruCache
from interp.support.errors import DeviceError, Error, InputError, ShapeError, UnsupportedError
from interp.tools.batch.independence.facts import BATCH
from interp.tools.batch.independence.proof import BatchedModel, Prover

Row: TypeAlias = dict[str, Array]
"""The inputs of a row's own run, usually with a first axis of size 1."""
Outcome: TypeAlias = dict[str, Any] | str
"""A row's outputs, or why it has none."""
_MAX_SHAPES = 4096


class Batcher:
    """A runner that stacks rows of equal shapes, and splits the outputs again."""

    def __init__(
        self,
        model: Model,
        types: Mapping[str, TensorType],
        constants: Mapping[str, Any],
        outputs: Sequence[str],
        sample: Sequence[Row],
        batch_size: int,
    ) -> None:
        self._constants, self._outputs = constants, tuple(outputs)
        fitting = sum(all(x.shape[:1] in ((), (1,)) for x in row.values()) for row in sample)
        firsts = {name: type_.shape[0] for name, type_ in types.items() if type_.dims}
        self._stacked = firsts if 2 * fitting >= len(sample) else {}
        """The inputs whose first axis has size 1 in a row."""
        fixed = max((n for n in self._stacked.values() if isinstance(n, int)), default=0)
        repeated = _constants_by_row(model, constants, self._stacked)
        self._copies = max(fixed, 1)
        """How often a row that runs alone is repeated, to fill a fixed batch size."""
        self._batched = [*types, *(repeated if fixed != 1 else ())]

        rows = fixed or BATCH
        inferred = self._infer(model, [*self._stacked, *repeated], rows)
        self._split = {k for k, t in inferred.items() if self._stacked and _has_rows(t, rows)}
        """The outputs that are stored without their first axis."""
        self.types = {k: _of_a_row(t) if k in self._split else t for k, t in inferred.items()}
        """The type of each output for one row."""
        self._ranks: dict[str, int] = {}

        is_all = len(self._stacked) == len(types) and self._split == {*inferred}
        self.is_batch_first = is_all and fixed != 1
        """Whether the first axis of every input and output can have the size of a batch."""
        if fixed > 1 and not self.is_batch_first:
            raise UnsupportedError(
                f"the model takes {fixed} rows at once, but has no output for each of them"
            )
        self.size = fixed if fixed > 1 else batch_size
        """The most rows in a run."""
        self.obstacle: str | None = None
        """Why rows first had to run one at a time."""
        self._largest = max(self.size, 2)
        self.set_model(model)

    def set_model(self, model: Model) -> None:
        """Run on `model`, which has the graph that this was made for."""
        is_fixed = self._copies > 1
        self._prover = Prover(model, self._batched, self._outputs, self._largest, is_fixed)
        self._cache: LruCache[BatchedModel | str] = LruCache(_MAX_SHAPES)

    def __getstate__(self) -> dict[str, Any]:
        # Proofs and plans are not pickled: `set_model` makes them again.
        return vars(self) | {"_prover": None, "_cache": None}

    def probe(self, sample: Sequence[Row]) -> list[dict[str, Any]]:
        """Run a sample and return its good rows' outputs. Stop batching if none can share a run."""
        pairs = zip(sample, self.run(sample), strict=True)
        good = [(row, outcome) for row, outcome in pairs if not isinstance(outcome, str)]
        if good:
            self._resolve_types(good[0][1])
        if good and self.size > 1:
            models = [self.batched_model(row) for row, _ in good]
            if all(isinstance(each, str) for each in models):
                self.size, self.obstacle = 1, str(models[0])
        return [outcome for _, outcome in good]

    def _resolve_types(self, outcome: Mapping[str, Any]) -> None:
        """Take the types that inference leaves open from one row's outputs."""
        for name in (name for name, type_ in self.types.items() if not _is_resolved(type_)):
            self.types[name] = found = without_contents(type_of(outcome[name]))
            if isinstance(found, TensorType):
                self._ranks[name] = found.rank

    def _infer(self, model: Model, names: Collection[str], rows: Dim) -> dict[str, Type]:
        """Return the outputs' types, where these inputs have `rows` on their first axis."""
        declared = {info.name: info.shape or () for info in model.inputs}
        given = {name: x for name, x in self._constants.items() if name in declared}
        given |= {name: (rows, *declared[name][1:]) for name in names}
        try:
            inferred = model.infer_shapes(given)
        except (ShapeError, InputError):
            inferred = model.infer_shapes({})
        return {name: inferred[name].type for name in self._outputs}

    def batched_model(self, row: Row) -> BatchedModel | str:
        """Return how rows of these shapes can share a run, or why they cannot."""

        def find() -> BatchedModel | str:
            found = self._prover.batched_model(self._inputs([row], self._alone().in_axes))
            is_fixed = self._copies > 1
            if is_fixed and not isinstance(found, str) and {*found.out_axes.values()} != {0}:
                return "the first axis of an output is not the batch"
            return found

        return self._cache.get(shapes_of(row), find)

    def is_independent_as_written(self, row: Row) -> bool:
        """Return whether the user's own model keeps such rows apart, joined on their first axis."""
        return self.batched_model(row) == self._on_first_axis()

    def _on_first_axis(self) -> BatchedModel:
        axes = dict.fromkeys(self._batched, 0), dict.fromkeys(self._outputs, 0)
        return BatchedModel(self._prover.model, *axes)

    def _alone(self) -> BatchedModel:
        """Return how a row runs by itself: as written, among copies if the model needs more."""
        if self._copies == 1:
            return BatchedModel(self._prover.model, {}, dict.fromkeys(self._outputs))
        return self._on_first_axis()

    def run(self, rows: Sequence[Row | str]) -> list[Outcome]:
        """Return each row's outcome, in order. Rows of equal shapes share a run."""
        outcomes: dict[int, Outcome] = {}
        groups: defaultdict[object, dict[int, Row]] = defaultdict(dict)
        for index, row in enumerate(rows):
            if isinstance(row, str):
                outcomes[index] = row
            else:
                groups[shapes_of(row)][index] = row
        for group in groups.values():
            outcomes.update(zip(group, self._run_alike([*group.values()]), strict=True))
        return [outcomes[index] for index in range(len(rows))]

    def _run_alike(self, rows: Sequence[Row]) -> list[Outcome]:
        for name in self._stacked:
            if (shape := rows[0][name].shape)[:1] != (1,):
                problem = f'the input "{name}" is {show_shape(shape)}, which is not one row'
                return [problem] * len(rows)
        batched = self.batched_model(rows[0]) if min(self.size, len(rows)) > 1 else None
        if isinstance(batched, BatchedModel):
            batches = (rows[i : i + self.size] for i in range(0, len(rows), self.size))
            return [outcome for batch in batches for outcome in self._bisect(batch, batched)]
        outcomes = [outcome for row in rows for outcome in self._bisect([row], self._alone())]
        if not all(isinstance(outcome, str) for outcome in outcomes):
            self.obstacle = self.obstacle or batched
        return outcomes

    def _bisect(self, rows: Sequence[Row], batched: BatchedModel) -> list[Outcome]:
        """Run a batch, and halve one that fails until each bad row is alone."""
        try:
            return self._run(rows, batched if len(rows) > 1 else self._alone())
        except (Error, MemoryError) as error:
            self._prover.model.source.files.require_unchanged()
            if len(rows) == 1:
                if _is_system_error(error):
                    raise  # It is not the row's fault, so a later run should try again.
                return [str(error)]
        half = len(rows) // 2
        return self._bisect(rows[:half], batched) + self._bisect(rows[half:], batched)

    def _inputs(self, rows: Sequence[Row], axes: Mapping[str, int]) -> dict[str, Any]:
        padded = [*rows, *[rows[0]] * (self._copies - len(rows))]
        inputs = {**self._constants, **rows[0]}
        for name, axis in axes.items():
            inputs[name] = np.concatenate([row.get(name, inputs[name]) for row in padded], axis)
        return inputs

    def _run(self, rows: Sequence[Row], batched: BatchedModel) -> list[Outcome]:
        results = batched.model.run(self._inputs(rows, batched.in_axes), self._outputs)
        count, columns = max(len(rows), self._copies), []
        for name, result in results.items():
            axis = batched.out_axes[name]
            if name in self._split and axis == 0 and len(result) == count:
                shares = [*result[: len(rows)]]
            else:
                shares = _split_rows(result, axis, count)[: len(rows)]
                if name in self._split:
                    shares = [_only_row(share, name) for share in shares]
            if name in self._ranks and (found := np.ndim(shares[0])) != (rank := self._ranks[name]):
                raise ShapeError(f'the output "{name}" has rank {found}, but {rank} in other rows')
            columns.append(shares)
        return [dict(zip(results, row, strict=True)) for row in zip(*columns, strict=True)]


def _is_system_error(error: BaseException | None) -> bool:
    is_memory = isinstance(error, OSError) and error.errno == errno.ENOMEM
    if is_memory or isinstance(error, DeviceError | MemoryError):
        return True
    return error is not None and _is_system_error(error.__cause__)


def shapes_of(row: Row) -> tuple[tuple[int, ...], ...]:
    return tuple(x.shape for x in row.values())


def _only_row(result: Any, name: str) -> Any:
    if len(result) != 1:
        raise ShapeError(f'the output "{name}" has {len(result)} rows, not 1')
    return result[0]


def _split_rows(result: Any, axis: int | None, count: int) -> list[Any]:
    """Return each row's share of a tensor, a sequence of tensors or a list of maps."""
    if axis is None:
        return [result] * count
    if isinstance(result, list):
        if result and isinstance(result[0], dict):
            return [[each] for each in result]
        items = [_split_rows(item, axis, count) for item in result]
        return [[item[row] for item in items] for row in range(count)]
    before, size = (slice(None),) * axis, result.shape[axis] // count
    return [result[*before, row * size : (row + 1) * size] for row in range(count)]


def _constants_by_row(
    model: Model, constants: Mapping[str, Any], stacked: Mapping[str, Dim]
) -> list[str]:
    """Return the shared inputs that are given as one row, and declare the rows' first dim."""
    firsts = {info.name: info.shape[0] for info in model.inputs if info.shape}
    names = (name for name, dim in firsts.items() if name in constants and dim in stacked.values())
    return [name for name in names if np.shape(constants[name])[:1] == (1,)]


def _is_resolved(type_: Type) -> bool:
    if isinstance(type_, SequenceType):
        return _is_resolved(type_.element)
    return type_.dims is not None if isinstance(type_, TensorType) else is_known(type_)


def _has_rows(type_: Type, rows: Dim) -> bool:
    if isinstance(type_, TensorType) and type_.dims:
        return type_.dims[0] == rows or (isinstance(rows, Expr) and type_.dims[0] == 1)
    # The classifiers of scikit-learn give their scores as a map for each row.
    return isinstance(type_, SequenceType) and isinstance(type_.element, MapType)


def _of_a_row(type_: Type) -> Type:
    if isinstance(type_, TensorType):
        return TensorType(type_.dtype, type_.shape[1:])
    return type_.element if isinstance(type_, SequenceType) else type_
