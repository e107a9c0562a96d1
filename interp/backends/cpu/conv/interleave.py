"""From a few planes to pixels whose channels are adjacent."""

from dataclasses import dataclass

from interp.backends.cpu.codegen.emit import Code, Microkernel, Span
from interp.backends.cpu.codegen.numbers import Num
from interp.ir.dtypes import FLOAT32

MAX_PLANES = 4


@dataclass(frozen=True)
class Interleave(Microkernel):
    """It is called like a `BlockMicrokernel` of the result's first channel, and of each plane."""

    planes: int

    def emit(
        self,
        code: Code,
        origins: Num,
        row_strides: Num,
        column_strides: Num,
        rows: Num,
        columns: Num,
    ) -> None:
        lanes, operands = code.lanes, range(1 + self.planes)
        picks = [plane * lanes + lane for lane in range(lanes) for plane in range(self.planes)]
        for row in code.range(0, rows):
            result, *lines = (
                code.word(origins, i) + row * code.word(row_strides, i) for i in operands
            )
            for span in code.spans(columns):
                a, b, c, d = ([span.load(line, FLOAT32) for line in lines] * 2)[:MAX_PLANES]
                both = list(range(2 * lanes))
                pixels = a.shuffle(b, both).shuffle(c.shuffle(d, both), picks)
                count = span.count and span.count * self.planes
                Span(code, span.start * self.planes, len(picks), count).store(pixels, result)
