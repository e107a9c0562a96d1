"""Products of floats with weights that are quantised in blocks, and stay so in memory."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.allocation import aligned_bytes
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.elementwise.epilogue import fuse_epilogue
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel
from interp.backends.cpu.gemm.tiling import wanted_tasks
from interp.backends.cpu.quantized.blocked_kernel import CHUNK, DEPTH_PER_CARRY, Blocked, blocked
from interp.backends.cpu.quantized.blocked_microkernels import (
    CODE_TILE_ROWS,
    PANEL_VECTORS,
    CodeTile,
    Unpacking,
)
from interp.backends.cpu.quantized.words import padded
from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32, UINT8, Array
from interp.ir.graph import Value
from interp.program.calls import Call, derive, named
from interp.program.copies import reshaped
from interp.program.expressions import Epilogue
from interp.program.view import View

LEAST_BLOCK = 16
"""Blocks are multiples of this, which is whole words for codes of 2 bits."""
_LONGEST_BLOCK = 128
_MOST_ROWS, _MOST_COLUMNS = 192, 128
_PITCH = 4 * (_MOST_COLUMNS + 16)


class BlockedWeights(NamedTuple):
    """A [depth, columns] matrix of `(code - zero) * scale`, with unsigned codes."""

    octets: Array | Call
    """The codes, as [columns, bytes]. They go from the lowest bit up, and may stop short."""
    bits: int
    depth: int
    block_size: int
    scales: Array
    """[columns, blocks]. The zeros broadcast to that."""
    zeros: Array


def are_fixed_weights(*parts: Value | None) -> bool:
    """Of codes, scales and zero points. Only a finite scale can be taken out of a sum."""
    arrays = (part.constant for part in parts if part)
    return all(x is not None and (x.dtype != FLOAT32 or np.isfinite(x).all()) for x in arrays)


def launch_blocked(build: Builder, a: View, weights: BlockedWeights, epilogue: Epilogue) -> View:
    length, columns = math.gcd(weights.block_size, _LONGEST_BLOCK), len(weights.scales)
    tile = CodeTile(weights.bits, bool((weights.zeros != 1 << (weights.bits - 1)).any()))
    shape, rows = (*a.shape[:-1], columns), product(a.shape[:-1])
    a = reshaped(build, a, (rows, weights.depth))
    if weights.depth % length or not a.is_adjacent(1):
        a = padded(build, a, a.shape, [(0, 0), (0, -weights.depth % length)])
    width, level, blocks = (
        PANEL_VECTORS * build.lanes,
        build.processor.level,
        ceil_div(weights.depth, length),
    )
    block_rows = 1 + tile.has_zeros + length * weights.bits // 32
    size = ceil_div(columns, width), blocks, block_rows, width
    panels = build.packed(FLOAT32, size, _code_panels, *weights, size, length)
    strides = 0, 4 * blocks * block_rows
    packed = panels.restrided((rows, columns), strides)
    factors = a.narrowed(1, 0, 1).broadcast(packed.shape), packed

    def arrange(view: View) -> View:
        return reshaped(build, view, packed.shape)

    fused = fuse_epilogue(build, epilogue, shape, range(len(shape)), _PITCH, arrange)
    extents = rows, columns, weights.depth, width
    tasks, scratch, row_blocks, task_columns = derive(_tasks, 4, *extents, build.target.threads)
    arguments = Blocked(
        grid=grid_of([*fused.views, *factors]),
        blocks=blocks,
        length=length,
        block_bytes=4 * block_rows * width,
        panel_width=width,
        float_width=level.tile_vectors * level.lanes,
        row_blocks=row_blocks,
        columns=task_columns,
        most_direct_rows=CODE_TILE_ROWS,
        code_tile=tile,
        unpack=Unpacking(tile.bits, tile.has_zeros),
        float_tile=GemmMicrokernel(level.tile_vectors),
        epilogue=fused.microkernel,
    )
    name = f"matmul of {tile.bits}-bit weights"
    return fused.launch(
        build, blocked, arguments, [a, panels], tasks=tasks, scratch=scratch, name=name
    )


@named
@lru_cache(maxsize=256)
def _tasks(rows: int, columns: int, depth: int, width: int, threads: int) -> tuple[int, ...]:
    """Their number, each thread's scratch bytes, the blocks of rows, and the columns of a task.

    Each block of rows unpacks the weights again, so only columns are split for the threads' sake.
    """
    wanted, row_blocks = wanted_tasks(rows * columns * depth, threads), ceil_div(rows, _MOST_ROWS)
    wide = _MOST_COLUMNS
    while (tasks := row_blocks * ceil_div(columns, wide)) < wanted and wide > width:
        wide //= 2
    sum_bytes = ceil_div(rows, row_blocks) * _PITCH
    total_bytes = 2 * sum_bytes if depth > DEPTH_PER_CARRY else 0
    return tasks, 4 * CHUNK * wide + sum_bytes + total_bytes, row_blocks, wide


@named
def _code_panels(
    octets: Array,
    bits: int,
    depth: int,
    block_size: int,
    scales: Array,
    zeros: Array,
    shape: tuple[int, int, int, int],
    block: int,
) -> Array:
    """Pack as [panel, block, row, column], with the rows that `CodeTile` describes."""
    (_, blocks, block_rows, width), middle, length = shape, 1 << (bits - 1), block * bits // 8
    header = [scales, zeros.astype(FLOAT32) - middle][: block_rows - length // 4]
    header = [np.asarray(np.broadcast_to(x, scales.shape), FLOAT32) for x in header]
    owners = np.arange(blocks) * block // block_size
    signs = sum(middle << shift for shift in range(0, 8, bits))
    panels = aligned_bytes(4 * math.prod(shape)).view(FLOAT32).reshape(shape)
    for left, panel in zip(range(0, len(octets), width), panels, strict=True):
        part = octets[left : left + width, : blocks * length]
        signed = np.zeros((len(part), blocks * length), UINT8)
        signed[:, : part.shape[1]] = part ^ signs
        rows = [x[left : left + width, owners, None] for x in header]
        rows.append(signed.view(FLOAT32).reshape(len(part), blocks, -1))
        panel[..., : len(part)] = np.concatenate(rows, axis=2).transpose(1, 2, 0)
        panel[..., len(part) :] = 0
    return panels
