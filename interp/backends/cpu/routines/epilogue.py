"""The formula that finishes the sums of a product."""

from dataclasses import dataclass, field

from interp.backends.cpu.codegen.emit import Code, Index
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.routines.block import Block, Row
from interp.backends.cpu.routines.formula import Formula


@dataclass(frozen=True)
class Epilogue(Formula):
    """Its rows are short, so the operands that are the same in all of them are found only once."""

    same_rows: tuple[bool, ...] = field(kw_only=True)
    is_flat: bool = field(kw_only=True)
    """Whether each row goes on where the one before it ends, in all operands."""

    def sweep(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        if self.is_flat:
            rows, columns = code.number(1), rows * columns
        super().sweep(code, _SteadyBlock(block, self.same_rows), rows, columns)


class _SteadyBlock(Block):
    def __init__(self, block: Block, same_rows: tuple[bool, ...]) -> None:
        self._block, self._same_rows, self._first = block, same_rows, block.row(0)

    def row(self, index: Index) -> list[Row]:
        choices = zip(self._same_rows, self._first, self._block.row(index), strict=True)
        return [first if is_same else own for is_same, first, own in choices]
