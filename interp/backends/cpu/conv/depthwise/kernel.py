"""The kernel behind the pools, and convolutions whose groups are single channels or small."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import Address, Int64s, Size, call, elements, kernel, stack
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate
from interp.backends.cpu.gemm.kernel import WindowAxis, partition


class Sliding(NamedTuple):
    """Lines count through images, then z and y."""

    grid: Grid
    """The epilogue's operands, as [*lines, x, channel]."""
    image: Address
    image_stride: Size
    padding: Address
    block_stride: Size
    """From the inputs of one task's channels to those of the next."""
    z: WindowAxis
    y: WindowAxis
    x: WindowAxis
    strands: Size
    strand_positions: Int64s
    """z, y and x of each strand's first tap within the window."""
    weights: Address
    weight_stride: Size
    """The bytes for each channel."""
    strand_stride: Size
    table_bytes: Size
    channels: Size
    """With `pixels`, the width of a task, which goes down one of `bands` of lines."""
    pixels: Size
    bands: Size
    slide: Address
    epilogue: Address


@kernel
def sliding(s: Sliding, task: int, scratch: int) -> int:
    """A task is so narrow that the lines under its window stay in the cache."""
    grid, addresses, table = s.grid, stack(), elements(scratch, np.int64)
    task, block = divmod(task, ceil_div(grid.columns, s.channels))
    band, segment = divmod(task, ceil_div(grid.rows, s.pixels))
    channel, pixel, sums = block * s.channels, segment * s.pixels, scratch + s.table_bytes
    channels, pixels = min(s.channels, grid.columns - channel), min(s.pixels, grid.rows - pixel)
    first, weights = s.x.start + pixel * s.x.step, s.weights + channel * s.weight_stride
    top, bottom = partition(grid.matrices, s.bands, band)
    for line in range(top, bottom):
        plane, row = divmod(line, s.y.count)
        image, layer = divmod(plane, s.z.count)
        origin, count = s.image + image * s.image_stride + block * s.block_stride, 0
        for i in range(s.strands):
            z = s.z.start + layer * s.z.step + s.strand_positions[3 * i]
            y = s.y.start + row * s.y.step + s.strand_positions[3 * i + 1]
            if 0 <= z < s.z.size and 0 <= y < s.y.size:
                table[3 * count] = origin + z * s.z.stride + y * s.y.stride
                table[3 * count + 1] = weights + i * s.strand_stride
                table[3 * count + 2] = first + s.strand_positions[3 * i + 2]
                count += 1
        call(
            s.slide,
            table, count, first, s.x.reach, s.x.size, s.x.stride, s.padding, s.weight_stride,
            pixels, channels, sums, grid.row_strides[1],
        )  # fmt: skip
        locate(grid, line, pixel, channel, addresses)
        addresses[1] = sums
        call(s.epilogue, addresses, grid.row_strides, grid.column_strides, pixels, channels)
    return 0
