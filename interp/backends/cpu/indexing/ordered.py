"""Microkernels that must take their rows in order."""

from collections.abc import Iterable
from dataclasses import dataclass

from interp.backends.cpu.codegen.emit import Code, Microkernel, Span, Variable
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel
from interp.ir.dtypes import FLOAT64, DType, is_float


@dataclass(frozen=True)
class RunningSum(BlockMicrokernel):
    """Down each column. An `exclusive` sum leaves out the element at its own position.

    Floats are summed in float64.
    """

    exclusive: bool
    has_one_column: bool

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        dtype = self.layouts[0].dtype
        wide = FLOAT64 if is_float(dtype) else dtype
        for span in column_spans(code, columns, self.has_one_column):
            total = Variable(code.number(0, wide, span.lanes))
            for index in code.range(0, rows):
                result, x = block.row(index)
                before = total.value
                total.value = before + x[span].astype(wide)
                result[span] = (before if self.exclusive else total.value).astype(dtype)


@dataclass(frozen=True)
class PlaceRows(Microkernel):
    """Each row of the source goes to the row of the result that an index names. The last wins.

    It is called like a `BlockMicrokernel` of the result's first row, the source and the indices.
    """

    bits: DType
    has_one_column: bool

    def emit(
        self,
        code: Code,
        origins: Num,
        row_strides: Num,
        column_strides: Num,
        rows: Num,
        columns: Num,
    ) -> None:
        result, source, indices = (code.word(origins, i) for i in range(3))
        pitch = code.word(row_strides, 1)
        for row in code.range(0, rows):
            place = result + code.word(indices, row) * pitch
            for span in column_spans(code, columns, self.has_one_column):
                span.store(span.load(source + row * pitch, self.bits), place)


def column_spans(code: Code, columns: Num, is_single: bool) -> Iterable[Span]:
    """A single column needs no masks."""
    return [Span(code, code.number(0), 1)] if is_single else code.spans(columns)
