"""Short lists of names that differ only by a number, such as the caches of a decoder's layers."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby
from typing import Any, TypeVar

_Detail = TypeVar("_Detail", bound=Hashable)
_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,9}(?![0-9])")
_LEAST_FOLDED = 4
"""Fewer names are easier to read, and to copy, as they are."""


def fold_names(names: Iterable[str]) -> list[str]:
    """Write `k0`, `k1`, `k2`, `k3` and `k7` as `k{0..3,7}`, in the place of the first."""
    return [name for name, _ in fold_rows((name, None) for name in names)]


def fold_typed(values: Iterable[Any]) -> list[str]:
    """Return `name: type` for each value, or for each family of one type."""
    return [f"{name}: {type_}" for name, type_ in fold_rows((v.name, str(v.type)) for v in values)]


def fold_rows(rows: Iterable[tuple[str, _Detail]]) -> list[tuple[str, _Detail]]:
    """Fold the names of those rows whose details, such as their types, are equal."""
    rows = list(rows)
    families: dict[tuple[str, str, _Detail], dict[int, str]] = defaultdict(dict)
    for place, (name, detail) in enumerate(rows):
        for number in _NUMBER.finditer(name):
            families[name[: number.start()], name[number.end() :], detail][place] = number[0]

    single, folded = dict(enumerate(rows)), {}
    for (before, after, detail), members in sorted(families.items(), key=lambda f: -len(f[1])):
        if len(places := [place for place in members if place in single]) >= _LEAST_FOLDED:
            ranges = _ranges([members[place] for place in places])
            folded[places[0]] = f"{before}{{{ranges}}}{after}", detail
            for place in places:
                del single[place]
    return [row for _, row in sorted((single | folded).items())]


def _ranges(numbers: Sequence[str]) -> str:
    ordered = enumerate(sorted(numbers, key=int))
    runs = ([text for _, text in run] for _, run in groupby(ordered, lambda n: int(n[1]) - n[0]))
    return ",".join(f"{run[0]}..{run[-1]}" if len(run) > 2 else ",".join(run) for run in runs)
