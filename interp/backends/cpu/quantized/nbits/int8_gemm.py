"""The kernel and tiling for int8 activations times block-quantised weights, for one row or many."""

from functools import lru_cache, partial
from typing import NamedTuple

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.kernel import Address, Size, call, kernel, stack
from interp.backends.cpu.elementwise.epilogue import fuse_epilogue
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.backends.cpu.gemm.kernel import partition
from interp.backends.cpu.gemm.tiling import wanted_tasks
from interp.backends.cpu.quantized.nbits.activations import quantize_rows
from interp.backends.cpu.quantized.nbits.int8_microkernel import Int8Microkernel
from interp.backends.cpu.quantized.nbits.panels import Panels
from interp.ir.dims import product
from interp.ops.microsoft.block_quantized import MatMulNBits
from interp.program.calls import derive, named
from interp.program.copies import dense_copy, reshaped
from interp.program.expressions import Epilogue
from interp.program.view import View

_MAX_MC, _MAX_NC = 192, 256
_PITCH = 4 * (_MAX_NC + 16)
_STREAMED_BYTES = 48 << 20
"""The size from which a model's weights have left L3 by the time that they are read again."""


def launch_int8_gemm(build: Builder, a: View, b: Panels, epilogue: Epilogue) -> View:
    """Add the steps that round `a`, [*outer, K], and multiply it. Its readers share the first."""
    f, m, shape = b.format, product(a.shape[:-1]), (*a.shape[:-1], b.n)
    microkernel, target = Int8Microkernel.best_for(build.processor, f), build.target
    tiles = build.once(_quantized, a, f.bits, f.block_size, microkernel.mr)
    arrange = partial(reshaped, build, shape=(m, b.n))
    fused = fuse_epilogue(build, epilogue, shape, range(len(shape)), _PITCH, arrange)
    panels = ceil_div(b.n, f.width)
    sizes = m, microkernel.mr, panels, f.width, b.k, b.panel_bytes
    tasks, n_blocks, m_blocks = derive(_blocking, 3, *sizes, target.threads, target.cache_bytes)
    arguments = Int8Arguments(
        grid=grid_of(fused.views),
        a=tiles,
        row_bytes=tiles.shape[1],
        mr=microkernel.mr,
        b=b.view,
        panels=panels,
        panel_width=f.width,
        panel_bytes=b.panel_bytes,
        blocks=b.blocks,
        m_blocks=m_blocks,
        n_blocks=n_blocks,
        non_temporal=int(build.once(_should_stream)),
        microkernel=microkernel,
        epilogue=fused.microkernel,
    )
    name, scratch = f"matmul of int8 by {f.bits}-bit weights", microkernel.mr * _PITCH
    return fused.launch(
        build, int8_gemm, arguments, [tiles, b.view], tasks=tasks, scratch=scratch, name=name
    )


def _quantized(build: Builder, a: View, bits: int, block_size: int, mr: int) -> View:
    a = a if a.is_adjacent(-1) else dense_copy(build, a)
    rows = reshaped(build, a, (product(a.shape[:-1]), a.shape[-1]))
    return quantize_rows(build, rows, bits, block_size, mr)


def _should_stream(build: Builder) -> bool:
    """Return whether weights are to bypass L3, where they would only evict what a run reuses."""
    layers = (node.op for node in build.graph.nodes if isinstance(node.op, MatMulNBits))
    size = sum(op.K * op.N * op.bits // 8 for op in layers)
    return build.processor.streams_past_l3 and size >= _STREAMED_BYTES


class Int8Arguments(NamedTuple):
    grid: Grid
    """The result, the accumulators and the epilogue's other operands."""
    a: Address
    row_bytes: Size
    mr: Size
    b: Address
    panels: Size
    panel_width: Size
    panel_bytes: Size
    blocks: Size
    m_blocks: Size
    n_blocks: Size
    non_temporal: Size
    microkernel: Address
    epilogue: Address


@kernel
def int8_gemm(p: Int8Arguments, task: int, scratch: int) -> int:
    """Compute a block of C, over all of K. Its panels stay in L2 while the tiles pass over them."""
    grid, addresses = p.grid, stack()
    m_block, n_block = divmod(task, p.n_blocks)
    first, last = partition(p.panels, p.n_blocks, n_block)
    left, b = first * p.panel_width, p.b + first * p.panel_bytes
    n = min(last * p.panel_width, grid.columns) - left
    start, stop = partition(ceil_div(grid.rows, p.mr), p.m_blocks, m_block)
    for tile in range(start, stop):
        top = tile * p.mr
        m = min(p.mr, grid.rows - top)
        a = p.a + top * p.row_bytes
        call(p.microkernel, a, m, b, p.blocks, n, scratch, _PITCH, p.non_temporal)
        locate(grid, 0, top, left, addresses)
        addresses[1] = scratch
        call(p.epilogue, addresses, grid.row_strides, grid.column_strides, m, n)
    return 0


@named
@lru_cache(maxsize=256)
def _blocking(
    m: int,
    mr: int,
    panels: int,
    width: int,
    k: int,
    panel_bytes: int,
    threads: int,
    cache_bytes: int,
) -> tuple[int, int, int]:
    """Return the number of tasks, and of blocks of N and of M."""
    max_panels = max(min(_MAX_NC // width, cache_bytes // (2 * panel_bytes)), 1)
    m_blocks, n_blocks = ceil_div(m, _MAX_MC), ceil_div(panels, max_panels)
    wanted = wanted_tasks(m * panels * width * k, threads)
    if wanted > 1:
        n_blocks = max(n_blocks, ceil_div(wanted, m_blocks))
        n_blocks = min(ceil_div(n_blocks, threads) * threads, panels)
        m_blocks = min(max(m_blocks, wanted // n_blocks), ceil_div(m, mr))
    return m_blocks * n_blocks, n_blocks, m_blocks
