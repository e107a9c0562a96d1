"""The grammar of Einsum's equations."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from interp.support.errors import ModelError, ShapeError

Labels: TypeAlias = tuple[str, ...]
"""A name for each axis. Those under an ellipsis are numbered from its end: "-1" is the last."""

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each input, and of the result, for inputs of these ranks."""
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
    """The labels of `term`, whose ellipsis, if it has one, spans this many axes."""
    if not (match := _TERM.fullmatch(term)):
        raise ModelError(f'the term "{term}" must be letters and at most one "..."')
    before, ellipsis, after = match.groups()
    return (*before, *map(str, range(-spanned, 0) if ellipsis else ()), *after)
