"""Gathers and scatters. Kernels check the indices, and the run reports a bad one at its end."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from interp.backends.cuda.builder import Builder, on_floats, on_numbers, rule
from interp.backends.cuda.maps import Source, filled, restrided
from interp.backends.cuda.structs import Struct, serials, status, wide
from interp.ir.dims import Dim, product
from interp.ir.dtypes import INT32, INT64
from interp.ir.graph import Node
from interp.ops.layout.gather import Gather, GatherElements, GatherND
from interp.ops.layout.gather_gradient import GatherGradient
from interp.ops.layout.scatter import ScatterBase, ScatterElements
from interp.program.calls import Call, named
from interp.program.copies import reshaped
from interp.program.expressions import Epilogue, Expression, converted
from interp.program.view import View

_COMBINES = {"add": "Sum", "mul": "Product", "max": "Greatest", "min": "Least"}


class _Addressed(NamedTuple):
    """A tensor and its indices, both in the shape of what is gathered from it."""

    whole: View
    x: View
    """It stands still along the axes that the indices choose on."""
    indices: View
    axes: Sequence[tuple[Dim, Dim]]
    """The size and the stride of each of those."""
    spacing: Dim = 0
    """Between the indices of a tuple."""

    def source(self, build: Builder, name: str, kind: str, *first: object) -> View:
        checks = status(*(Call.of(_index_error, size) for size, _ in self.axes))

        def struct(rank: int, x: Struct, indices: Struct) -> Struct:
            fields = indices, self.spacing, self.axes, checks
            lookup = Struct("Lookup", [rank, len(self.axes), indices], *fields)
            return Struct(kind, [*first, rank, x, lookup], x, lookup)

        shifts = [stride for _, stride in self.axes]
        source = Source(
            "given",
            name=name,
            reads=[self.whole],
            views=[self.x],
            shifts=shifts,
            guides=[self.indices],
            struct=struct,
        )
        return source.as_view(self.x.dtype, self.x.shape)


@named
def _index_error(size: int, index: int) -> str:
    return f"the index {index} is outside [{-size}, {size - 1}]"


def _addressed(x: View, first: int, count: int, indices: View, spacing: Dim = 0) -> _Addressed:
    """The axes of `indices` take the place of `count` axes of `x`, from `first` on."""
    end, after = first + count, x.rank - first - count
    shape = x.shape[:first] + indices.shape + x.shape[end:]
    still = restrided(x, shape, (*x.strides[:first], *[0] * indices.rank, *x.strides[end:]))
    spread = restrided(indices, (*indices.shape, *[1] * after), (*indices.strides, *[0] * after))
    axes = list(zip(x.shape[first:end], x.strides[first:end], strict=True))
    return _Addressed(x, still, spread, axes, spacing)


def _by_elements(x: View, indices: View, axis: int) -> _Addressed:
    strides = [0 if i == axis % x.rank else stride for i, stride in enumerate(x.strides)]
    return _Addressed(
        x, restrided(x, indices.shape, strides), indices, [(x.shape[axis], x.strides[axis])]
    )


def _by_tuples(x: View, indices: View, batch: int = 0) -> _Addressed:
    *shape, count = indices.shape
    assert isinstance(count, int)
    own = restrided(indices, shape[batch:], indices.strides[batch:-1])
    found = _addressed(x, batch, count, own, indices.strides[-1])
    spread = found.indices
    strides = indices.strides[:batch] + spread.strides
    return found._replace(indices=restrided(spread, (*shape[:batch], *spread.shape), strides))


def _has_plain_indices(node: Node) -> bool:
    return node.operands[1].tensor.dtype in (INT32, INT64)


@rule("Gather", "GatherElements", "GatherND", kind="anchor", accepts=_has_plain_indices)
def _gather(build: Builder, node: Node, epilogue: Epilogue) -> View:
    op, (x, indices) = node.op, map(build.view, node.operands)
    if isinstance(op, GatherND):
        addressed = _by_tuples(x, indices, op.batch_dims)
    elif isinstance(op, GatherElements):
        addressed = _by_elements(x, indices, op.axis)
    else:
        addressed = _addressed(x, node.op_as(Gather).axis % x.rank, 1, indices)
    gathered = addressed.source(build, "gather", "Gathered")
    return filled(build, epilogue(gathered), node.outputs[0].tensor.shape)


def _scattered(
    build: Builder,
    start: View,
    address: Callable[[View], _Addressed],
    combine: str,
    updates: Expression,
) -> View:
    """A copy of `start`, combined with the updates. Narrow floats are rounded once."""
    totals = filled(build, converted(start, wide(start.dtype)), start.shape)
    target = address(totals).source(build, "scatter", "Scattered", combine)
    build.compute(target, converted(updates, totals.dtype))
    return (
        totals
        if totals.dtype == start.dtype
        else filled(build, converted(totals, start.dtype), start.shape)
    )


def _addressing(build: Builder, node: Node) -> Callable[[View], _Addressed]:
    op, indices = node.op, build.view(node.operands[1])
    if isinstance(op, ScatterElements):
        return lambda x: _by_elements(x, indices, op.axis)
    return lambda x: _by_tuples(x, indices)


def _combines(node: Node) -> bool:
    """Atomic instructions take 4 or 8 bytes."""
    is_wide = on_numbers(node) and wide(node.outputs[0].tensor.dtype).itemsize >= 4
    return is_wide and _has_plain_indices(node) and node.op_as(ScatterBase).reduction in _COMBINES


@rule("ScatterElements", "ScatterND", accepts=_combines)
def _combine(build: Builder, node: Node) -> View:
    x, _, updates = map(build.view, node.operands)
    combine = _COMBINES[node.op_as(ScatterBase).reduction]
    return _scattered(build, x, _addressing(build, node), combine, updates)


def _overwrites(node: Node) -> bool:
    return _has_plain_indices(node) and node.op_as(ScatterBase).reduction == "none"


@rule("ScatterElements", "ScatterND", accepts=_overwrites)
def _overwrite(build: Builder, node: Node) -> View:
    """Threads write in any order, so the last update of each place is found first."""
    x, indices, updates = map(build.view, node.operands)
    rows = indices.shape if isinstance(node.op, ScatterElements) else indices.shape[:-1]
    tail = updates.shape[len(rows) :]
    places = x.shape[: x.rank - len(tail)]
    nobody = build.constant(np.array(-1, INT64)).broadcast(places)
    winners = _scattered(build, nobody, _addressing(build, node), "Greatest", serials(rows))
    updates = reshaped(build, updates, (product(rows), *tail))
    step = updates.strides[0]
    source = Source(
        "given",
        name="scatter",
        reads=[x, updates],
        views=[x, restrided(updates, tail, updates.strides[1:])],
        shifts=[step],
        guides=[reshaped(build, winners, (*places, *[1] * len(tail)))],
        struct=lambda rank, *parts: Struct("Overwritten", [rank, *parts], parts, step),
    )
    return filled(build, source.as_view(x.dtype, x.shape), x.shape)


@rule("interp::GatherGradient", accepts=lambda node: on_floats(node) and _has_plain_indices(node))
def _gather_gradient(build: Builder, node: Node) -> View:
    (grad, indices), shape = map(build.view, node.operands[:2]), node.outputs[0].tensor.shape
    axis = node.op_as(GatherGradient).axis % len(shape)
    zeros = build.constant(np.zeros((), grad.dtype)).broadcast(shape)
    return _scattered(build, zeros, lambda x: _addressed(x, axis, 1, indices), "Sum", grad)
