"""The elementwise operators that a kernel applies to its sums, while they are in the cache."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.launches.sweeps import slots_of
from interp.backends.cpu.routines.epilogue import Epilogue
from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32, DType
from interp.lowering.expressions import Expression, Term, allow_in_place, linearised
from interp.lowering.view import Buffer, View, merged

Finish: TypeAlias = Callable[[Expression], Expression]
"""From the sums of a product to what is stored: the fused elementwise operators."""

SHORT_ROW = 16


class Finishing(NamedTuple):
    result: View
    views: list[View]
    """The result, the sums and the other operands. A kernel supplies the address of the sums."""
    routine: int


def finishing(
    build: Builder,
    finish: Finish,
    shape: Sequence[Dim],
    order: Sequence[int],
    arrange: Callable[[View], View],
    pitch: int,
    reads: Sequence[View],
    may_flatten: bool = False,
    dtype: DType = FLOAT32,
) -> Finishing:
    """The result has its axes in `order`, and the rows of `dtype` sums lie `pitch` bytes apart.

    `arrange` turns a view of the result's shape, in that order, into [*outer, rows, columns].
    What the kernel `reads` for its sums is never overwritten. A kernel that `may_flatten` keeps
    short rows whole and consecutive, so that the epilogue can take several as one.
    """
    sums = View(Buffer("arena"), dtype, (), ())
    expression = finish(sums)
    (_, *operands), terms = linearised(expression, sums)
    result = build.empty_result(expression.dtype, shape, order)
    target, *operands = (arrange(v.broadcast(shape).transposed(order)) for v in (result, *operands))
    assert target.buffer is result.buffer
    strip = replace(target, dtype=dtype, strides=(*[0] * (target.rank - 2), pitch, dtype.itemsize))
    kept = {view.buffer for view in reads}
    allow_in_place(target, [view for view in operands if view.buffer not in kept])
    views = [target, strip, *operands]
    return Finishing(result, views, build.routine(_routine(views, terms, may_flatten)))


def _routine(views: list[View], terms: tuple[Term, ...], may_flatten: bool) -> Epilogue:
    same_rows = tuple(view.strides[-2] == 0 for view in views)
    lines = merged([replace(v, shape=v.shape[-2:], strides=v.strides[-2:]) for v in views])
    columns, pitch = views[1].shape[-1], views[1].strides[-2]
    is_short = may_flatten and columns in range(SHORT_ROW + 1) and pitch == 4 * columns
    is_flat = (
        is_short and lines[0].rank == 1 and all(s.access != "strided" for s in slots_of(lines))
    )
    slots = slots_of(lines if is_flat else views)
    return Epilogue(slots, terms, same_rows=same_rows, is_flat=is_flat)
