"""Depthwise convolutions, convolutions of small groups, and pools: a vector holds channels.

The window is cut into tap rows, which are a few adjacent taps along x. The microkernel keeps a tile
of output pixels in registers, and loads each input of a tap row once for all of them.
"""

import itertools
import math
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from interp.backends.cpu.allocation import ALIGNMENT
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Code, Index, Microkernel, Span, Variable
from interp.backends.cpu.codegen.kernel import Address, Int64s, Size, call, elements, kernel, stack
from interp.backends.cpu.codegen.numbers import Num, maximum, where
from interp.backends.cpu.conv.windows import as_image, in_3d, window_axes, window_of
from interp.backends.cpu.elementwise.epilogue import fuse_epilogue
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.backends.cpu.gemm.kernel import WindowAxis, partition
from interp.backends.cpu.gemm.tiling import even_block, wanted_tasks
from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32, FLOAT64, DType
from interp.ir.graph import Node
from interp.ops.spatial.conv import Conv
from interp.program.calls import derive, named
from interp.program.expressions import Epilogue
from interp.program.view import View, channels_last, merged

Kind: TypeAlias = Literal["conv", "sum", "max"]

_PIXEL_TILE = 8
_MAX_TAP_ROW = 7  # Its weights, a tile's accumulators and an input fill 16 registers.
_MAX_GROUP = 8
_MAX_CHANNELS = 512  # Whole pixels make long streams, which the processor prefetches by itself.
_MAX_STRIP_BYTES = 24 << 10
_MAX_TASK_WORK = 1 << 26  # A run can only be stopped between tasks.
_MAX_TERMS = 256
"""The most products that one accumulator adds up. A larger window is summed in blocks."""
_UNSIGNED = np.dtype(np.uint64)


def _group_sizes(node: Node) -> tuple[int, int]:
    """Return a group's channels and filters."""
    filters, channels = node.operands[1].tensor.shape[:2]
    assert isinstance(filters, int) and isinstance(channels, int)
    return channels, filters // node.op_as(Conv).group


def has_small_groups(node: Node, lanes: int) -> bool:
    """Return whether whole groups fill a vector of results, and their inputs fill no more."""
    channels, filters = _group_sizes(node)
    is_small = lanes % filters == 0 and channels <= min(filters, _MAX_GROUP)
    return node.op_as(Conv).group > 1 and is_small and lanes // filters * channels > 1


def launch_depthwise(
    build: Builder, node: Node, kind: Kind, epilogue: Epilogue, weights: View | None = None
) -> View:
    """Add the step of a pool, or of a Conv whose `weights` are in panels of one vector."""
    x, shape = as_image(build, build.view(node.operands[0])), node.outputs[0].tensor.shape
    window, lanes = window_of(node), build.lanes
    taps, tap_rows = _tap_rows(in_3d(window))
    group = _group_sizes(node) if weights else (1, 1)
    channels = _block_width(shape[1], lanes)
    inputs = channels // group[1] * group[0]
    dtype = FLOAT64 if kind == "sum" else FLOAT32  # So the mean of equal numbers is that number.
    pitch, terms = dtype.itemsize * channels, taps * group[0]
    block = _MAX_TERMS // terms if weights and terms * len(tap_rows) > _MAX_TERMS else 0
    fused = fuse_epilogue(build, epilogue, shape, channels_last(len(shape)), pitch, dtype=dtype)
    grid, (z, y, across) = grid_of(merged(fused.views, keep=2)), window_axes(x, window)
    reads, target = len({row[:2] for row in tap_rows}) * across.step, build.target
    table_bytes = ceil_div(24 * len(tap_rows), ALIGNMENT) * ALIGNMENT
    extents = grid.matrices, grid.rows, grid.columns, channels, pitch, len(tap_rows) * terms
    tasks, scratch, pixels, bands = derive(
        _blocking, 4, *extents, reads, table_bytes, target.threads, target.cache_bytes
    )
    arguments = DepthwiseArguments(
        grid,
        image=x,
        image_stride=x.strides[0],
        padding=build.constant(np.full(inputs, -math.inf if kind == "max" else 0, FLOAT32)),
        block_stride=4 * inputs,
        z=z,
        y=y,
        x=across,
        tap_rows=len(tap_rows),
        row_positions=[position for row in tap_rows for position in row],
        weights=weights or 0,
        weight_stride=4 * taps * len(tap_rows) * group[0],
        row_stride=4 * taps * lanes * group[0],
        table_bytes=table_bytes,
        channels=channels,
        pixels=pixels,
        bands=bands,
        microkernel=DepthwiseMicrokernel(kind, dtype, taps, across.step, *group, block),
        epilogue=fused.microkernel,
    )
    name = "depthwise" if weights else "pool"
    return fused.launch(build, depthwise, arguments, [x], tasks=tasks, scratch=scratch, name=name)


