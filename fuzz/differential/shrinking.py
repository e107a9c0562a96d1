"""Make a failing case smaller, one edit at a time."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

import interp
from fuzz.differential.cases import Case
from interp.ir.dtypes import FLOAT64, Array, is_float


def shrunk(case: Case, fails: Callable[[Case], bool], seconds: float) -> Case:
    """Apply the edits after which the case still `fails`, until none does or the time is up."""
    deadline, before = time.monotonic() + seconds, None
    while case is not before:
        before = case
        for edits in (_fewer_nodes, _shorter_axes, _plainer_numbers):
            tried = 0
            while time.monotonic() < deadline and (rest := [*edits(case)][tried:]):
                if _values(rest[0]) and fails(rest[0]):
                    case = rest[0]
                else:
                    tried += 1
    return case


def _values(case: Case) -> dict[str, Array]:
    """Return each node's results, or nothing if an edit made the graph invalid or empty."""
    names = [name for node in case.nodes for name in node.outputs]
    try:
        values = interp.load(case.model(), optimize=False).run(case.feeds, names)
    except interp.Error:
        return {}
    return values if all(x.size for x in values.values()) else {}


def _fewer_nodes(case: Case) -> Iterator[Case]:
    """End the graph earlier, feed it a node's result, or bypass a node."""
    if case.is_symbolic or case.threads > 1:
        yield replace(case, is_symbolic=False, threads=1)
    values = _values(case) | case.arrays
    for name in (name for node in case.nodes for name in node.outputs):
        if case.outputs != (name,):
            yield replace(case, outputs=(name,)).pruned()
    for node in case.nodes:
        if {*node.outputs}.isdisjoint(case.outputs):
            others = tuple(other for other in case.nodes if other is not node)
            fed = case.feeds | {name: values[name] for name in node.outputs}
            yield replace(case, nodes=others, feeds=fed).pruned()
            renamed = {node.outputs[0]: node.inputs[0]}
            bypassing = (
                n._replace(inputs=tuple(renamed.get(x, x) for x in n.inputs)) for n in others
            )
            yield replace(case, nodes=tuple(bypassing)).pruned()


def _shorter_axes(case: Case) -> Iterator[Case]:
    """Cut an axis of one array, or all axes of one length, since those often must agree."""
    arrays = {k: x for k, x in case.arrays.items() if x.dtype.kind not in "iu"}
    axes = [(k, axis, n) for k, x in arrays.items() for axis, n in enumerate(x.shape) if n > 1]
    lengths = sorted({n for _, _, n in axes}, reverse=True)
    alike = [[each for each in axes if each[2] == length] for length in lengths]
    pairs = [
        [a, b] for group in alike for a in group for b in group if a[0] < b[0] and len(group) > 2
    ]
    for group in (*alike, *([each] for each in axes), *pairs):
        half = group[0][2] // 2
        for part in (slice(half), slice(half, None)):
            cut = dict(arrays)
            for name, axis, _ in group:
                cut[name] = cut[name][(*[slice(None)] * axis, part)]
            yield _with_arrays(case, cut)


def _plainer_numbers(case: Case) -> Iterator[Case]:
    """Fill an array with ones, or clear half of its other elements."""
    for name, x in case.arrays.items():
        if is_float(x.dtype) and not (x == 1).all():
            yield _with_arrays(case, {name: np.ones_like(x)})
            filled = np.flatnonzero(x.astype(FLOAT64))
            for half in np.array_split(filled, 2) if len(filled) > 1 else ():
                cleared = x.copy()
                cleared.flat[half] = 0
                yield _with_arrays(case, {name: cleared})


def _with_arrays(case: Case, arrays: dict[str, Array]) -> Case:
    feeds, constants = (
        {name: arrays.get(name, x) for name, x in each.items()}
        for each in (case.feeds, case.constants)
    )
    return replace(case, feeds=feeds, constants=constants)
