"""Steps of the product kernel: how they are split into tasks, and how their epilogue is fed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Routine
from interp.backends.cpu.kernels.grid import ceil_div
from interp.backends.cpu.kernels.product import (
    MAX_COLUMNS,
    PITCH,
    Blocking,
    Product,
    product,
    table_bytes,
)
from interp.backends.cpu.kernels.windows import Travel, Windows
from interp.backends.cpu.routines.formula import Formula
from interp.backends.cpu.steps import derive
from interp.backends.cpu.sweeps import grid_of, slots_of
from interp.backends.cpu.target import TILE_ROWS, second_level_cache
from interp.backends.cpu.weights import Packed
from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32
from interp.lowering.expressions import Expression, allow_in_place, linearised
from interp.lowering.view import Buffer, View, merged

Finish: TypeAlias = Callable[[Expression], Expression]
"""From the sums of a product to what is stored: the fused elementwise operators."""

_MAX_ROWS = 32 * TILE_ROWS
_MAX_CHUNK = 768
"""The depth of a chunk. A tile's rows of that length stay in the first-level cache."""
_MIN_TASK_WORK = 1 << 17
"""In multiplications. Less is not worth another thread's attention."""
_TASKS_PER_THREAD = 8


@dataclass(frozen=True)
class Contraction:
    """A product that is waiting for its epilogue."""

    tile: Routine
    source: View
    """As [*outer, 1, columns]: where each matrix's rows start. Only channels move by column."""
    windows: Windows
    depth: Dim
    weights: Packed
    shape: Sequence[Dim]
    """The result's."""
    order: Sequence[int]
    """Its axes in memory, from the slowest."""
    arrange: Callable[[View], View]
    """From a view of the result's shape, in that order, to [*outer, rows, columns]."""


def matrix_rows(stride: Dim) -> Windows:
    still = Travel(count=1, step=0, start=0, size=1, reach=0, stride=0)
    return Windows(True, stride, still, still, still, 1, [0], [0, 0, 0], padding=0)


def launch_product(build: Builder, c: Contraction, finish: Finish, name: str) -> View:
    sums = View(Buffer("arena"), FLOAT32, (), ())
    expression = finish(sums)
    (_, *operands), terms = linearised(expression, sums)
    result = build.empty(expression.dtype, c.shape, c.order)
    target, *operands = (
        c.arrange(v.broadcast(c.shape).transposed(c.order)) for v in (result, *operands)
    )
    # The kernel puts the sums' address in place of this one.
    strip = replace(target, dtype=FLOAT32, strides=(*[0] * (target.rank - 2), PITCH, 4))
    factors = [view.broadcast(target.shape) for view in (c.source, c.weights.view)]
    views = merged([target, strip, *operands, *factors], keep=2)
    read_elsewhere = {view.buffer for view in factors}
    allow_in_place(views[0], [view for view in views[2:] if view.buffer not in read_elsewhere])
    grid = grid_of(views)
    extents = grid.matrices, grid.rows, grid.columns, c.windows.taps, c.depth
    tasks, scratch, *blocking = derive(_blocks, 6, *extents, c.weights.width, build.machine.threads)
    routines = build.routine(c.tile), build.routine(Formula(slots_of(views[:-2]), terms))
    arguments = Product(grid, c.windows, c.depth, c.weights.width, Blocking(*blocking), *routines)
    build.launch(product, arguments, tasks, scratch=scratch, name=name)
    return result


@lru_cache(maxsize=256)
def _blocks(
    matrices: int, rows: int, columns: int, taps: int, depth: int, width: int, threads: int
) -> tuple[int, ...]:
    """The number of tasks, each thread's scratch bytes, and the fields of `Blocking`."""
    chunk_depth = _even_share(depth, _MAX_CHUNK)
    chunk_taps = _even_share(taps, max(_MAX_CHUNK // depth, 1)) if depth > 1 else taps
    chunk_bytes = 4 * chunk_taps * chunk_depth * width
    # A quarter of the cache holds this chunk, and another the next one.
    most_panels = max(min(second_level_cache() // 4 // chunk_bytes, MAX_COLUMNS // width), 1)
    panels, tiles = ceil_div(columns, width), ceil_div(rows, TILE_ROWS)
    row_blocks, block_panels = ceil_div(rows, _MAX_ROWS), _even_share(panels, most_panels)
    work = matrices * max(rows, TILE_ROWS) * panels * width * (taps * depth + 16)
    wanted = min(_TASKS_PER_THREAD * threads, work // _MIN_TASK_WORK) if threads > 1 else 1
    while (tasks := matrices * row_blocks * ceil_div(panels, block_panels)) < wanted:
        # Splitting rows reads the weights again, and splitting columns the input: halve the larger.
        if row_blocks < tiles and (block_panels == 1 or rows // row_blocks > block_panels * width):
            row_blocks = min(2 * row_blocks, tiles)
        elif block_panels > 1:
            block_panels = ceil_div(block_panels, 2)
        else:
            break
    is_chunked = chunk_taps * chunk_depth < taps * depth
    strips = ceil_div(rows, row_blocks) + TILE_ROWS if is_chunked else TILE_ROWS
    scratch = table_bytes(chunk_taps) + strips * PITCH
    return tasks, scratch, row_blocks, block_panels * width, chunk_taps, chunk_depth


def _even_share(total: int, most: int) -> int:
    """The size of equal parts that are at most `most`."""
    return ceil_div(total, ceil_div(total, most))
