"""The tiling of a GEMM: MR, NR, the cache blocking, the tasks and the step."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Choice, Microkernel
from interp.backends.cpu.elementwise.epilogue import SHORT_ROW, fuse_epilogue
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.backends.cpu.gemm.kernel import (
    BLOCKS_PER_FLUSH,
    Blocking,
    GemmArguments,
    Indirection,
    WindowAxis,
    gemm,
    indirection_bytes,
)
from interp.backends.cpu.gemm.microkernels import GEMV_ROWS, GemmMicrokernel, GemvMicrokernel
from interp.backends.cpu.gemm.packing import PackedMatrix
from interp.backends.cpu.target import MAX_MR, Level
from interp.ir.dims import Dim
from interp.program.calls import derive, named
from interp.program.expressions import Epilogue
from interp.program.view import View, merged
from interp.support.records import Record

_MAX_MC, _MAX_NC = 36 * MAX_MR, 256
_MAX_KC = 768
"""The longest block of K, over all of its taps. MR rows of that length stay in L1."""
_MIN_TASK_WORK = 1 << 17
"""The fewest multiplications that are worth another thread."""
_TASKS_PER_THREAD = 8
_EPILOGUE_BYTES = 4 << 10
"""The bytes of accumulators that are worth a call of the epilogue."""


class GemmProblem(Record):
    """A GEMM's operands and the layout of its result, without its epilogue."""

    a: View
    """All of the memory that is read as A."""
    a_origins: View
    """Where each matrix of A starts, as [*outer, 1, 1]. `indirection` goes on from there."""
    indirection: Indirection
    k: Dim
    """K, for each tap."""
    b: PackedMatrix
    shape: Sequence[Dim]  # The result's.
    order: Sequence[int]
    """The result's axes in memory, from the slowest."""
    arrange: Callable[[View], View]
    """What turns a view of that shape and order into [*outer, M, N]."""
    microkernel: Microkernel | None = None
    """A replacement for the float32 `GemmMicrokernel`."""
    may_be_gemv: bool = False
    """Whether a run in which at most `GEMV_ROWS` rows share each B uses `GemvMicrokernel`."""
    stores_in_order: bool = False
    """Whether the microkernel stores row by row, so that columns beyond N may overlap a row."""
    is_float: bool = True
    """Whether the accumulators are floats, whose long sums need totals in float64."""


def matrix_rows(stride: Dim) -> Indirection:
    unit = WindowAxis(count=1, step=0, start=0, size=1, reach=0, stride=0)
    return Indirection(True, stride, unit, unit, unit, 1, [0], [0, 0, 0], padding=0)


def choose_nr(build: Builder, n: Dim) -> int:
    """Return the best NR of those that leave the registers for an MR of `MAX_MR`."""
    return _best_nr(build.lanes, build.processor.level.tile_vectors, n)


def choose_conv_nr(build: Builder, n: Dim) -> int:
    """Return an NR that may be three vectors, where those fit N better, at a smaller MR."""
    lanes, nr = build.lanes, choose_nr(build, n)
    if nr == lanes or (isinstance(n, int) and n % nr):
        return _best_nr(lanes, max_conv_vectors(build.processor.level), n)
    return nr


def max_conv_vectors(level: Level) -> int:
    return max(level.tile_vectors, 3)


