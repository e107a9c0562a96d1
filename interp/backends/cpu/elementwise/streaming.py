"""Non-temporal stores, for results that are too large for any cache."""

import operator
from functools import reduce

from interp.backends.cpu.codegen import llvm_ir as ir
from interp.backends.cpu.codegen.emit import Code, Span
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel, Row
from interp.ir.dtypes import BOOL

_ALIGNMENT, _MIN_STORE = 32, 16


class Streaming(BlockMicrokernel):
    """A microkernel whose stores bypass the caches, so memory is not read to be overwritten.

    Such stores need a fence, which the atomic count of finished tasks provides.
    """

    microkernel: BlockMicrokernel

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        places = (block.origins[i] | block.row_strides[i] for i in self.microkernel.results)
        is_aligned = (reduce(operator.or_, places) & (_ALIGNMENT - 1)).equals(0)
        with code.when(is_aligned):
            streamed = _StreamedBlock(code, self.layouts, *block.tables)
            self.microkernel.emit_block(code, streamed, rows, columns)
        with code.when(~is_aligned):
            self.microkernel.emit_block(code, block, rows, columns)


class _StreamedRow(Row):
    def __setitem__(self, span: Span, value: Num) -> None:
        size = value.dtype.itemsize
        if span.count is not None or value.dtype == BOOL or span.lanes * size < _MIN_STORE:
            return super().__setitem__(span, value)
        builder, pointer = span.code.builder, span.code.pointer(self._address, span.start * size)
        alignment = min(span.lanes * size, _ALIGNMENT)
        store = builder.store(self._checked(value).splat(span.lanes).value, pointer, alignment)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return None


class _StreamedBlock(Block):
    row_type = _StreamedRow
