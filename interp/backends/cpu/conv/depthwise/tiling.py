"""Steps of the sliding kernel."""

import itertools
import math
from functools import lru_cache
from typing import Any

import numpy as np

from interp.backends.cpu.allocation import ALIGNMENT
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.conv.depthwise.kernel import Sliding, sliding
from interp.backends.cpu.conv.depthwise.microkernels import RUN, Kind, Slide, accumulator_dtype
from interp.backends.cpu.conv.windows import as_image, in_space, window_axes, window_of
from interp.backends.cpu.elementwise.epilogue import fuse_epilogue
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.backends.cpu.gemm.tiling import even_block, wanted_tasks
from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.ops.spatial.conv import Conv
from interp.program.calls import derive, named
from interp.program.expressions import Epilogue
from interp.program.view import View, channels_last, merged

_MAX_STRAND = 7
"""Its weights, a run's sums and an input fill 16 registers."""
_MAX_GROUP = 8
_MAX_CHANNELS = 512
"""Whole pixels make long streams, which the processor prefetches by itself."""
_MAX_STRIP_BYTES = 24 << 10
_MAX_TASK_WORK = 1 << 26
"""A run can only be stopped between tasks."""
_MAX_TERMS = 256
"""A longer window's products are summed in blocks of at most this many."""


def group_sizes(node: Node) -> tuple[int, int]:
    """The channels and the filters of each of a Conv's groups."""
    filters, channels = node.operands[1].tensor.shape[:2]
    assert isinstance(filters, int) and isinstance(channels, int)
    return channels, filters // node.op_as(Conv).group


def has_small_groups(node: Node, lanes: int) -> bool:
    """Whether whole groups fill a vector of results, and their inputs fill no more."""
    channels, filters = group_sizes(node)
    is_small = lanes % filters == 0 and channels <= min(filters, _MAX_GROUP)
    return node.op_as(Conv).group > 1 and is_small and lanes // filters * channels > 1


def launch_channelwise(
    build: Builder, node: Node, kind: Kind, epilogue: Epilogue, weights: View | None = None
) -> View:
    """`weights` are in panels of one vector."""
    x, shape = as_image(build, build.view(node.operands[0])), node.outputs[0].tensor.shape
    window, lanes = window_of(node), build.lanes
    taps, strands = _strands(in_space(window))
    group = group_sizes(node) if weights else (1, 1)
    channels = _block_width(shape[1], lanes)
    inputs = channels // group[1] * group[0]
    order = channels_last(len(shape))
    dtype = accumulator_dtype(kind)
    pitch, terms = dtype.itemsize * channels, taps * group[0]
    block = _MAX_TERMS // terms if weights and terms * len(strands) > _MAX_TERMS else 0
    fused = fuse_epilogue(build, epilogue, shape, order, pitch, dtype=dtype)
    grid, (z, y, across) = grid_of(merged(fused.views, keep=2)), window_axes(x, window)
    lines_read = len({strand[:2] for strand in strands})
    table_bytes = ceil_div(24 * len(strands), ALIGNMENT) * ALIGNMENT
    extents = grid.matrices, grid.rows, grid.columns, channels, pitch, len(strands) * terms
    machine = build.target.threads, build.target.cache_bytes
    tasks, scratch, pixels, bands = derive(
        _blocks, 4, *extents, lines_read * across.step, table_bytes, *machine
    )
    arguments = Sliding(
        grid,
        image=x,
        image_stride=x.strides[0],
        padding=build.constant(np.full(inputs, -math.inf if kind == "max" else 0, FLOAT32)),
        block_stride=4 * inputs,
        z=z,
        y=y,
        x=across,
        strands=len(strands),
        strand_positions=[position for strand in strands for position in strand],
        weights=weights or 0,
        weight_stride=4 * taps * len(strands) * group[0],
        strand_stride=4 * taps * lanes * group[0],
        table_bytes=table_bytes,
        channels=channels,
        pixels=pixels,
        bands=bands,
        slide=Slide(kind, taps, across.step, *group, block),
        epilogue=fused.microkernel,
    )
    name = "depthwise" if weights else "pool"
    return fused.launch(build, sliding, arguments, [x], tasks=tasks, scratch=scratch, name=name)


def _strands(axes: Any) -> tuple[int, list[tuple[int, ...]]]:
    """How many adjacent taps each has, and where in the window each begins."""
    z, y, x = (range(0, axis.span, axis.dilation) for axis in axes)
    lengths = range(1, _MAX_STRAND + 1 if x.step == 1 else 2)
    taps = max(length for length in lengths if len(x) % length == 0)
    return taps, list(itertools.product(z, y, x[::taps]))


def _block_width(channels: Dim, lanes: int) -> int:
    """Whole cache lines, if there are several blocks."""
    if not isinstance(channels, int):
        return _MAX_CHANNELS // 4
    unit = 16 if channels > _MAX_CHANNELS else lanes
    return even_block(ceil_div(channels, unit), _MAX_CHANNELS // unit) * unit


@named
@lru_cache(maxsize=256)
def _blocks(
    lines: int,
    width: int,
    channels: int,
    block: int,
    pitch: int,
    taps: int,
    reads: int,
    table_bytes: int,
    threads: int,
    cache_bytes: int,
) -> tuple[int, int, int, int]:
    """The number of tasks, each thread's scratch bytes, a task's pixels, and the number of bands.

    Each pixel of a task's line `reads` that many more of the input.
    """
    work = lines * width * channels * (taps + 16)
    wanted = max(wanted_tasks(work, threads), work // _MAX_TASK_WORK)
    runs, blocks = ceil_div(width, RUN), ceil_div(channels, block)
    fitting = min(cache_bytes // 2 // (reads + 2), _MAX_STRIP_BYTES) // (pitch * RUN)
    fair_share = runs * lines * blocks // max(wanted, 1)
    pixels = even_block(runs, max(min(fitting, fair_share), 1)) * RUN
    in_band = ceil_div(width, pixels) * blocks
    bands = min(max(ceil_div(wanted, in_band), min(wanted, threads), 1), lines)
    return bands * in_band, table_bytes + pixels * pitch, pixels, bands