def _best_nr(lanes: int, max_vectors: int, n: Dim) -> int:
    """Weigh the columns wasted beyond N against a narrow tile's higher cost for each column."""
    options = [lanes * vectors for vectors in range(max_vectors, 0, -1)]
    if not isinstance(n, int):
        return options[0]
    return min(options, key=lambda nr: ceil_div(n, nr) * (nr + lanes // 2))


def choose_mr(build: Builder, nr: int) -> int:
    return tile_rows(build.processor.level, ceil_div(nr, build.lanes))


def tile_rows(level: Level, vectors: int) -> int:
    """Return as many rows as the registers hold, up to `MAX_MR`."""
    return min(MAX_MR * level.tile_vectors // vectors, MAX_MR)


def launch_gemm(build: Builder, p: GemmProblem, epilogue: Epilogue, name: str) -> View:
    """Add the step of a GEMM and its epilogue, and return the result."""
    pitch, mr, nr = _accumulator_pitch(p), choose_mr(build, p.b.nr), p.b.nr
    fused = fuse_epilogue(build, epilogue, p.shape, p.order, pitch, p.arrange, may_flatten=True)
    factors = (view.broadcast(fused.views[0].shape) for view in (p.a_origins, p.b.view))
    grid, target = grid_of(merged([*fused.views, *factors], keep=2)), build.target
    extents = grid.matrices, grid.rows, grid.columns, p.indirection.taps, p.k
    tasks, scratch, *blocking = derive(
        _blocking, 8, *extents, nr, pitch, p.is_float, target.threads, target.cache_bytes
    )
    microkernel = p.microkernel or GemmMicrokernel(nr // build.lanes, mr=mr)
    chosen: Microkernel | Choice = microkernel
    if p.may_be_gemv:
        # The two round differently, so it must not matter whether a batch was flattened into M.
        shares_b = all(dim == 1 for dim in p.b.view.shape[:-2])
        (is_gemv,) = derive(_is_gemv, 1, grid.rows * (grid.matrices if shares_b else 1))
        chosen = Choice(is_gemv, (microkernel, GemvMicrokernel(nr)))
    arguments = GemmArguments(
        grid, p.indirection, p.k, mr, nr, Blocking(*blocking), chosen, fused.microkernel
    )
    reads = p.a, p.b.panels
    return fused.launch(build, gemm, arguments, reads, tasks=tasks, scratch=scratch, name=name)


@named
def _is_gemv(m: int) -> tuple[bool]:
    return (m <= GEMV_ROWS,)


def _accumulator_pitch(p: GemmProblem) -> int:
    """Return the bytes between rows of accumulators. A power of two would crowd few cache sets."""
    n, nr, whole_k = p.b.view.shape[-1], p.b.nr, p.indirection.taps * p.k
    if not isinstance(n, int) or n > _MAX_NC - 16:
        return 4 * (_MAX_NC + 16)
    if p.stores_in_order and n < nr and isinstance(whole_k, int) and whole_k <= _MAX_KC:
        return 4 * n
    return 4 * ceil_div(n, nr) * nr


@named
@lru_cache(maxsize=256)
def _blocking(
    matrices: int,
    m: int,
    n: int,
    taps: int,
    k: int,
    nr: int,
    pitch: int,
    is_float: bool,
    threads: int,
    cache_bytes: int,
) -> tuple[int, ...]:
    """Return the number of tasks, each thread's scratch bytes, and the fields of `Blocking`."""
    kc, block_taps = even_block(k, _MAX_KC), even_block(taps, max(_MAX_KC // k, 1))
    # Half of the cache holds all of B, or else this block and the next one.
    room = cache_bytes // 2
    room //= 1 if 4 * taps * k * n <= room else 2
    max_panels = max(min(room // (4 * block_taps * kc * nr), _MAX_NC // nr), 1)
    panels, tiles = ceil_div(n, nr), ceil_div(m, MAX_MR)
    block_panels, panel_work = even_block(panels, max_panels), nr * (taps * k + 16)
    k_blocks = ceil_div(taps, block_taps) * ceil_div(k, kc)
    row_work = block_panels * panel_work
    mc = _MAX_MC if k_blocks > 1 else max(_MAX_MC, 4 * _MIN_TASK_WORK // row_work)
    m_blocks = ceil_div(m, mc)
    wanted = wanted_tasks(matrices * max(m, MAX_MR) * panels * panel_work, threads)
    while (tasks := matrices * m_blocks * ceil_div(panels, block_panels)) < wanted:
        # Splitting M reads B again, and splitting N reads A again: halve the larger side.
        may_split_n = block_panels > 1 and n > SHORT_ROW
        if m_blocks < tiles and (not may_split_n or m // m_blocks > block_panels * nr):
            m_blocks = min(2 * m_blocks, tiles)
        elif may_split_n:
            block_panels = ceil_div(block_panels, 2)
        else:
            break
    nc = block_panels * nr
    epilogue_rows = max(_EPILOGUE_BYTES // min(4 * nc, pitch), 1)
    acc_rows = (ceil_div(m, m_blocks) if k_blocks > 1 else epilogue_rows) + MAX_MR
    acc_bytes = acc_rows * pitch + 4 * nr
    totals_offset = acc_bytes if is_float and k_blocks > BLOCKS_PER_FLUSH else 0
    scratch = indirection_bytes(block_taps) + acc_bytes + 2 * totals_offset
    return tasks, scratch, m_blocks, nc, block_taps, kc, epilogue_rows, totals_offset


def wanted_tasks(multiplications: int, threads: int) -> int:
    """Return enough tasks to balance the threads, but none too small."""
    return min(_TASKS_PER_THREAD * threads, multiplications // _MIN_TASK_WORK) if threads > 1 else 1


def even_block(total: int, limit: int) -> int:
    """Return the size of the fewest nearly equal blocks, of at most `limit`, that cover `total`."""
    return ceil_div(total, ceil_div(total, limit))
