"""Microkernels on a block of rows and columns of several operands, the result first."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from interp.backends.cpu.codegen.emit import Code, Index, Microkernel, Span
from interp.backends.cpu.codegen.numbers import Num
from interp.ir.dtypes import DType

Access: TypeAlias = Literal["repeated", "adjacent", "strided"]
"""How an operand's elements lie along a row."""


class OperandLayout(NamedTuple):
    dtype: DType
    access: Access


class Row:
    def __init__(self, code: Code, layout: OperandLayout, address: Num, stride: Num) -> None:
        self._code, self.layout, self._address = code, layout, address
        self._stride = stride if layout.access == "strided" else None
        self._repeated = self.first() if layout.access == "repeated" else None

    def __getitem__(self, span: Span) -> Num:
        if self._repeated is not None:
            return self._repeated.splat(span.lanes)
        return span.load(self._address, self.layout.dtype, self._stride)

    def __setitem__(self, span: Span, value: Num) -> None:
        span.store(self._checked(value), self._address, self._stride)

    def first(self) -> Num:
        return self._code.load(self._address, self.layout.dtype)

    def address_of(self, index: Num) -> Num:
        """Return the address of an element of a strided row."""
        assert self._stride is not None
        return self._address + index * self._stride

    def fill(self, value: Num) -> None:
        """Set the one element of a repeated row."""
        self._code.store(self._checked(value), self._address)

    def _checked(self, value: Num) -> Num:
        """Refuse to compile a store of another dtype than the row's, which could overrun it."""
        assert value.dtype == self.layout.dtype, f"{value.dtype} stored as {self.layout.dtype}"
        return value


class Block:
    """The operands of one call, read from its tables of origins, row and column strides."""

    row_type = Row

    def __init__(self, code: Code, layouts: tuple[OperandLayout, ...], *tables: Num) -> None:
        self._code, self._layouts, self.tables = code, layouts, tables
        self.origins, self.row_strides, self.column_strides = (
            [code.word(table, i) for i in range(len(layouts))] for table in tables
        )

    def row(self, index: Index) -> list[Row]:
        tables = self._layouts, self.origins, self.row_strides, self.column_strides
        return [
            self.row_type(self._code, layout, origin + row_stride * index, column_stride)
            for layout, origin, row_stride, column_stride in zip(*tables, strict=True)
        ]


class BlockMicrokernel(Microkernel):
    """A microkernel that the `blockwise` kernel can call. A subclass defines `emit_block`."""

    layouts: tuple[OperandLayout, ...]

    @property
    def results(self) -> range:
        """The operands that it writes."""
        return range(1)

    def emit(
        self,
        code: Code,
        origins: Num,
        row_strides: Num,
        column_strides: Num,
        rows: Num,
        columns: Num,
    ) -> None:
        block = Block(code, self.layouts, origins, row_strides, column_strides)
        self.emit_block(code, block, rows, columns)

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        raise NotImplementedError


def column_spans(code: Code, columns: Num, is_single: bool) -> Iterable[Span]:
    """Loop over a block's columns. One that is known to be the only one needs no masks."""
    return [Span(code, code.number(0), 1)] if is_single else code.spans(columns)
