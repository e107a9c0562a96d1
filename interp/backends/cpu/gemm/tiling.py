"""Steps of the product kernel: how they are split into tasks, and how their epilogue is fed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Choice, Microkernel
from interp.backends.cpu.elementwise.epilogue import SHORT_ROW, fuse_epilogue
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.backends.cpu.gemm.indirection import Indirection, WindowAxis
from interp.backends.cpu.gemm.kernel import (
    MAX_COLUMNS,
    Blocking,
    Product,
    product,
    table_bytes,
)
from interp.backends.cpu.gemm.packing import Packed, tile_height
from interp.backends.cpu.gemm.totals import CHUNKS_PER_CARRY
from interp.backends.cpu.target import TILE_ROWS
from interp.ir.dims import Dim
from interp.program.calls import derive, named
from interp.program.expressions import Epilogue
from interp.program.view import View, merged

FEW_ROWS = 3
_MAX_ROWS = 36 * TILE_ROWS
_MAX_CHUNK = 768
"""The depth of a chunk. A tile's rows of that length stay in the first-level cache."""
_MIN_TASK_WORK = 1 << 17
"""In multiplications. Less is not worth another thread's attention."""
_TASKS_PER_THREAD = 8
_BATCH_BYTES = 4 << 10
"""Of sums. They are worth the cost of calling the epilogue."""


@dataclass(frozen=True)
class GemmProblem:
    """A product that is waiting for its epilogue."""

    tile: Microkernel
    input: View
    """All of the left operand."""
    source: View
    """As [*outer, 1, columns]: where each matrix's rows start. Only channels move by column."""
    windows: Indirection
    depth: Dim
    weights: Packed
    shape: Sequence[Dim]
    """The result's."""
    order: Sequence[int]
    """Its axes in memory, from the slowest."""
    arrange: Callable[[View], View]
    """From a view of the result's shape, in that order, to [*outer, rows, columns]."""
    few_rows_tile: Microkernel | None = None
    """Takes the place of `tile` in a run in which `FEW_ROWS` rows at most meet each weight."""
    stores_in_order: bool = False
    """Whether the tile only writes its sums, row by row. Spare columns may then overlap a row."""
    rounds: bool = True
    """Whether its sums are floats."""


def matrix_rows(stride: Dim) -> Indirection:
    still = WindowAxis(count=1, step=0, start=0, size=1, reach=0, stride=0)
    return Indirection(True, stride, still, still, still, 1, [0], [0, 0, 0], padding=0)


def launch_gemm(build: Builder, c: GemmProblem, epilogue: Epilogue, name: str) -> View:
    factors, pitch, width = (c.source, c.weights.view), _pitch(c), c.weights.width
    fused = fuse_epilogue(build, epilogue, c.shape, c.order, pitch, c.arrange, may_flatten=True)
    views = fused.views
    grid = grid_of(merged([*views, *(view.broadcast(views[0].shape) for view in factors)], keep=2))
    height, machine = tile_height(build, width), (build.target.threads, build.target.cache_bytes)
    extents = grid.matrices, grid.rows, grid.columns, c.windows.taps, c.depth
    tasks, scratch, *blocking = derive(_blocks, 8, *extents, width, pitch, c.rounds, *machine)
    # The tiles round differently, so it must not matter whether a batch was made one tall matrix.
    shares_weights = all(dim == 1 for dim in c.weights.view.shape[:-2])
    rows = grid.rows * (grid.matrices if shares_weights else 1)
    (are_few,) = derive(_are_few, 1, rows)
    tile = Choice(are_few, (c.tile, c.few_rows_tile)) if c.few_rows_tile else c.tile
    microkernels = tile, fused.microkernel
    arguments = Product(grid, c.windows, c.depth, width, height, Blocking(*blocking), *microkernels)
    reads = c.input, c.weights.panels
    return fused.launch(build, product, arguments, reads, tasks=tasks, scratch=scratch, name=name)


def wanted_tasks(multiplications: int, threads: int) -> int:
    return min(_TASKS_PER_THREAD * threads, multiplications // _MIN_TASK_WORK) if threads > 1 else 1


@named
def _are_few(rows: int) -> tuple[bool]:
    return (rows <= FEW_ROWS,)


def _pitch(c: GemmProblem) -> int:
    """The bytes from one row of sums to the next. A power of two would crowd a few cache sets."""
    columns, width, length = c.weights.view.shape[-1], c.weights.width, c.windows.taps * c.depth
    if not isinstance(columns, int) or columns > MAX_COLUMNS - 16:
        return 4 * (MAX_COLUMNS + 16)
    if c.stores_in_order and columns < width and isinstance(length, int) and length <= _MAX_CHUNK:
        return 4 * columns
    return 4 * ceil_div(columns, width) * width


@named
@lru_cache(maxsize=256)
def _blocks(
    matrices: int,
    rows: int,
    columns: int,
    taps: int,
    depth: int,
    width: int,
    pitch: int,
    rounds: bool,
    threads: int,
    cache_bytes: int,
) -> tuple[int, ...]:
    """The number of tasks, each thread's scratch bytes, and the fields of `Blocking`."""
    chunk_depth = even_share(depth, _MAX_CHUNK)
    chunk_taps = even_share(taps, max(_MAX_CHUNK // depth, 1))
    chunk_bytes = 4 * chunk_taps * chunk_depth * width
    # Half of the cache holds all weights, or else this chunk and the next one.
    room = cache_bytes // 2
    room //= 1 if 4 * taps * depth * columns <= room else 2
    most_panels = max(min(room // chunk_bytes, MAX_COLUMNS // width), 1)
    panels, tiles = ceil_div(columns, width), ceil_div(rows, TILE_ROWS)
    block_panels = even_share(panels, most_panels)
    row_work = block_panels * width * (taps * depth + 16)
    is_chunked = chunk_taps * chunk_depth < taps * depth
    most_rows = _MAX_ROWS if is_chunked else max(_MAX_ROWS, 4 * _MIN_TASK_WORK // row_work)
    row_blocks = ceil_div(rows, most_rows)
    work = matrices * max(rows, TILE_ROWS) * panels * width * (taps * depth + 16)
    wanted = wanted_tasks(work, threads)
    while (tasks := matrices * row_blocks * ceil_div(panels, block_panels)) < wanted:
        # Splitting rows reads the weights again, and splitting columns the input: halve the larger.
        may_narrow = block_panels > 1 and columns > SHORT_ROW
        if row_blocks < tiles and (not may_narrow or rows // row_blocks > block_panels * width):
            row_blocks = min(2 * row_blocks, tiles)
        elif may_narrow:
            block_panels = ceil_div(block_panels, 2)
        else:
            break
    batch = max(_BATCH_BYTES // min(4 * block_panels * width, pitch), 1)
    strips = (ceil_div(rows, row_blocks) if is_chunked else batch) + TILE_ROWS
    sum_bytes = strips * pitch + 4 * width
    chunks = ceil_div(taps, chunk_taps) * ceil_div(depth, chunk_depth)
    totals = sum_bytes if rounds and chunks > CHUNKS_PER_CARRY else 0
    scratch = table_bytes(chunk_taps) + sum_bytes + 2 * totals
    return tasks, scratch, row_blocks, block_panels * width, chunk_taps, chunk_depth, batch, totals


def even_share(total: int, most: int) -> int:
    """The size of equal parts that are at most `most`."""
    return ceil_div(total, ceil_div(total, most))
