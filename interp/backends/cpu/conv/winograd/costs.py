"""Which schemes are the fastest for a convolution, and how tasks share the work.

Times are in cycles of a core that starts two vector multiply-adds in each.
"""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

from interp.backends.cpu.allocation import ALIGNMENT
from interp.backends.cpu.conv.winograd.schemes import Scheme, schemes
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.target import TILE_ROWS
from interp.program.calls import named

_MAX_ERROR_GROWTH = 8
"""Later layers may amplify it: at 16, a speech model was off by 3e-4."""
_MAX_POINTS = 81
_MAX_STRIDE = 4
_LEAST_GAIN = 1.15
"""A smaller one is worth neither the larger weights nor the larger errors."""
_SETUP = 20_000
_MEMORY_BYTES_PER_CYCLE = 6
_SHARED_CACHE_BYTES_PER_CYCLE = 12
_TILE_OVERHEAD = 8
"""Starting and storing a tile takes as long as this much depth."""
_LINE_OVERHEAD = 60
"""For each line of a patch: finding its addresses, and calls."""


class Extent(NamedTuple):
    """One axis of a convolution."""

    outputs: int
    taps: int
    stride: int
    dilation: int


class Work(NamedTuple):
    """All that decides the time of a patch."""

    down: Scheme
    across: Scheme
    channels: int
    chunks: int
    chunk_width: int
    panel_width: int
    tile_height: int
    lanes: int
    cache_bytes: int

    @property
    def points(self) -> int:
        return self.down.points * self.across.points

    @property
    def weights_are_near(self) -> bool:
        """Whether they stay in a core's own cache from one block of patches to the next."""
        size = 4 * self.points * self.channels * self.chunks * self.chunk_width
        return size < self.cache_bytes // 2

    def cycles(self, patches: int, chunks: int, bytes_per_cycle: float) -> float:
        """For one block of patches, which reads its weights at that rate."""
        down, across = self.down, self.across
        to_points = across.inputs * down.operations[0] + down.points * across.operations[0]
        to_outputs = across.points * down.operations[1] + down.outputs * across.operations[1]
        filters = chunks * self.chunk_width
        transforms = (
            ceil_div(self.channels, self.lanes) * (to_points / 2 + 3 * self.points)
            + filters / self.lanes * (to_outputs / 2 + 2 * self.points)
            + _LINE_OVERHEAD * down.outputs * (1 + chunks)
        )
        products = _product_cycles(patches, self.points, self.channels, filters, self.lanes)
        reading = 4 * self.points * self.channels * filters / bytes_per_cycle
        return patches * transforms + _overlapped(products, reading)


def patch_count(outputs: int, patch: int, dilation: int) -> int:
    whole, rest = divmod(outputs, patch * dilation)
    return whole * dilation + min(rest, dilation)


@lru_cache(maxsize=256)
def fastest(images: int, y: Extent, x: Extent, model: Work) -> Work | None:
    """`model` with the best schemes, or None if the direct sum is about as fast.

    The number of threads has no say, as results must not depend on it.
    """
    pixels, taps = images * y.outputs * x.outputs, y.taps * x.taps
    if taps >= _MAX_POINTS or max(y.stride, x.stride) > _MAX_STRIDE:
        return None
    filters = model.chunks * model.chunk_width
    direct = _overlapped(
        _product_cycles(pixels, 1, taps * model.channels, filters, model.lanes),
        4 * taps * model.channels * filters / _MEMORY_BYTES_PER_CYCLE,
    )
    best, least = None, direct / _LEAST_GAIN - _SETUP
    for down, across in itertools.product(schemes(y.taps, y.stride), schemes(x.taps, x.stride)):
        if down.points * across.points > _MAX_POINTS:
            continue
        if down.error_growth * across.error_growth > _MAX_ERROR_GROWTH:
            continue
        work = model._replace(down=down, across=across)
        patches = images * patch_count(y.outputs, down.outputs, y.dilation)
        patches *= patch_count(x.outputs, across.outputs, x.dilation)
        blocks = ceil_div(patches, _most_patches(work))
        each = ceil_div(patches, blocks)
        cycles = work.cycles(each, work.chunks, _MEMORY_BYTES_PER_CYCLE)
        cycles += (patches / each - 1) * work.cycles(each, work.chunks, _rereading_rate(work))
        if cycles < least:
            best, least = work, cycles
    return best


@named
@lru_cache(maxsize=256)
def blocks(work: Work, patches: int, threads: int) -> tuple[int, ...]:
    """The number of tasks, each thread's scratch bytes, and the fields of `Workspace`.

    Splitting the patches reads the weights again, and splitting the chunks repeats a transform.
    """

    def duration(split: tuple[int, int]) -> float:
        rounds, each = ceil_div(math.prod(split), threads), ceil_div(patches, split[0])
        rate = _rereading_rate(work) if split[0] > threads else _MEMORY_BYTES_PER_CYCLE
        # A thread that is held up keeps the others waiting for a part of one task.
        slack = 0.1 * (threads > 1)
        return (rounds + slack) * work.cycles(each, ceil_div(work.chunks, split[1]), rate)

    fewest = ceil_div(patches, _most_patches(work))
    counts = {*(fewest * times for times in range(1, 5)), ceil_div(fewest, threads) * threads}
    splits = itertools.product(sorted(min(n, patches) for n in counts), _divisors(work.chunks))
    patch_blocks, chunk_blocks = min(splits, key=duration)
    most = ceil_div(patches, patch_blocks)
    input_pitch, sum_pitch = (_odd_lines(4 * most * n) for n in (work.channels, work.chunk_width))
    down, across = work.down, work.across
    record_pitch = 8 * (down.inputs * across.inputs + 1)
    corners, wanted, inputs, sums, outputs, end = itertools.accumulate(
        [
            _odd_lines(record_pitch * most),
            _odd_lines(24 * most),
            _odd_lines(8 * work.points),
            work.points * input_pitch,
            work.points * sum_pitch,
            4 * down.outputs * across.outputs * work.chunk_width,
        ]
    )
    places = record_pitch, corners, wanted, inputs, input_pitch, sums, sum_pitch, outputs
    return patch_blocks * chunk_blocks, end, patch_blocks, chunk_blocks, *places


def _most_patches(work: Work) -> int:
    """Four tiles make good use of weights. It takes more where they come from afar."""
    patch_bytes = 4 * work.points * (work.channels + work.chunk_width)
    if work.weights_are_near:
        return (4 if 96 * patch_bytes < work.cache_bytes else 2) * TILE_ROWS
    fitting = work.cache_bytes // 2 // patch_bytes
    return max(fitting, 4 * TILE_ROWS + 1)


def _rereading_rate(work: Work) -> float:
    return math.inf if work.weights_are_near else _SHARED_CACHE_BYTES_PER_CYCLE


def _product_cycles(rows: int, count: int, depth: int, columns: int, lanes: int) -> float:
    """A tile of fewer than 4 rows waits for its own results."""
    return max(rows, 4) * count * (depth + _TILE_OVERHEAD) * columns / (2 * lanes)


def _overlapped(a: float, b: float) -> float:
    return max(a, b) + min(a, b) / 4


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


def _odd_lines(size: int) -> int:
    """Things that lie an odd number of cache lines apart spread over all of a cache's sets."""
    return (ceil_div(size, ALIGNMENT) | 1) * ALIGNMENT
