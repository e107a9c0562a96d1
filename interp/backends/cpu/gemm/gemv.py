"""The tile for products of so few rows that they only wait for their weights."""

from dataclasses import dataclass

from interp.backends.cpu.codegen.emit import Code, Microkernel, Variable
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.target import STREAMS
from interp.ir.dtypes import FLOAT32


@dataclass(frozen=True)
class FewRowsTile(Microkernel):
    """It is called like a `GemmMicrokernel` with one tap, and reads several parts of a panel at
    once.

    The processor's own prefetching then keeps memory busier than any instructions can.
    """

    width: int
    most_rows: int

    def emit(
        self,
        code: Code,
        table: Num,
        taps: Num,
        depth: Num,
        rows: Num,
        columns: Num,
        weights: Num,
        panel_stride: Num,
        sums: Num,
        pitch: Num,
        resume: Num,
    ) -> None:
        width = self.width
        for height in range(1, self.most_rows + 1):
            with code.when(rows.equals(height)):
                sources = [code.word(table, row) for row in range(height)]
                for column in code.range(0, columns, width):
                    places = [sums + column * 4 + pitch * row for row in range(height)]
                    totals = [Variable(code.number(0, FLOAT32, width)) for _ in places]
                    panel = weights + column / width * panel_stride
                    _accumulate(code, sources, panel, depth, totals)
                    with code.when(resume > 0):
                        for total, place in zip(totals, places, strict=True):
                            total.value += code.load(place, FLOAT32, 0, width)
                    for total, place in zip(totals, places, strict=True):
                        code.store(total.value, place)


def _accumulate(
    code: Code, sources: list[Num], panel: Num, depth: Num, totals: list[Variable]
) -> None:
    width, part = totals[0].value.lanes, depth / STREAMS
    for start, stop, streams in ((0, part, STREAMS), (part * STREAMS, depth, 1)):
        for first in code.range(start, stop):
            for k in (first + part * stream for stream in range(streams)):
                right = code.load(panel, FLOAT32, k * (4 * width), width)
                for source, total in zip(sources, totals, strict=True):
                    total.value = right.fma(code.load(source, FLOAT32, k * 4), total.value)
