"""Microkernels that transpose and deinterleave elements of four bytes, by vector shuffles."""

from interp.backends.cpu.codegen.emit import Code, Span
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel, OperandLayout, Row
from interp.ir.dtypes import FLOAT32

MAX_WAYS = 4
"""The most results of one `Deinterleave`. Shuffles within that many lanes are the cheapest."""
_LINE = 16


class Transposition(BlockMicrokernel):
    """A copy from a source that is contiguous down its columns."""

    layouts: tuple[OperandLayout, ...] = (
        OperandLayout(FLOAT32, "adjacent"),
        OperandLayout(FLOAT32, "strided"),
    )

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        side, (result, source) = min(code.lanes, 8), block.origins
        result_stride, source_stride = block.row_strides[0], block.column_strides[1]
        for down in code.spans(rows, side):
            for across in code.spans(columns, side):
                square = [down.load(source + i * source_stride, FLOAT32) for i in _indices(across)]
                # Masked lanes repeat the last index, so that the true row is stored last.
                for i, row in reversed(list(zip(_indices(down), _transposed(square), strict=True))):
                    across.store(row, result + i * result_stride)


class Deinterleave(BlockMicrokernel):
    """Several copies, as pairs of a result and a source, each source an element after the last.

    Results are written a cache line at a time, so that non-temporal stores combine.
    """

    @property
    def results(self) -> range:
        return range(0, len(self.layouts), 2)

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        for index in code.range(0, rows):
            operands = block.row(index)
            results, sources = operands[::2], operands[1::2]
            for span in code.spans(columns, _LINE):
                if span.count is None:
                    _prefetch(code, sources[0], span.start + columns)
                    lines = _deinterleaved(code, sources[0], span.start, len(results))
                else:
                    lines = [source[span] for source in sources]
                for result, line in zip(results, lines, strict=False):
                    result[span] = line


def _prefetch(code: Code, source: Row, start: Num) -> None:
    """Prefetch the next block. Calls that share each column's cache line split the columns."""
    own = (source.address_of(start) >> 4) & (MAX_WAYS - 1)
    for column in range(0, _LINE, MAX_WAYS):
        code.prefetch(source.address_of(start + own + column))


def _deinterleaved(code: Code, source: Row, start: Num, count: int) -> list[Num]:
    """Return a cache line of each result. Squares lie side by side, and transpose at once."""
    places = (source.address_of(start + column) for column in range(_LINE))
    groups = (code.load(place, source.layout.dtype, 0, count) for place in places)
    parts = [group.shuffle(group, [i % count for i in range(MAX_WAYS)]) for group in groups]
    return _transposed([_concatenated(parts[column::MAX_WAYS]) for column in range(MAX_WAYS)])


def _concatenated(parts: list[Num]) -> Num:
    if len(parts) == 1:
        return parts[0]
    low, high = _concatenated(parts[: len(parts) // 2]), _concatenated(parts[len(parts) // 2 :])
    return low.shuffle(high, [*range(2 * low.lanes)])


def _indices(span: Span) -> list[Num]:
    count = span.count
    return [
        span.start + (i if count is None else (count - 1).at_most(i)) for i in range(span.lanes)
    ]


def _transposed(rows: list[Num]) -> list[Num]:
    """Transpose vectors, by exchanging the off-diagonal quarters of ever larger squares."""
    side, lanes, size = len(rows), rows[0].lanes, 1
    while size < side:
        upper = [lanes + j - size if j & size else j for j in range(lanes)]
        lower = [pick + size for pick in upper]
        rows = [
            rows[i - size].shuffle(rows[i], lower)
            if i & size
            else rows[i].shuffle(rows[i + size], upper)
            for i in range(side)
        ]
        size *= 2
    return rows
