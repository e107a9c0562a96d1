"""Running rows together, where the model's shapes show that each row keeps its own result."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from interp.ir.dims import Dim, Expr, symbol, symbols_of
from interp.ir.dtypes import STRING, Array
from interp.ir.errors import DeviceError, Error, InputError, ShapeError, UnsupportedError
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
from interp.model import Model

Row: TypeAlias = dict[str, Array]
Outcome: TypeAlias = dict[str, Any] | str
"""A row's outputs, or why it has none."""
_ROWS = symbol("rows of the batch")
_MOST_CHANGE = 0.4
"""Relative to a row's result. Sharing a quantiser's scale changes a transformer's by a sixth."""


class Stacking:
    """A row comes as the inputs of a run of its own, usually with a first axis of size 1."""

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
        """The inputs that have the rows on their first axis."""
        self._fixed = max((n for n in self._stacked.values() if isinstance(n, int)), default=0)
        self._repeated = _constants_by_row(model, constants, self._stacked)
        self._rows = self._fixed or _ROWS
        inferred = self._infer(model, {}) or _output_types(model, {}, outputs)
        self._split = {k for k, t in inferred.items() if self._stacked and _has_rows(t, self._rows)}
        self.types = {k: _of_a_row(t) if k in self._split else t for k, t in inferred.items()}
        """The type of each output for one row."""
        self._ranks: dict[str, int] = {}

        are_apart = self._stacked.keys() == types.keys() and self._are_apart(
            model, inferred, sample
        )
        if self._fixed > 1 and not are_apart:
            raise UnsupportedError(
                f"the model takes {self._fixed} rows at once, but has no output for each of them"
            )
        self.size = self._fixed or (batch_size if are_apart else 1)
        if not self._fixed and self._mixes_rows(model, sample):
            self.size = 1

    def settle(self, outcome: Mapping[str, Any]) -> None:
        """Take the types that inference leaves open from one row's outputs."""
        for name in (name for name, type_ in self.types.items() if not _is_settled(type_)):
            self.types[name] = found = without_contents(type_of(outcome[name]))
            if isinstance(found, TensorType):
                self._ranks[name] = found.rank

    def _infer(self, model: Model, row: Row) -> dict[str, Type]:
        """The outputs' types for a batch of rows like this one, or none if such rows do not fit."""
        declared = {info.name: info.shape or () for info in model.inputs}
        shapes = declared | {name: x.shape for name, x in row.items()}
        given = {name: x for name, x in self._constants.items() if name in declared}
        given |= {k: (self._rows, *shapes[k][1:]) for k in (*self._stacked, *self._repeated)}
        try:
            return _output_types(model, given, self._outputs)
        except (ShapeError, InputError):
            return {}

    def _are_apart(self, model: Model, inferred: Mapping[str, Type], sample: Sequence[Row]) -> bool:
        """A size that inference leaves open may follow from a row's sizes, not from its data."""
        own = symbols_of(dim for info in model.inputs for dim in info.shape or ())
        unlike = {_shapes(row): row for row in sample}.values()
        attempts = chain([inferred], (self._infer(model, row) for row in unlike))
        return len(self._split) == len(inferred) and any(
            all(_keeps_rows_apart(type_, self._rows, own) for type_ in types.values())
            for types in filter(None, attempts)
        )

    def _mixes_rows(self, model: Model, sample: Sequence[Row]) -> bool:
        """Shapes do not show a Softmax over the batch, so a row is run with company and without."""
        for row in sample if self.size > 1 else ():
            if isinstance(alone := self._isolating(model, [row])[0], dict):
                company = [each for each in sample if _shapes(each) == _shapes(row)]
                among = self._isolating(model, [row, *company[1 - self.size :]])[0]
                return isinstance(among, dict) and any(_differ(alone[k], among[k]) for k in alone)
        return False

    def run(self, model: Model, rows: Sequence[Row | str]) -> list[Outcome]:
        """The outcome of each row, in their order. Rows of equal shapes share a run."""
        outcomes: dict[int, Outcome] = {}
        groups: defaultdict[object, dict[int, Row]] = defaultdict(dict)
        for index, row in enumerate(rows):
            if isinstance(row, str):
                outcomes[index] = row
            else:
                groups[_shapes(row)][index] = row
        for group in groups.values():
            alike = [*group.values()]
            batches = (alike[i : i + self.size] for i in range(0, len(alike), self.size))
            found = (outcome for batch in batches for outcome in self._isolating(model, batch))
            outcomes.update(zip(group, found, strict=True))
        return [outcomes[index] for index in range(len(rows))]

    def _isolating(self, model: Model, rows: Sequence[Row]) -> list[Outcome]:
        """A batch that fails is halved, until each bad row is alone."""
        try:
            return self._run(model, rows)
        except (Error, MemoryError) as error:
            if len(rows) == 1:
                if isinstance(error, DeviceError | MemoryError):
                    raise  # It is not the row's fault, so a later run should try again.
                return [str(error)]
        half = len(rows) // 2
        return self._isolating(model, rows[:half]) + self._isolating(model, rows[half:])

    def _run(self, model: Model, rows: Sequence[Row]) -> list[Outcome]:
        padded = [*rows, *[rows[0]] * (self._fixed - len(rows))]
        inputs = {**self._constants, **rows[0]}
        for name in self._stacked:
            if (shape := rows[0][name].shape)[:1] != (1,):
                raise InputError(f'the input "{name}" is {show_shape(shape)}, which is not one row')
            inputs[name] = np.concatenate([row[name] for row in padded])
        for name in self._repeated:
            inputs[name] = np.repeat(inputs[name], len(padded), 0)
        results = model.run(inputs, self._outputs)
        for name, rank in self._ranks.items():
            if (found := np.ndim(results[name])) != rank:
                raise ShapeError(f'the output "{name}" has rank {found}, but {rank} in other rows')
        for name in self._split:
            if (count := len(results[name])) != len(padded):
                raise ShapeError(f'the output "{name}" has {count} rows, not {len(padded)}')
        return [
            {name: x[index] if name in self._split else x for name, x in results.items()}
            for index in range(len(rows))
        ]


