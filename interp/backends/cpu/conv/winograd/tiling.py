"""The step of a Winograd convolution: its blocking, filters and arguments."""

import itertools
from functools import lru_cache

import numpy as np

from interp.backends.cpu.allocation import ALIGNMENT, aligned_bytes
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.conv.windows import as_image, in_3d, window_axes, window_of
from interp.backends.cpu.conv.winograd.accuracy import (
    AccuracyCheck,
    DirectFallback,
    measure_weights,
)
from interp.backends.cpu.conv.winograd.costs import Config, choose_config, fastest_split, tile_count
from interp.backends.cpu.conv.winograd.kernel import (
    Filters,
    TiledAxis,
    WinogradArguments,
    Workspace,
    winograd,
)
from interp.backends.cpu.conv.winograd.transforms import Transform
from interp.backends.cpu.elementwise.epilogue import fuse_epilogue
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel
from interp.backends.cpu.gemm.tiling import choose_conv_nr, choose_mr
from interp.ir.dtypes import FLOAT32, Array
from interp.ir.graph import Node
from interp.ops.blas import call_blas
from interp.program.calls import derive, named
from interp.program.expressions import Epilogue
from interp.program.view import View, channels_last

_CHUNK_WEIGHTS = 1 << 13
"""The most weights in one GEMM of a chunk that has several panels, so that they stay in L1."""
_MAX_NC = 64
_MAX_CHANNELS = 2048  # They are one block of K, whose error grows with its length.


