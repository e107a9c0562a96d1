"""Alignment: pairing each value of one model with its counterpart in another, if it has one.

Values are paired by name, then by their numbers in this run, then by the layers around them.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from interp.ir.dtypes import FLOAT64, INT32, INT64, Array, dtype_name, in_numpy_dtype, is_float
from interp.ir.graph import Value
from interp.ir.types import Data
from interp.model.file_nodes import FileNode
from interp.model.stepping import Execution, Stepper

from .graph_runner import GraphRunner

Pairs: TypeAlias = dict[Value, Value]
"""A map from the candidate's values to the reference's."""

_EQUAL = 1e-4
_UNRELATED = 1e-2
_SHAPE_LIKE = 8
"""The size up to which an integer tensor is shape arithmetic, whose nodes all look alike."""
_SAMPLES = 64
_NOTHING = np.zeros(0)
_LARGE = 1e30
"""The stand-in for infinity."""


def counterparts(reference: Sequence[str], candidate: Sequence[str]) -> dict[str, str]:
    """Pair two lists of names: equal ones, and then the rest by position if they are as many."""
    same = set(reference).intersection(candidate)
    ours = [name for name in candidate if name not in same]
    theirs = [name for name in reference if name not in same]
    rest = dict(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else {}
    return {name: rest.get(name, name) for name in candidate if name in same or name in rest}


def paired(reference: Sequence[Value], candidate: Sequence[Value]) -> Pairs:
    theirs, ours = ({value.name: value for value in values} for values in (reference, candidate))
    return {ours[b]: theirs[a] for b, a in counterparts([*theirs], [*ours]).items()}


def align(reference: GraphRunner, candidate: GraphRunner, known: Pairs) -> Pairs:
    """Pair two graphs' values, given the `known` pairs of inputs and outputs."""
    if _structure(reference) == _structure(candidate):
        both = zip(_results(candidate), _results(reference), strict=True)
        return known | {b: a for b, a in both if _usable(a, reference) and _usable(b, candidate)}
    aligner = _Aligner(reference, candidate, known)
    aligner.by_name()
    aligner.by_contents()
    aligner.by_layers()
    aligner.by_successors()
    return aligner.pairs


def is_matrix(shape: tuple[int, ...]) -> bool:
    """Return whether a weight is a matrix or a filter, and not a bias or a scale."""
    return sum(size > 1 for size in shape) > 1


def _structure(side: GraphRunner) -> list[Hashable]:
    return [(node.label, *(value.name for value in node.outputs)) for node in side.nodes]


def _results(side: GraphRunner) -> list[Value]:
    return [value for node in side.nodes for value in node.outputs]


def _usable(value: Value, side: GraphRunner) -> bool:
    """Return whether a value can be paired. A constant cannot: plans fold it into its reader."""
    return bool(value.name) and value in side.varying and side.engine.exposes(value.name)


class _View:
    def __init__(self, side: GraphRunner) -> None:
        self.side, self.fingerprints = side, _fingerprints(side)
        self.values = [value for value in _results(side) if _usable(value, side)]
        self.unpaired = set(self.values)

    def operands(self, node: FileNode) -> list[Value]:
        """Return the node's varying float inputs, or all varying ones if none is a float."""
        varying = [value for value in node.inputs if value in self.side.varying]
        return [value for value in varying if self.fingerprints[value].is_float] or varying

    def weight_sizes(self, node: FileNode) -> list[int]:
        """List the float weights' sizes. Scalars and shapes may be another file's attributes."""
        fixed = [value for value in node.inputs if value not in self.side.varying]
        floats = [value for value in fixed if self.fingerprints[value].is_float]
        return sorted(size for size in map(math.prod, map(self._shape, floats)) if size > 1)

    def layers(self) -> list[tuple[Hashable, Value]]:
        """Return a key and the input of each node that multiplies by a matrix or a filter."""
        found: list[tuple[Hashable, Value]] = []
        for node in self.side.nodes:
            shapes = [self._shape(value) for value in node.inputs if value not in self.side.varying]
            sizes = [math.prod(shape) for shape in shapes if is_matrix(shape)]
            if sizes and node.outputs and len(operands := self.operands(node)) == 1:
                forms = self.fingerprints[operands[0]].form, self._shape(node.outputs[0])
                found.append(((max(sizes), *forms), operands[0]))
        return found

    def _shape(self, value: Value) -> tuple[int, ...]:
        return self.fingerprints[value].form[1]