def _tap_rows(axes: Any) -> tuple[int, list[tuple[int, ...]]]:
    """Cut a window into tap rows. Return their length, and the z, y and x where each begins."""
    z, y, x = (range(0, axis.span, axis.dilation) for axis in axes)
    lengths = range(1, _MAX_TAP_ROW + 1 if x.step == 1 else 2)
    taps = max(length for length in lengths if len(x) % length == 0)
    return taps, list(itertools.product(z, y, x[::taps]))


def _block_width(channels: Dim, lanes: int) -> int:
    """Return a task's channels: whole cache lines, if there are several blocks."""
    if not isinstance(channels, int):
        return _MAX_CHANNELS // 4
    unit = 16 if channels > _MAX_CHANNELS else lanes
    return even_block(ceil_div(channels, unit), _MAX_CHANNELS // unit) * unit


@named
@lru_cache(maxsize=256)
def _blocking(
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
    """Return the number of tasks, their scratch bytes and pixels, and the number of bands.

    For each pixel of its line, a task reads `reads` more pixels of the input.
    """
    work = lines * width * channels * (taps + 16)
    wanted = max(wanted_tasks(work, threads), work // _MAX_TASK_WORK)
    tiles, blocks = ceil_div(width, _PIXEL_TILE), ceil_div(channels, block)
    fitting = min(cache_bytes // 2 // (reads + 2), _MAX_STRIP_BYTES) // (pitch * _PIXEL_TILE)
    fair_share = tiles * lines * blocks // max(wanted, 1)
    pixels = even_block(tiles, max(min(fitting, fair_share), 1)) * _PIXEL_TILE
    in_band = ceil_div(width, pixels) * blocks
    bands = min(max(ceil_div(wanted, in_band), min(wanted, threads), 1), lines)
    return bands * in_band, table_bytes + pixels * pitch, pixels, bands


class DepthwiseArguments(NamedTuple):
    """The kernel's arguments. Output lines are numbered through images, then z and y."""

    grid: Grid
    """The epilogue's operands, as [*lines, x, channel]."""
    image: Address
    image_stride: Size
    padding: Address
    block_stride: Size
    """The bytes between the inputs of two blocks of channels."""
    z: WindowAxis
    y: WindowAxis
    x: WindowAxis
    tap_rows: Size
    row_positions: Int64s
    """The z, y and x of each tap row's first tap within the window."""
    weights: Address
    weight_stride: Size
    """The bytes of weights for each channel."""
    row_stride: Size
    table_bytes: Size
    channels: Size
    pixels: Size
    bands: Size
    microkernel: Address
    epilogue: Address


@kernel
def depthwise(p: DepthwiseArguments, task: int, scratch: int) -> int:
    """Compute a strip of `pixels` × `channels` down one of `bands` of lines.

    The strip is so narrow that the lines under its window stay in the cache.
    """
    grid, addresses, table = p.grid, stack(), elements(scratch, np.int64)
    task, block = divmod(task, ceil_div(grid.columns, p.channels))
    band, strip = divmod(task, ceil_div(grid.rows, p.pixels))
    channel, pixel, acc = block * p.channels, strip * p.pixels, scratch + p.table_bytes
    channels, pixels = min(p.channels, grid.columns - channel), min(p.pixels, grid.rows - pixel)
    first, weights = p.x.start + pixel * p.x.step, p.weights + channel * p.weight_stride
    top, bottom = partition(grid.matrices, p.bands, band)
    for line in range(top, bottom):
        plane, row = divmod(line, p.y.count)
        image, layer = divmod(plane, p.z.count)
        origin, count = p.image + image * p.image_stride + block * p.block_stride, 0
        for i in range(p.tap_rows):
            z = p.z.start + layer * p.z.step + p.row_positions[3 * i]
            y = p.y.start + row * p.y.step + p.row_positions[3 * i + 1]
            if 0 <= z < p.z.size and 0 <= y < p.y.size:
                table[3 * count] = origin + z * p.z.stride + y * p.y.stride
                table[3 * count + 1] = weights + i * p.row_stride
                table[3 * count + 2] = first + p.row_positions[3 * i + 2]
                count += 1
        call(
            p.microkernel,
            table, count, first, p.x.reach, p.x.size, p.x.stride, p.padding, p.weight_stride,
            pixels, channels, acc, grid.row_strides[1],
        )  # fmt: skip
        locate(grid, line, pixel, channel, addresses)
        addresses[1] = acc
        call(p.epilogue, addresses, grid.row_strides, grid.column_strides, pixels, channels)
    return 0


class DepthwiseMicrokernel(Microkernel):
    """The microkernel for one line: `pixels` × `channels`, rounded up to whole tiles and vectors.

    `table` has three words for each tap row: the address of its input line, that of its weights,
    and the x of its first tap for the first pixel. `first` is that x for the whole window, and
    `reach` the distance from there to the window's last tap.
    """

    kind: Kind
    dtype: DType
    taps: int
    step: int
    group_channels: int
    group_filters: int
    block_rows: int
    """The tap rows in each partial sum, which limits rounding errors, or 0 for all."""

    def emit(
        self,
        code: Code,
        table: Num,
        tap_rows: Num,
        first: Num,
        reach: Num,
        size: Num,
        stride: Num,
        padding: Num,
        weight_stride: Num,
        pixels: Num,
        channels: Num,
        acc: Num,
        pitch: Num,
    ) -> None:
        def accumulate(
            span: Span, pixel: Num, at_border: bool, begin: Index, end: Num
        ) -> list[Num]:
            neutral = code.number(-math.inf if self.kind == "max" else 0, dtype, span.lanes)
            accs = [Variable(neutral) for _ in range(_PIXEL_TILE)]
            for row in code.range(begin, end):
                line, panel, start = (code.word(table, row * 3 + i) for i in range(3))
                start += pixel * self.step
                places = {i: line + start * stride + stride * i for i in self._uses()}
                for i, place in places.items() if at_border else ():
                    is_inside = (start + i).bits(_UNSIGNED) < size.bits(_UNSIGNED)
                    places[i] = where(is_inside, place, padding)
                for channel in range(self.group_channels):
                    weights = self._weights(code, panel + span.start * weight_stride, channel)
                    for position, uses in self._uses().items():
                        x = self._input(span, places[position], channel).astype(dtype)
                        for output, tap in uses:
                            accs[output].value = self._combine(accs[output].value, x, weights[tap:])
            return [each.value for each in accs]

        def tile(span: Span, pixel: Num, at_border: bool) -> None:
            places = [
                acc + (pixel + i) * pitch + span.start * dtype.itemsize for i in range(_PIXEL_TILE)
            ]
            end = tap_rows.at_most(block) if block else tap_rows
            values = accumulate(span, pixel, at_border, 0, end)
            for place, value in zip(places, values, strict=True):
                code.store(value, place)
            for begin in code.range(block, tap_rows, block) if block else ():
                values = accumulate(span, pixel, at_border, begin, tap_rows.at_most(begin + block))
                for place, value in zip(places, values, strict=True):
                    code.store(code.load(place, dtype, 0, span.lanes) + value, place)

        dtype, block = self.dtype, self.block_rows
        for pixel in code.range(0, pixels, _PIXEL_TILE):
            left = first + pixel * self.step
            crosses = (left < 0) | (left + (_PIXEL_TILE - 1) * self.step + reach >= size)
            for at_border, condition in ((True, crosses), (False, ~crosses)):
                with code.when(condition):
                    for span in code.spans(channels, 4 * code.lanes // dtype.itemsize):
                        tile(span, pixel, at_border)

    def _uses(self) -> dict[int, list[tuple[int, int]]]:
        """Return, for each input pixel of a tile, the outputs that use it and by which tap."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for output in range(_PIXEL_TILE):
            for tap in range(self.taps):
                uses.setdefault(output * self.step + tap, []).append((output, tap))
        return uses

    def _weights(self, code: Code, address: Num, channel: int) -> list[Num]:
        taps = range(self.taps if self.kind == "conv" else 0)
        rows = (tap * self.group_channels + channel for tap in taps)
        return [code.load(address, FLOAT32, 4 * code.lanes * row, code.lanes) for row in rows]

    def _input(self, span: Span, pixel: Num, channel: int) -> Num:
        """Load into each lane the given channel of that lane's group."""
        channels, filters = self.group_channels, self.group_filters
        count = span.count and span.count / filters * channels
        read = Span(
            span.code, span.start / filters * channels, span.lanes // filters * channels, count
        )
        x = read.load(pixel, FLOAT32)
        return x.shuffle(x, [lane // filters * channels + channel for lane in range(span.lanes)])

    def _combine(self, acc: Num, x: Num, weights: list[Num]) -> Num:
        if self.kind == "conv":
            return x.fma(weights[0], acc)
        return maximum(acc, x) if self.kind == "max" else acc + x
