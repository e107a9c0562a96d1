"""What Loop and Scan share: carried values and scan outputs."""

from collections.abc import Callable, Sequence

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32, Array
from interp.ir.graph import Graph
from interp.ir.guards import collecting_guards
from interp.ir.types import UNKNOWN, Data, SequenceType, TensorType, Type, as_plain, join, type_of
from interp.ops.arrays import on_one_device
from interp.ops.control.base import BODY_ERRORS, Control, OuterScope
from interp.ops.operator import RunBody
from interp.ops.random.base import in_iteration
from interp.ops.rules import checked_axis
from interp.ops.semantics import infer_contents, infer_types
from interp.support.errors import ShapeError
from interp.support.limits import ARRAY_BYTES, RUN_MEMORY
from interp.support.persistent import PersistentList

_MAX_PASSES = 12
_MAX_COPIED = 32
"""The longest sequence that is as quick to copy as to share."""


class LoopBase(Control):
    body: Graph
    replays: bool = False
    """Whether it visits a forward loop's iterations in reverse, with their random numbers."""

    def run_iteration(
        self, run: RunBody, index: int, count: int, inputs: Sequence[Data]
    ) -> list[Data]:
        return in_iteration(count - 1 - index if self.replays else index, run, self.body, inputs)


def with_persistent_lists(values: Sequence[Data]) -> list[Data]:
    """Make long sequences persistent, so that no iteration has to copy or to walk one."""
    return [PersistentList(x) if type(x) is list and len(x) > _MAX_COPIED else x for x in values]


def with_plain_lists(results: Sequence[Data], inputs: Sequence[Data]) -> list[Data]:
    """Make persistent lists plain again, unless a loop around this one handed such a list in."""
    is_nested = any(isinstance(x, PersistentList) for x in inputs)
    return list(results if is_nested else map(as_plain, results))


def fixed_point(
    step: Callable[[list[Type]], list[Type]], initial: Sequence[Type], scope: OuterScope
) -> tuple[list[Type], list[Type]]:
    """Return types that cover the carried values in every iteration, and `step`'s results on them.

    `step` infers one iteration. Its first results are the next carried values.
    """
    carried = list(map(scope.view, initial))
    for _ in range(_MAX_PASSES):
        results = step(carried)
        widened = [scope.view(join(a, b)) for a, b in zip(carried, results, strict=False)]
        if all(map(scope.are_equivalent, carried, widened)):
            return carried, results
        carried = widened
    carried = [UNKNOWN] * len(carried)
    return carried, step(carried)


def stacked_type(item: Type, count: Dim, axis: int = 0) -> Type:
    if isinstance(item, SequenceType):
        raise ShapeError(f"a scan output must be a tensor, but is a {item}")
    if not isinstance(item, TensorType):
        return UNKNOWN
    if item.dims is None:
        return item
    axis = checked_axis(axis, item.rank + 1, "the scan output's axis")
    return item.with_shape((*item.shape[:axis], count, *item.shape[axis:]))


class ScanOutputs(list[Sequence[Data]]):
    """The scan outputs of each iteration so far, counted against the run's memory limit."""

    _bytes = 0

    def add(self, row: Sequence[Data]) -> None:
        self._bytes += sum(ARRAY_BYTES + getattr(item, "nbytes", 0) for item in row)
        RUN_MEMORY.require(self._bytes)
        self.append(row)


def stacked(items: Sequence[Data], axis: int = 0) -> Array:
    first = items[0]
    for item in items:
        if not hasattr(item, "shape"):
            raise ShapeError(f"a scan output must be a tensor, but is a {type_of(item)}")
        if item.shape != first.shape or item.dtype != first.dtype:
            raise ShapeError(f"a scan output changes from {type_of(first)} to {type_of(item)}")
    axis = checked_axis(axis, first.ndim + 1, "the scan output's axis")
    return np.stack(on_one_device(items), axis)


def empty_stacks(body: Graph, inputs: Sequence[Type], axes: Sequence[int]) -> list[Array]:
    """Return the scan outputs of zero iterations: the last outputs of `body`, one for each axis.

    Shape inference gives their shapes. A size that it leaves open is 0.
    """
    with collecting_guards():
        items = _infer_leniently(body, inputs)[len(body.outputs) - len(axes) :]
    return [_empty(stacked_type(item, 0, axis)) for item, axis in zip(items, axes, strict=True)]


def _empty(type_: Type) -> Array:
    if not isinstance(type_, TensorType):
        return np.empty(0, FLOAT32)
    return np.empty([dim if isinstance(dim, int) else 0 for dim in type_.dims or [0]], type_.dtype)


def _infer_leniently(body: Graph, inputs: Sequence[Type]) -> list[Type]:
    """Infer the output types of a body that will not run, skipping nodes that would fail."""
    types = dict(zip(body.inputs, inputs, strict=True))
    for node in body.nodes:
        given = [types.get(value, value.type) if value else None for value in node.inputs]
        try:
            if results := infer_types(node.op, given, _infer_leniently):
                results = infer_contents(node.op, given, results, fold=False)
                types.update(zip(node.outputs, results, strict=False))
        except BODY_ERRORS:
            continue
    return [types.get(value, value.type) for value in body.outputs]