def _shapes(row: Row) -> tuple[tuple[int, ...], ...]:
    return tuple(x.shape for x in row.values())


def _differ(a: object, b: object) -> bool:
    if not isinstance(a, np.ndarray | np.generic) or a.dtype == STRING:
        return False
    x, y = np.asarray(a, np.complex128), np.asarray(b, np.complex128)
    with np.errstate(all="ignore"):
        return x.shape != y.shape or bool(np.linalg.norm(x - y) > _MOST_CHANGE * np.linalg.norm(x))


def _output_types(
    model: Model, inputs: Mapping[str, object], outputs: Sequence[str]
) -> dict[str, Type]:
    inferred = model.infer_shapes(inputs)
    return {name: inferred[name].type for name in outputs}


def _constants_by_row(
    model: Model, constants: Mapping[str, Any], stacked: Mapping[str, Dim]
) -> list[str]:
    """Those that are given as one row, and declare the same first dim as the rows do."""
    return [
        info.name
        for info in model.inputs
        if info.name in constants
        and info.shape
        and (info.shape[0] in stacked.values() and np.shape(constants[info.name])[:1] == (1,))
    ]


def _is_settled(type_: Type) -> bool:
    if isinstance(type_, SequenceType):
        return _is_settled(type_.element)
    return type_.dims is not None if isinstance(type_, TensorType) else is_known(type_)


def _is_maps(type_: Type) -> bool:
    """As classifiers of scikit-learn give their scores: a map for each row."""
    return isinstance(type_, SequenceType) and isinstance(type_.element, MapType)


def _has_rows(type_: Type, rows: Dim) -> bool:
    if isinstance(type_, TensorType) and type_.dims:
        return type_.dims[0] == rows or (isinstance(rows, Expr) and type_.dims[0] == 1)
    return _is_maps(type_)


def _keeps_rows_apart(type_: Type, rows: Dim, own: frozenset[str]) -> bool:
    if isinstance(type_, TensorType) and type_.dims:
        return type_.dims[0] == rows and symbols_of(type_.dims[1:]) <= own
    return _is_maps(type_)


def _of_a_row(type_: Type) -> Type:
    if isinstance(type_, TensorType):
        return TensorType(type_.dtype, type_.shape[1:])
    return type_.element if isinstance(type_, SequenceType) else type_
