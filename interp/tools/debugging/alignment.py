"""Which value of one model is which value of another.

Names say so first. Where they differ, values that are equal in this run are paired, and then those
that the same layers read or make. A value that only one model has stays alone.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from typing import TypeAlias

import numpy as np

from interp.ir.graph import Value
from interp.model.file_nodes import FileNode

from .sides import Side
from .sketches import sketches

Pairs: TypeAlias = dict[Value, Value]
"""From the candidate's values to the reference's."""

_EQUAL = 1e-4
_UNRELATED = 1e-2
_SHAPE_LIKE = 8
"""Integer tensors of up to this size are shape arithmetic, whose nodes all look alike."""


def counterparts(reference: Sequence[str], candidate: Sequence[str]) -> dict[str, str]:
    """For two lists of inputs or outputs: by name, and the rest by position if they are as many."""
    same = set(reference).intersection(candidate)
    ours, theirs = (
        [name for name in names if name not in same] for names in (candidate, reference)
    )
    rest = dict(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else {}
    return {name: rest.get(name, name) for name in candidate if name in same or name in rest}


def paired(reference: Sequence[Value], candidate: Sequence[Value]) -> Pairs:
    theirs, ours = ({value.name: value for value in values} for values in (reference, candidate))
    return {ours[b]: theirs[a] for b, a in counterparts([*theirs], [*ours]).items()}


def align(reference: Side, candidate: Side, edges: Pairs) -> Pairs:
    """`edges` are the inputs and outputs."""
    if _outline(reference) == _outline(candidate):
        both = zip(_results(candidate), _results(reference), strict=True)
        return edges | {b: a for b, a in both if _usable(a, reference) and _usable(b, candidate)}
    aligner = _Aligner(reference, candidate, edges)
    aligner.by_name()
    aligner.by_contents()
    aligner.by_layers()
    aligner.by_successors()
    return aligner.pairs


def is_matrix(shape: tuple[int, ...]) -> bool:
    """Or a filter: a weight that is more than a bias or a scale."""
    return sum(size > 1 for size in shape) > 1


def _outline(side: Side) -> list[Hashable]:
    return [(node.label, *(value.name for value in node.outputs)) for node in side.nodes]


def _results(side: Side) -> list[Value]:
    return [value for node in side.nodes for value in node.outputs]


def _usable(value: Value, side: Side) -> bool:
    """What follows from weights alone is left to the node that reads it, as a plan folds it."""
    return bool(value.name) and value in side.varying and side.engine.knows(value.name)


class _View:
    """One side, as alignment sees it."""

    def __init__(self, side: Side) -> None:
        self.side, self.sketches = side, sketches(side)
        self.values = [value for value in _results(side) if _usable(value, side)]
        self.free = set(self.values)

    def operands(self, node: FileNode) -> list[Value]:
        """Those that carry the data: the floats that vary, or all that vary if none is a float."""
        varying = [value for value in node.inputs if value in self.side.varying]
        return [value for value in varying if self.sketches[value].is_float] or varying

    def weight_sizes(self, node: FileNode) -> list[int]:
        """Scalars and shapes are left out, since one file's input is another's attribute."""
        fixed = [value for value in node.inputs if value not in self.side.varying]
        floats = [value for value in fixed if self.sketches[value].is_float]
        return sorted(size for size in map(math.prod, map(self._shape, floats)) if size > 1)

    def layers(self) -> list[tuple[Hashable, Value]]:
        """The nodes that multiply by a matrix or a filter: what each looks like, and its input."""
        found: list[tuple[Hashable, Value]] = []
        for node in self.side.nodes:
            shapes = [self._shape(value) for value in node.inputs if value not in self.side.varying]
            sizes = [math.prod(shape) for shape in shapes if is_matrix(shape)]
            if sizes and node.outputs and len(operands := self.operands(node)) == 1:
                forms = self.sketches[operands[0]].form, self._shape(node.outputs[0])
                found.append(((max(sizes), *forms), operands[0]))
        return found

    def _shape(self, value: Value) -> tuple[int, ...]:
        return self.sketches[value].form[1]


class _Aligner:
    def __init__(self, reference: Side, candidate: Side, edges: Pairs) -> None:
        self._a, self._b, self.pairs = _View(reference), _View(candidate), dict(edges)
        self._a.free.difference_update(edges.values())
        self._b.free.difference_update(edges)
        by_form = defaultdict(list)
        for value in self._a.values:
            by_form[self._a.sketches[value].form].append(value)
        self._by_form = {
            form: (values, np.array([self._a.sketches[value].numbers for value in values]))
            for form, values in by_form.items()
        }

    def by_name(self) -> None:
        """Exporters number their values, so in two files one name may mean two things."""
        named = {value.name: value for value in self._a.values}
        alike = {b: a for b in self._b.values if (a := named.get(b.name)) and self._fit(a, b)}
        agreed = {a for b, a in alike.items() if self._distance(a, b) < _UNRELATED}
        is_misleading = any(
            a not in agreed and any(twin not in agreed for twin in self._equals(b))
            for b, a in alike.items()
        )
        for b, a in alike.items():
            if not is_misleading or self._distance(a, b) < _EQUAL:
                self._pair(a, b)

    def by_contents(self) -> None:
        for b in (value for value in self._b.values if value in self._b.free):
            if twin := next((a for a in self._equals(b) if a in self._a.free), None):
                self._pair(twin, b)

    def by_layers(self) -> None:
        """Inputs and not results, since a bias or a BatchNorm may be folded into a layer."""
        theirs, ours = self._a.layers(), self._b.layers()
        looks = [[look for look, _ in layers] for layers in (theirs, ours)]
        matcher = SequenceMatcher(None, looks[0], looks[1], autojunk=False)
        for i, j, count in matcher.get_matching_blocks():
            for (_, a), (_, b) in zip(theirs[i : i + count], ours[j : j + count], strict=True):
                self._pair(a, b)

    def by_successors(self) -> None:
        """The same operator makes the same value of the same operands."""
        readers = defaultdict(list)
        for node in self._a.side.nodes:
            readers[frozenset(self._a.operands(node))].append(node)
        for node in self._b.side.nodes:
            operands = frozenset(map(self.pairs.get, self._b.operands(node)))
            twins = [each for each in readers.get(operands, ()) if self._same_job(each, node)]  # type: ignore[arg-type]
            for position, b in enumerate(node.outputs):
                options = (a for twin in twins for a in twin.outputs[position : position + 1])
                if fitting := [a for a in options if self._fit(a, b) and self._may_differ(a, b)]:
                    self._pair(min(fitting, key=lambda a: self._distance(a, b)), b)

    def _same_job(self, theirs: FileNode, ours: FileNode) -> bool:
        same_weights = self._a.weight_sizes(theirs) == self._b.weight_sizes(ours)
        return same_weights and not _operators(theirs).isdisjoint(_operators(ours))

    def _may_differ(self, a: Value, b: Value) -> bool:
        kind, shape = self._b.sketches[b].form
        return kind != "index" or math.prod(shape) > _SHAPE_LIKE or not self._distance(a, b)

    def _equals(self, b: Value) -> list[Value]:
        """The reference's values that hold the same numbers, nearest first."""
        sketch = self._b.sketches[b]
        if not sketch.is_telling or sketch.form not in self._by_form:
            return []
        values, numbers = self._by_form[sketch.form]
        distances = sketch.distances(numbers)
        return [values[i] for i in np.argsort(distances, kind="stable") if distances[i] < _EQUAL]

    def _distance(self, a: Value, b: Value) -> float:
        return self._b.sketches[b].distance(self._a.sketches[a])

    def _fit(self, a: Value, b: Value) -> bool:
        is_free = a in self._a.free and b in self._b.free
        return is_free and self._a.sketches[a].form == self._b.sketches[b].form

    def _pair(self, a: Value, b: Value) -> None:
        if self._fit(a, b):
            self.pairs[b] = a
            self._a.free.remove(a)
            self._b.free.remove(b)


def _operators(node: FileNode) -> set[str]:
    """Its operator's spellings, so that Paddle's `elementwise_add` is ONNX's `Add`."""
    names = node.operator, *(each.op.name for each in node.nodes[:1] if len(node.nodes) == 1)
    return {re.sub(r"^elementwise_|_v2$|_", "", name).lower() for name in names}
