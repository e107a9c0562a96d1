"""The lookup in a quantised embedding, whose rows are the columns of packed panels.

A language model's head often multiplies by the same matrix, and then the two share one copy.
"""

from typing import NamedTuple

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Code, Microkernel
from interp.backends.cpu.codegen.kernel import Address, Int64s, Size, call, kernel
from interp.backends.cpu.codegen.numbers import Num, ir_type
from interp.backends.cpu.elementwise.kernel import zero_bytes
from interp.backends.cpu.quantized.nbits.panels import Columns, PanelFormat, Panels
from interp.ir.dims import ceil_div
from interp.ir.dtypes import FLOAT32, INT32
from interp.program.view import View

_TASK_ELEMENTS = 1 << 13


def launch_lookup(build: Builder, table: Panels, indices: View) -> View:
    """Add the step that dequantises the column of each of the dense `indices`."""
    result = build.empty(FLOAT32, (*indices.shape, table.k))
    per_task = ceil_div(_TASK_ELEMENTS, table.k)
    arguments = _Arguments(
        result=result,
        indices=indices,
        count=indices.size,
        per_task=per_task,
        panels=table.view,
        panel_width=table.format.width,
        panel_bytes=table.panel_bytes,
        k=table.k,
        n=table.n,
        microkernel=ColumnDequantizer(table.format),
    )
    name = f"gather of {table.format.bits}-bit weights"
    build.launch(look_up, arguments, ceil_div(indices.size, per_task), writes=[result], name=name)
    return result


class _Arguments(NamedTuple):
    result: Address
    indices: Int64s
    count: Size
    per_task: Size
    panels: Address
    panel_width: Size
    panel_bytes: Size
    k: Size
    n: Size
    microkernel: Address


@kernel
def look_up(p: _Arguments, task: int, scratch: int) -> int:
    """Write some rows of the result. An index that is out of range gives zeros."""
    for i in range(task * p.per_task, min((task + 1) * p.per_task, p.count)):
        index, row = p.indices[i], p.result + 4 * p.k * i
        if -p.n <= index < p.n:
            panel, column = divmod(index % p.n, p.panel_width)
            call(p.microkernel, p.panels + panel * p.panel_bytes, column, p.k, row)
        else:
            zero_bytes(row, 4 * p.k)
    return 0


class ColumnDequantizer(Microkernel):
    """The microkernel that writes one column of a panel as floats, a word at a time."""

    format: PanelFormat

    def emit(self, code: Code, panel: Num, column: Num, k: Num, floats: Num) -> None:
        f = self.format
        shifts = ir_type(INT32, f.codes_per_word)(list(range(0, 32, f.bits)))
        for span in code.spans(k, f.codes_per_word):
            own = Columns(code, f, panel + span.start / f.block_size * f.block_bytes, column, 1)
            word = own.word((span.start & (f.block_size - 1)) / f.codes_per_word)
            codes = word >> Num(code.builder, shifts, INT32) & (2 * f.middle - 1)
            centered = (codes - f.middle).astype(FLOAT32)
            span.store((centered - own.zeros() if f.zero_type else centered) * own.scales(), floats)
