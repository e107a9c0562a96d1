"""Gradients that are added up at places which data picks. Each task owns the places it writes."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import (
    Address,
    Floats,
    Int64s,
    Size,
    elements,
    helper,
    kernel,
)
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.gemm.kernel import (
    Indirection,
    fill_indirection,
    indirection_bytes,
    partition,
)
from interp.backends.cpu.indexing.gather_kernel import status_of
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
    indices: Int64s
    size: Size
    count: Size
    length: Size
    bands: Size


@kernel
def scatter_add(s: Scattering, task: int, scratch: int) -> int:
    """Link the positions that name each row into a list, and sum each list in float64.

    Scratch memory has a word for each element of a row, each position and each row of the band.
    """
    outer, band = divmod(task, s.bands)
    top, bottom = partition(s.size, s.bands, band)
    source = s.source + 4 * outer * s.count * s.length
    following = elements(scratch + 8 * s.length, np.int64)
    firsts = elements(scratch + 8 * (s.length + s.count), np.int64)
    for row in range(bottom - top):
        firsts[row] = -1
    for position in range(s.count):
        index = s.indices[position]
        if not -s.size <= index < s.size:
            return status_of(index)
        index += s.size if index < 0 else 0
        if top <= index < bottom:
            following[position], firsts[index - top] = firsts[index - top], position
    for row in range(top, bottom):
        result = elements(s.result + 4 * (outer * s.size + row) * s.length, np.float32)
        if firsts[row - top] < 0:
            _clear(result, s.length)
        else:
            _sum_list(result, source, s.length, firsts[row - top], following, scratch)
    return 0


@helper
def _sum_list(
    result: Floats, source: int, length: int, position: int, following: Int64s, scratch: int
) -> None:
    total = elements(scratch, np.float64)
    for i in range(length):
        total[i] = 0
    while position >= 0:
        part = elements(source + 4 * position * length, np.float32)
        for i in range(length):
            total[i] += part[i]
        position = following[position]
    for i in range(length):
        result[i] = total[i]


class Unpooling(NamedTuple):
    """The images have their channels last and no gaps."""

    result: Address
    image: Address
    grad: Address
    windows: Indirection
    channels: Size
    pixels: Size
    pooled_pixels: Size


def unpooling_scratch(taps: int) -> int:
    return indirection_bytes(taps) + 8 * CHANNEL_BLOCK


@kernel
def max_unpool(u: Unpooling, task: int, scratch: int) -> int:
    """Add each window's gradient where its first greatest element is."""
    image, block = divmod(task, ceil_div(u.channels, CHANNEL_BLOCK))
    left, taps = block * CHANNEL_BLOCK, u.windows.taps
    count, table = min(CHANNEL_BLOCK, u.channels - left), elements(scratch, np.int64)
    best = elements(scratch + indirection_bytes(taps), np.float32)
    chosen = elements(scratch + indirection_bytes(taps) + 4 * CHANNEL_BLOCK, np.int32)
    for pixel in range(image * u.pixels, (image + 1) * u.pixels):
        _clear(elements(u.result + 4 * (pixel * u.channels + left), np.float32), count)
    for row in range(image * u.pooled_pixels, (image + 1) * u.pooled_pixels):
        fill_indirection(u.windows, u.image + 4 * left, row, 1, 0, taps, table)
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