def try_winograd(build: Builder, node: Node, epilogue: Epilogue) -> View | None:
    """Add the step for a Conv of one group, unless Winograd is slower or too inexact for it."""
    weights = node.operands[1].constant
    if weights is None or not (c := _config(build, node, weights)):
        return None
    if not (filters := _pack_filters(build, weights, c)):
        return None
    source, slope = node.operands[0], 1.0
    if prologue := build.group.prologue:  # Fusion offers a LeakyRelu to apply on reading.
        source, slope = prologue.input, prologue.slope
        build.labels = tuple(dict.fromkeys((*prologue.labels, *build.labels)))
    x, shape = as_image(build, build.view(source)), node.outputs[0].tensor.shape
    window, mr, pitch = window_of(node), choose_mr(build, c.nr), 4 * c.nc
    axes = zip(window_axes(x, window)[1:], in_3d(window)[1:], (c.y, c.x), strict=True)
    down, across = (
        TiledAxis(moves, a.dilation, f.r, f.inputs, f.m, tile_count(a, f.m)) for moves, a, f in axes
    )
    fused = fuse_epilogue(build, epilogue, shape, channels_last(len(shape)), pitch)
    pixel_strides = [view.strides[-2] * across.dilation for view in fused.views]
    pixel_strides[1] = pitch
    tiles, threads = shape[0] * down.count * across.count, build.target.threads
    tasks, scratch, *space = derive(_workspace, 2 + len(Workspace._fields), c, tiles, threads)
    arguments = WinogradArguments(
        grid_of(fused.views),
        pixel_strides,
        image=x,
        image_stride=x.strides[0],
        padding=build.constant(np.zeros(c.channels, FLOAT32)),
        y=down,
        x=across,
        tiles=tiles,
        gemms=c.gemms,
        channels=c.channels,
        filters=filters,
        nc=c.nc,
        nr=c.nr,
        mr=mr,
        weights_fit_cache=int(c.weights_fit_cache),
        space=Workspace(*space),
        input_transform=Transform(c.y.input_stages, c.x.input_stages, is_input=True, slope=slope),
        check=AccuracyCheck(c.y, c.x, slope),
        gemm=GemmMicrokernel(c.nr // c.lanes, mr=mr),
        output_transform=Transform(c.y.output_stages, c.x.output_stages, is_input=False),
        fallback=DirectFallback(c.y, c.x, slope, c.nc),
        epilogue=fused.microkernel,
    )
    return fused.launch(build, winograd, arguments, [x], tasks=tasks, scratch=scratch)


def _config(build: Builder, node: Node, weights: Array) -> Config | None:
    """Choose NR and NC, and let the cost model choose the algorithms."""
    (filters, channels, *_), window, lanes = weights.shape, window_of(node), build.lanes
    if len(window) > 2 or weights[0, 0].size == 1 or any(a.stride > 1 < a.dilation for a in window):
        return None
    if not lanes <= channels <= _MAX_CHANNELS or 2 * filters <= lanes:
        return None
    nr = choose_conv_nr(build, filters)
    if nr == 4 * lanes and nr * channels > _CHUNK_WEIGHTS:
        nr //= 2  # Such layers have few tiles, so threads need many chunks to share.
    panels, most = ceil_div(filters, nr), min(_CHUNK_WEIGHTS // channels, _MAX_NC) // nr
    in_chunk = max(count for count in range(1, max(most, 1) + 1) if panels % count == 0)
    base = Config(channels, panels // in_chunk, in_chunk * nr, nr, lanes, build.target.cache_bytes)
    return choose_config(build, node.operands[0].tensor.shape[0], window, base)


def _pack_filters(build: Builder, weights: Array, c: Config) -> Filters | None:
    if not (measures := measure_weights(weights, c.y.inputs * c.x.inputs)):
        return None
    gains, thresholds = (each.astype(FLOAT32) for each in measures)
    return Filters(
        build.packed(FLOAT32, (c.chunks, c.gemms, c.channels * c.nc), _transformed, weights, c),
        build.packed(FLOAT32, (len(weights), weights[0].size), _by_tap, weights),
        build.constant(gains),
        build.constant(np.pad(thresholds, (0, c.chunks * c.nc - len(weights)))),
    )


@named
def _transformed(weights: Array, c: Config) -> Array:
    """Apply the filter transform, and pack the result in panels."""
    g = np.kron(c.y.matrices[1], c.x.matrices[1]).astype(FLOAT32)
    size = 4 * c.chunks * c.gemms * c.channels * c.nc
    packed = aligned_bytes(size).view(FLOAT32).reshape(c.chunks, c.gemms, -1)
    for index, chunk in enumerate(packed):
        part = weights[index * c.nc :][: c.nc]
        if missing := c.nc - len(part):
            part = np.concatenate([part, np.zeros((missing, *part.shape[1:]), FLOAT32)])
        by_tap = part.reshape(-1, c.nr, c.channels, g.shape[1]).transpose(3, 0, 2, 1)
        call_blas(np.matmul, g, by_tap.reshape(len(by_tap), -1), chunk)
    return packed


@named
def _by_tap(weights: Array) -> Array:
    by_tap = weights.reshape(*weights.shape[:2], -1).swapaxes(1, 2)
    copy = aligned_bytes(weights.nbytes).view(FLOAT32).reshape(by_tap.shape)
    copy[...] = by_tap
    return copy


@named
@lru_cache(maxsize=256)
def _workspace(c: Config, tiles: int, threads: int) -> tuple[int, ...]:
    """Return the number of tasks, each thread's scratch bytes, and the fields of `Workspace`."""
    tile_blocks, chunk_blocks = fastest_split(c, tiles, threads)
    most, table_pitch = ceil_div(tiles, tile_blocks), 8 * (c.y.inputs * c.x.inputs + 1)
    input_pitch, acc_pitch = (_odd_lines(4 * most * n) for n in (c.channels, c.nc))
    sizes = [_odd_lines(size) for size in (table_pitch * most, 24 * most, 8 * c.gemms)]
    sizes += c.gemms * input_pitch, c.gemms * acc_pitch, 4 * c.y.m * c.x.m * c.nc
    origins, prefetches, inputs, acc, outputs, end = itertools.accumulate(sizes)
    layout = table_pitch, origins, prefetches, inputs, input_pitch, acc, acc_pitch, outputs
    return tile_blocks * chunk_blocks, end, tile_blocks, chunk_blocks, *layout


def _odd_lines(size: int) -> int:
    """Round up to an odd number of cache lines: such a pitch spreads over all of a cache's sets."""
    return (ceil_div(size, ALIGNMENT) | 1) * ALIGNMENT
