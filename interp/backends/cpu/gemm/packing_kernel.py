"""Packing a matrix that is not constant into the panels that tiles read."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import (
    Address,
    Int64s,
    Size,
    call,
    elements,
    helper,
    kernel,
    stack,
)
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate


class Panels(NamedTuple):
    """How [depth, columns] is copied to [panel, depth, width]."""

    depth: Size
    columns: Size
    width: Size
    copy: Address
    row_strides: Int64s
    column_strides: Int64s


@helper
def pack_panel(p: Panels, index: int, packed: int, source: int) -> None:
    """Spare columns are zeroed, since stray subnormal numbers would slow the tiles down."""
    left, addresses = index * p.width, stack()
    columns = min(p.width, p.columns - left)
    addresses[0], addresses[1] = packed + 4 * left * p.depth, source + left * p.column_strides[1]
    if columns < p.width:
        panel = elements(addresses[0], np.float32)
        for i in range(p.depth * p.width):
            panel[i] = 0
    call(p.copy, addresses, p.row_strides, p.column_strides, p.depth, columns)


class Packing(NamedTuple):
    grid: Grid
    """The packed matrices and their sources."""
    panels: Panels


@kernel
def pack(p: Packing, task: int, scratch: int) -> int:
    addresses = stack()
    matrix, panel = divmod(task, ceil_div(p.panels.columns, p.panels.width))
    locate(p.grid, matrix, 0, 0, addresses)
    pack_panel(p.panels, panel, addresses[0], addresses[1])
    return 0
