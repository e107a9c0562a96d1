"""Einsum, expanded into matrix products."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

from interp.ir.dims import Dim, differ, product
from interp.ir.guards import require_equal
from interp.ir.types import TensorType
from interp.ops.layout.gather import Gather
from interp.ops.layout.sizes import arange
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import broadcast_shapes, require_number, same_dtype
from interp.ops.tensor import Tensor
from interp.support.errors import ModelError, ShapeError

_TYPICAL_SIZE = 64
"""The size assumed for a symbol in ordering contractions."""
_MAX_CANDIDATES = 12
"""The most factors among which the next pair is chosen. All pairs of many take too long."""
Labels: TypeAlias = tuple[str, ...]
"""A name for each axis. Those under an ellipsis are numbered from its end: "-1" is the last."""

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@operator
class Einsum(Operator):
    """Einstein summation. An axis of size 1 broadcasts against others with its label."""

    equation: str

    def infer(self, first: TensorType, *rest: TensorType) -> TensorType:
        require_number(first)
        inputs = [first, *rest]
        terms, output = parse_equation(self.equation, [x.rank for x in inputs])
        sizes = _label_sizes(terms, inputs)
        return TensorType(same_dtype(*inputs), (sizes[label] for label in output))

    def expand(self, *inputs: Tensor) -> Tensor:
        terms, output = parse_equation(self.equation, [x.rank for x in inputs])
        sizes = _label_sizes(terms, [x.type for x in inputs])
        factors = [
            _Factor(x.widened(), labels).diagonals().without_broadcast(sizes)
            for x, labels in zip(inputs, terms, strict=True)
        ]
        while len(factors) > 1:
            factors = _contract_one_pair(factors, output, sizes)
        return factors[0].summed_to(output).arranged(output).astype(inputs[0].dtype)


def _label_sizes(terms: Sequence[Labels], inputs: Sequence[TensorType]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    for labels, x in zip(terms, inputs, strict=True):
        for label, repeated in zip(labels, x.shape, strict=True):
            what = f"the sizes of the axes labelled {label if label.isalpha() else '...'}"
            size = x.shape[labels.index(label)]  # A diagonal is as long as its first axis.
            require_equal(size, repeated, what)
            known = sizes.get(label, 1)
            if differ(known, size) and differ(known, 1) and differ(size, 1):
                raise ShapeError(f"{what} must be equal or 1: {known} ≠ {size}", known, size)
            (sizes[label],) = broadcast_shapes([known], [size])
    return sizes


class _Factor(NamedTuple):
    tensor: Tensor
    labels: Labels

    def sizes(self, labels: Iterable[str]) -> list[Dim]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Sequence[str]) -> Tensor:
        order = [self.labels.index(label) for label in labels]
        return self.tensor if order == sorted(order) else self.tensor.transpose(*order)

    def diagonals(self) -> _Factor:
        """Merge each two axes that share a label into their diagonal."""
        for second, label in enumerate(self.labels):
            if (first := self.labels.index(label)) < second:
                others = [axis for axis in range(self.tensor.rank) if axis not in (first, second)]
                squares = self.tensor.transpose(*others, first, second)
                *outer, rows, columns = squares.shape
                positions = arange(rows) * (columns + 1)
                diagonal = Gather(axis=-1)(squares.reshape(*outer, rows * columns), positions)
                return _Factor(diagonal, (*(self.labels[i] for i in others), label)).diagonals()
        return self

    def without_broadcast(self, sizes: dict[str, Dim]) -> _Factor:
        """Drop the axes that are broadcast, along which this factor is constant."""
        pairs = zip(self.labels, self.tensor.shape, strict=True)
        kept = tuple(label for label, size in pairs if size != 1 or sizes[label] == 1)
        if kept == self.labels:
            return self
        return _Factor(self.tensor.reshape(*self.sizes(kept)), kept)

    def summed_to(self, needed: Collection[str]) -> _Factor:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        kept = tuple(label for label in self.labels if label in needed)
        return _Factor(self.tensor.sum(axes), kept) if axes else self


def _contract_one_pair(
    factors: list[_Factor], output: Labels, sizes: dict[str, Dim]
) -> list[_Factor]:
    """Contract the two factors whose result is the smallest."""

    def others(pair: tuple[int, int]) -> list[_Factor]:
        return [factor for index, factor in enumerate(factors) if index not in pair]

    def kept(pair: tuple[int, int]) -> set[str]:
        needed = set(output).union(*(factor.labels for factor in others(pair)))
        return needed & {label for index in pair for label in factors[index].labels}

    def cost(pair: tuple[int, int]) -> int:
        dims = (sizes[label] for label in kept(pair))
        return math.prod(dim if isinstance(dim, int) else _TYPICAL_SIZE for dim in dims)

    pair = min(combinations(range(min(len(factors), _MAX_CANDIDATES)), 2), key=cost)
    return [_multiply(factors[pair[0]], factors[pair[1]], kept(pair)), *others(pair)]


def _multiply(a: _Factor, b: _Factor, kept: set[str]) -> _Factor:
    """Multiply `a` by `b`, and sum over all labels but those `kept`."""
    a, b = a.summed_to(kept.union(b.labels)), b.summed_to(kept.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left, right = _matrices(a, batch, rows, inner), _matrices(b, batch, inner, columns)
    y = left @ right if inner else left * right
    shape = (*y.shape[:-2], *a.sizes(rows), *b.sizes(columns))
    return _Factor(y.reshape(*shape), (*batch, *rows, *columns))


def _matrices(x: _Factor, batch: list[str], rows: list[str], columns: list[str]) -> Tensor:
    shape = (*x.sizes(batch), product(x.sizes(rows)), product(x.sizes(columns)))
    return x.arranged(batch + rows + columns).reshape(*shape)


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Return the labels of each input and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ModelError(f'"{equation}" has {len(terms)} terms, but there are {len(ranks)} inputs')
    inputs = [_input_labels(term, rank) for term, rank in zip(terms, ranks, strict=True)]
    counts = Counter(label for labels in inputs for label in labels)
    spanned = sum(not label.isalpha() for label in counts)
    if not arrow:
        once = (label for label, count in counts.items() if count == 1 and label.isalpha())
        right = "..." + "".join(sorted(once))
    output = _labels(right, spanned)
    for label in output:
        if label not in counts:
            raise ModelError(f'the result of "{equation}" has the label {label}, but no input does')
        if output.count(label) > 1:
            raise ModelError(f'the result of "{equation}" has the label {label} twice')
    return inputs, output


def _input_labels(term: str, rank: int) -> Labels:
    labels = _labels(term, rank - sum(map(str.isalpha, term)))
    if len(labels) != rank:
        raise ShapeError(f'the term "{term}" names {len(labels)} axes, but its input has {rank}')
    return labels


def _labels(term: str, spanned: int) -> Labels:
    """Return the labels of `term`, whose ellipsis, if it has one, covers `spanned` axes."""
    if not (match := _TERM.fullmatch(term)):
        raise ModelError(f'the term "{term}" must be letters and at most one "..."')
    before, ellipsis, after = match.groups()
    return (*before, *map(str, range(-spanned, 0) if ellipsis else ()), *after)
