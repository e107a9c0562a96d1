"""Formulas on tensors that are too large for any cache."""

from dataclasses import dataclass

from llvmlite import ir

from interp.backends.cpu.codegen.emit import Code, Span
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.routines.block import Block, Row
from interp.backends.cpu.routines.formula import Formula
from interp.ir.dtypes import BOOL

_ALIGNMENT = 16


@dataclass(frozen=True)
class Streaming(Formula):
    """Its results bypass the caches, so that memory is not read only to be overwritten.

    Such stores need a fence, which the atomic count of finished tasks provides.
    """

    def emit(
        self,
        code: Code,
        origins: Num,
        row_strides: Num,
        column_strides: Num,
        rows: Num,
        columns: Num,
    ) -> None:
        tables = origins, row_strides, column_strides
        is_aligned = (
            (code.word(origins, 0) | code.word(row_strides, 0)) & (_ALIGNMENT - 1)
        ).equals(0)
        with code.when(is_aligned):
            self.sweep(code, _StreamedBlock(code, self.slots, *tables), rows, columns)
        with code.when(~is_aligned):
            self.sweep(code, Block(code, self.slots, *tables), rows, columns)


class _StreamedRow(Row):
    def __setitem__(self, span: Span, value: Num) -> None:
        size = value.dtype.itemsize
        if span.count is not None or value.dtype == BOOL or span.lanes * size < _ALIGNMENT:
            return super().__setitem__(span, value)
        builder, pointer = span.code.builder, span.code.pointer(self._address, span.start * size)
        store = builder.store(value.splat(span.lanes).value, pointer, align=_ALIGNMENT)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return None


class _StreamedBlock(Block):
    row_type = _StreamedRow
