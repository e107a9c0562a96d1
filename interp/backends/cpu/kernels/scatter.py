"""Gradients that are added up at places which data picks. Each task owns the places it writes."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import (
    Address,
    Floats,
    Size,
    Words,
    elements,
    helper,
    kernel,
)
from interp.backends.cpu.kernels.gather import status_of
from interp.backends.cpu.kernels.grid import ceil_div
from interp.backends.cpu.kernels.product import share, table_bytes
from interp.backends.cpu.kernels.windows import Windows, fill_table
from interp.backends.cpu.target import TILE_ROWS

CHANNEL_BLOCK = 64


@helper
def _clear(values: Floats, count: int) -> None:
    for i in range(count):
        values[i] = 0


class Scattering(NamedTuple):
    """From [outer, count, length] to [outer, size, length], whose `size` is cut into `bands`."""

    result: Address
    source: Address
    indices: Words
    size: Size
    count: Size
    length: Size
    bands: Size


@kernel
def scatter_add(s: Scattering, task: int, scratch: int) -> int:
    outer, band = divmod(task, s.bands)
    top, bottom = share(s.size, s.bands, band)
    result, source = (
        s.result + 4 * outer * s.size * s.length,
        s.source + 4 * outer * s.count * s.length,
    )
    _clear(elements(result + 4 * top * s.length, np.float32), (bottom - top) * s.length)
    for position in range(s.count):
        index = s.indices[position]
        if not -s.size <= index < s.size:
            return status_of(index)
        index += s.size if index < 0 else 0
        if top <= index < bottom:
            total = elements(result + 4 * index * s.length, np.float32)
            part = elements(source + 4 * position * s.length, np.float32)
            for i in range(s.length):
                total[i] += part[i]
    return 0


class Unpooling(NamedTuple):
    """The images have their channels last and no gaps."""

    result: Address
    image: Address
    grad: Address
    windows: Windows
    channels: Size
    pixels: Size
    pooled_pixels: Size


def unpooling_scratch(taps: int) -> int:
    return table_bytes(taps) + 8 * CHANNEL_BLOCK


@kernel
def max_unpool(u: Unpooling, task: int, scratch: int) -> int:
    """Add each window's gradient where its first greatest element is."""
    image, block = divmod(task, ceil_div(u.channels, CHANNEL_BLOCK))
    left, taps = block * CHANNEL_BLOCK, u.windows.taps
    count, table = min(CHANNEL_BLOCK, u.channels - left), elements(scratch, np.int64)
    best = elements(scratch + table_bytes(taps), np.float32)
    chosen = elements(scratch + table_bytes(taps) + 4 * CHANNEL_BLOCK, np.int32)
    for pixel in range(image * u.pixels, (image + 1) * u.pixels):
        _clear(elements(u.result + 4 * (pixel * u.channels + left), np.float32), count)
    for row in range(image * u.pooled_pixels, (image + 1) * u.pooled_pixels):
        fill_table(u.windows, u.image + 4 * left, row, 1, 0, taps, table)
        for c in range(count):
            best[c], chosen[c] = -np.inf, -1
        for tap in range(taps - 1, -1, -1):
            if table[tap * TILE_ROWS] != u.windows.padding:
                x = elements(table[tap * TILE_ROWS], np.float32)
                for c in range(count):
                    wins = (x[c] >= best[c]) | (x[c] != x[c])
                    best[c], chosen[c] = (
                        x[c] if wins else best[c],
                        np.int32(tap) if wins else chosen[c],
                    )
        grad = elements(u.grad + 4 * (row * u.channels + left), np.float32)
        for tap in range(taps):
            if table[tap * TILE_ROWS] != u.windows.padding:
                total = elements(table[tap * TILE_ROWS] - u.image + u.result, np.float32)
                for c in range(count):
                    total[c] += grad[c] if chosen[c] == tap else np.float32(0)
    return 0
