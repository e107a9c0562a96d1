"""Epilogues on the CPU: a microkernel that other kernels call on accumulators still in cache."""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Code, Index
from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.block import Block, Row
from interp.backends.cpu.elementwise.formula import Formula
from interp.backends.cpu.elementwise.tiling import layouts_of
from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32, DType
from interp.program.expressions import (
    Accumulator,
    Epilogue,
    Expression,
    Term,
    linearised,
    with_views,
)
from interp.program.steps import overwritable
from interp.program.view import View, merged

SHORT_ROW = 16


class EpilogueFormula(Formula):
    """A formula for short rows. Operands that are the same in all rows are located only once."""

    same_rows: tuple[bool, ...] = field(kw_only=True)
    is_flat: bool = field(kw_only=True)
    """Whether the rows are consecutive in all operands."""

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        if self.is_flat:
            rows, columns = code.number(1), rows * columns
        super().emit_block(code, _HoistedBlock(block, self.same_rows), rows, columns)


class _HoistedBlock(Block):
    def __init__(self, block: Block, same_rows: tuple[bool, ...]) -> None:
        self._block, self._same_rows, self._first = block, same_rows, block.row(0)

    def row(self, index: Index) -> list[Row]:
        choices = zip(self._same_rows, self._first, self._block.row(index), strict=True)
        return [first if is_same else own for is_same, first, own in choices]


class FusedEpilogue(NamedTuple):
    """An epilogue with its result allocated, for a kernel to call."""

    result: View
    views: list[View]
    """The microkernel's operands: the result, the accumulators, and the others.

    Of the accumulators only the strides count. The kernel supplies their address.
    """
    microkernel: EpilogueFormula
    expression: Expression

    def launch(
        self, build: Builder, kernel: Kernel, arguments: Any, reads: Sequence[View], **fields: Any
    ) -> View:
        """Add the step, and return its result. What the kernel `reads` is not overwritten."""
        target, _, *operands = self.views
        kept = {view.buffer for view in reads}
        in_place = overwritable(target, [view for view in operands if view.buffer not in kept])
        fields |= {"expressions": (self.expression,), "in_place": in_place}
        build.launch(kernel, arguments, reads=[*reads, *operands], writes=[target], **fields)
        return self.result


def fuse_epilogue(
    build: Builder,
    epilogue: Epilogue,
    shape: Sequence[Dim],
    order: Sequence[int],
    pitch: int,
    arrange: Callable[[View], View] = lambda view: view,
    *,
    may_flatten: bool = False,
    dtype: DType = FLOAT32,
) -> FusedEpilogue:
    """Allocate a result with its axes in `order`, for accumulators whose rows are `pitch` apart.

    `arrange` turns a view of the result's shape, in that order, into [*outer, rows, columns].
    A kernel that `may_flatten` keeps short rows whole and consecutive, so that the epilogue can
    take several as one. `dtype` is that of the accumulators.
    """

    def arranged(view: View) -> View:
        return arrange(view.broadcast(shape).transposed(order))

    result = build.empty_result(epilogue.dtype, shape, order)
    target, expression = arranged(result), with_views(epilogue.expression, arranged)
    assert target.buffer is result.buffer
    code = linearised(expression, Accumulator(dtype))
    strip = replace(target, dtype=dtype, strides=(*[0] * (target.rank - 2), pitch, dtype.itemsize))
    assert len(code.leaves) == 1 + len(code.views), "the epilogue is for another accumulator"
    views = [target, strip, *code.views]
    return FusedEpilogue(result, views, _microkernel(views, code.terms, may_flatten), expression)


def _microkernel(views: list[View], terms: tuple[Term, ...], may_flatten: bool) -> EpilogueFormula:
    same_rows = tuple(view.strides[-2] == 0 for view in views)
    lines = merged([view.restrided(view.shape[-2:], view.strides[-2:]) for view in views])
    columns, pitch = views[1].shape[-1], views[1].strides[-2]
    is_short = may_flatten and columns in range(SHORT_ROW + 1) and pitch == 4 * columns
    is_flat = (
        is_short and lines[0].rank == 1 and all(s.access != "strided" for s in layouts_of(lines))
    )
    layouts = layouts_of(lines if is_flat else views)
    return EpilogueFormula(layouts, terms, same_rows=same_rows, is_flat=is_flat)
