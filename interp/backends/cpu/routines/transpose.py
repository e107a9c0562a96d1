"""Copying a block whose source is adjacent down its columns."""

from dataclasses import dataclass

from interp.backends.cpu.codegen.emit import Code, Routine, Span
from interp.backends.cpu.codegen.numbers import Num
from interp.ir.dtypes import FLOAT32


@dataclass(frozen=True)
class Transposition(Routine):
    """For elements of four bytes. It is called like a `BlockRoutine` of two operands."""

    def emit(
        self,
        code: Code,
        origins: Num,
        row_strides: Num,
        column_strides: Num,
        rows: Num,
        columns: Num,
    ) -> None:
        side = min(code.lanes, 8)
        result, source = code.word(origins, 0), code.word(origins, 1)
        result_stride, source_stride = code.word(row_strides, 0), code.word(column_strides, 1)
        for down in code.spans(rows, side):
            for across in code.spans(columns, side):
                square = [down.load(source + i * source_stride, FLOAT32) for i in _indices(across)]
                # Spare lanes repeat the last index, so that the true row is stored last.
                for i, row in reversed(list(zip(_indices(down), _transposed(square), strict=True))):
                    across.store(row, result + i * result_stride)


def _indices(span: Span) -> list[Num]:
    count = span.count
    return [
        span.start + (i if count is None else (count - 1).at_most(i)) for i in range(span.lanes)
    ]


def _transposed(rows: list[Num]) -> list[Num]:
    """Exchange the off-diagonal quarters of ever larger squares."""
    side, size = len(rows), 1
    while size < side:
        upper = [side + j - size if j & size else j for j in range(side)]
        lower = [pick + size for pick in upper]
        rows = [
            rows[i - size].shuffle(rows[i], lower)
            if i & size
            else rows[i].shuffle(rows[i + size], upper)
            for i in range(side)
        ]
        size *= 2
    return rows