class _Aligner:
    def __init__(self, reference: GraphRunner, candidate: GraphRunner, known: Pairs) -> None:
        self._a, self._b, self.pairs = _View(reference), _View(candidate), dict(known)
        self._a.unpaired.difference_update(known.values())
        self._b.unpaired.difference_update(known)
        by_form = defaultdict(list)
        for value in self._a.values:
            by_form[self._a.fingerprints[value].form].append(value)
        self._by_form = {
            form: (values, np.array([self._a.fingerprints[value].numbers for value in values]))
            for form, values in by_form.items()
        }

    def by_name(self) -> None:
        """Pair equal names. Exporters number values, so if any name misleads, check contents."""
        named = {value.name: value for value in self._a.values}
        alike = {b: a for b in self._b.values if (a := named.get(b.name)) and self._can_pair(a, b)}
        agreed = {a for b, a in alike.items() if self._distance(a, b) < _UNRELATED}
        is_misleading = any(
            a not in agreed and any(match not in agreed for match in self._equals(b))
            for b, a in alike.items()
        )
        for b, a in alike.items():
            if not is_misleading or self._distance(a, b) < _EQUAL:
                self._pair(a, b)

    def by_contents(self) -> None:
        for b in (value for value in self._b.values if value in self._b.unpaired):
            if match := next((a for a in self._equals(b) if a in self._a.unpaired), None):
                self._pair(match, b)

    def by_layers(self) -> None:
        """Pair the inputs of matching layers. Results may differ by a folded bias or BatchNorm."""
        theirs, ours = self._a.layers(), self._b.layers()
        keys = [[key for key, _ in layers] for layers in (theirs, ours)]
        matcher = SequenceMatcher(None, keys[0], keys[1], autojunk=False)
        for i, j, count in matcher.get_matching_blocks():
            for (_, a), (_, b) in zip(theirs[i : i + count], ours[j : j + count], strict=True):
                self._pair(a, b)

    def by_successors(self) -> None:
        """Pair the results of the same operator on paired operands."""
        readers = defaultdict[frozenset[Value | None], list[FileNode]](list)
        for node in self._a.side.nodes:
            readers[frozenset(self._a.operands(node))].append(node)
        for node in self._b.side.nodes:
            operands = frozenset(map(self.pairs.get, self._b.operands(node)))
            matches = [each for each in readers[operands] if self._same_operation(each, node)]
            for position, b in enumerate(node.outputs):
                options = (a for match in matches for a in match.outputs[position : position + 1])
                fitting = [a for a in options if self._can_pair(a, b) and self._may_differ(a, b)]
                if fitting:
                    self._pair(min(fitting, key=lambda a: self._distance(a, b)), b)

    def _same_operation(self, theirs: FileNode, ours: FileNode) -> bool:
        same_weights = self._a.weight_sizes(theirs) == self._b.weight_sizes(ours)
        return same_weights and not _operators(theirs).isdisjoint(_operators(ours))

    def _may_differ(self, a: Value, b: Value) -> bool:
        """Return whether two values may be paired: shape arithmetic must be equal."""
        kind, shape = self._b.fingerprints[b].form
        return kind != "index" or math.prod(shape) > _SHAPE_LIKE or not self._distance(a, b)

    def _equals(self, b: Value) -> list[Value]:
        """Return the reference's values that hold the same numbers, nearest first."""
        own = self._b.fingerprints[b]
        if not own.is_distinctive or own.form not in self._by_form:
            return []
        values, numbers = self._by_form[own.form]
        distances = own.distances(numbers)
        return [values[i] for i in np.argsort(distances, kind="stable") if distances[i] < _EQUAL]

    def _distance(self, a: Value, b: Value) -> float:
        return float(self._b.fingerprints[b].distances(self._a.fingerprints[a].numbers))

    def _can_pair(self, a: Value, b: Value) -> bool:
        is_unpaired = a in self._a.unpaired and b in self._b.unpaired
        return is_unpaired and self._a.fingerprints[a].form == self._b.fingerprints[b].form

    def _pair(self, a: Value, b: Value) -> None:
        if self._can_pair(a, b):
            self.pairs[b] = a
            self._a.unpaired.remove(a)
            self._b.unpaired.remove(b)


def _operators(node: FileNode) -> set[str]:
    """Return a node's normalised operator names, so Paddle's `elementwise_add` is ONNX's `Add`."""
    names = node.operator, *(each.op.name for each in node.nodes[:1] if len(node.nodes) == 1)
    return {re.sub(r"^elementwise_|_v2$|_", "", name).lower() for name in names}


class _Fingerprint(NamedTuple):
    """A few numbers from a value: enough to recognise it in another model's run."""

    form: tuple[str, tuple[int, ...]]
    """The kind of element and the shape. Only values of one form can be paired."""
    numbers: Array
    """Some elements, and then the least and the greatest."""

    @property
    def is_float(self) -> bool:
        return self.form[0] == "float"

    @property
    def is_distinctive(self) -> bool:
        """Whether another value is unlikely to have the same numbers by chance."""
        return self.is_float and len(set(self.numbers.tolist())) > 2

    def distances(self, others: Array) -> Array:
        """Return the relative distance to a row of numbers, or to each of several."""
        gaps = np.linalg.norm(others - self.numbers, axis=-1)
        return gaps / (np.linalg.norm(self.numbers) or 1.0)


def _fingerprints(side: GraphRunner) -> dict[Value, _Fingerprint]:
    """Fingerprint every value, in a run on the definitions that frees each after its last use."""
    found = {value: _fingerprint(data) for value, data in side.given.items()}
    stored = (value for value in side.graph.values() if value.constant is not None)
    found |= {value: _Fingerprint(_form(value.constant), _NOTHING) for value in stored}

    def note(done: Execution) -> None:
        if not done.path:
            found.update(zip(done.node.outputs, map(_fingerprint, done.outputs), strict=True))

    Stepper(note).run(side.graph, list(side.given.values()))
    return found


def _form(data: Data) -> tuple[str, tuple[int, ...]]:
    if not isinstance(data, np.ndarray):
        return "container", ()
    dtype = data.dtype
    kind = "float" if is_float(dtype) else "index" if dtype in (INT32, INT64) else dtype_name(dtype)
    return kind, data.shape


def _fingerprint(data: Data) -> _Fingerprint:
    if not isinstance(data, np.ndarray) or not data.size or data.dtype.kind in "OUc":
        return _Fingerprint(_form(data), _NOTHING)
    array = in_numpy_dtype(data)
    numbers = np.array([*array.flat[_positions(array.size)], array.min(), array.max()], FLOAT64)
    return _Fingerprint(_form(data), np.nan_to_num(numbers).clip(-_LARGE, _LARGE))


@lru_cache(256)
def _positions(size: int) -> Array:
    """Choose elements at random, since a regular stride would keep to one channel."""
    return np.random.default_rng(size).choice(size, min(size, _SAMPLES), replace=False)
