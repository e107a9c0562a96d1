"""The cost model, which picks F(m, r) along each axis, and how tasks share the work.

Times are in cycles of a core that starts two vector multiply-adds in each.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.conv.windows import in_3d
from interp.backends.cpu.conv.winograd.transforms import Algorithm, algorithms
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.target import MAX_MR
from interp.ir.dims import Dim, minimum, product, symbol, symbols_of
from interp.ir.guards import assume_at_least
from interp.ops.spatial.window import Axis, Window

_MAX_ERROR_GROWTH = 8  # Later layers may amplify errors: at 16, a speech model was off by 3e-4.
_MAX_GEMMS, _MAX_STRIDE = 81, 4
_MIN_SPEEDUP = 1.15  # A smaller one is worth neither the larger weights nor the larger errors.
_SETUP = 20_000
_MEMORY_BYTES_PER_CYCLE, _SHARED_CACHE_BYTES_PER_CYCLE = 6, 12
_GEMM_OVERHEAD = 8
"""The time to start and store a register tile, in steps of K."""
_LINE_OVERHEAD = 60
"""The cost of addresses and calls, for each line of a tile."""
_BATCHES = {4: 8, 0: 1}
_LENGTHS = {4096: 16384, 96: 256, 0: 48}
_SIDES = {448: 640, 96: 256, 0: 48}
"""Size buckets, largest first: each one's least size, and the size that stands for it."""


class Config(NamedTuple):
    """A Winograd convolution's blocking and algorithms: all that decides the time of a tile."""

    channels: int
    chunks: int
    """The number of blocks of `nc` filters. Each is whole panels of `nr` filters."""
    nc: int
    nr: int
    lanes: int
    cache_bytes: int
    y: Algorithm = Algorithm(1, 1)
    x: Algorithm = Algorithm(1, 1)

    @property
    def gemms(self) -> int:
        return self.y.alpha * self.x.alpha

    @property
    def weights_fit_cache(self) -> bool:
        return 4 * self.gemms * self.channels * self.chunks * self.nc < self.cache_bytes // 2

    def min_blocks(self, tiles: int) -> int:
        """Return the fewest blocks that `tiles` are cut into.

        Four register tiles make good use of weights in L2. It takes more where they are not.
        """
        tile_bytes = 4 * self.gemms * (self.channels + self.nc)
        if self.weights_fit_cache:
            return ceil_div(tiles, (4 if 96 * tile_bytes < self.cache_bytes else 2) * MAX_MR)
        return ceil_div(tiles, max(self.cache_bytes // 2 // tile_bytes, 4 * MAX_MR + 1))

    def cycles(self, tiles: int, chunks: int, *, rereads: bool) -> float:
        """Return the time of a block of tiles. One that `rereads` finds its weights in a cache."""
        y, x, filters = self.y, self.x, chunks * self.nc
        input_operations = x.inputs * y.operations[0] + y.alpha * x.operations[0]
        output_operations = x.alpha * y.operations[1] + y.m * x.operations[1]
        transforms = (
            ceil_div(self.channels, self.lanes) * (input_operations / 2 + 3 * self.gemms)
            + filters / self.lanes * (output_operations / 2 + 2 * self.gemms)
            + _LINE_OVERHEAD * y.m * (1 + chunks)
        )
        cached = math.inf if self.weights_fit_cache else _SHARED_CACHE_BYTES_PER_CYCLE
        rate = cached if rereads else _MEMORY_BYTES_PER_CYCLE
        gemms = _gemm_cycles(self.gemms, tiles, self.channels, filters, self.lanes, rate)
        return tiles * transforms + gemms


def _gemm_cycles(count: int, m: int, k: int, n: int, lanes: int, bytes_per_cycle: float) -> float:
    """Return the time of `count` GEMMs, whose arithmetic mostly overlaps reading B."""
    rows = max(m, 4)  # Fewer rows wait for their own results.
    arithmetic = rows * count * (k + _GEMM_OVERHEAD) * n / (2 * lanes)
    reading = 4 * count * k * n / bytes_per_cycle
    return max(arithmetic, reading) + min(arithmetic, reading) / 4


def tile_count(axis: Axis, m: int) -> Any:
    """Return how many tiles cover an axis. With dilation, that many tiles are interleaved."""
    span = m * axis.dilation
    if axis.dilation == 1:
        return (axis.count + span - 1) // span
    return axis.count // span * axis.dilation + minimum(axis.count % span, axis.dilation)


def choose_config(build: Builder, batch: Dim, window: Window, base: Config) -> Config | None:
    """Return `base` with the fastest algorithms for the run's size bucket, which guards check.

    Each algorithm rounds in its own way, so the choice may depend only on a run's own sizes. Each
    bucket takes a specialisation, and maybe a copy of the weights, so there are few. They bound
    the symbols and not this layer's sizes, so that all layers change bucket together.
    """

    def choose(images: int, length: int) -> Config | None:
        y, x = (
            Axis(0, a.kernel, a.stride, a.dilation, 0, 0, max(build.nominal(a.count, length), 1))
            for a in in_3d(window)[1:]
        )
        return _fastest(batch if isinstance(batch, int) else images, y, x, base)

    names = symbols_of(axis.count for axis in window)
    buckets = _SIDES if len(names) > 1 else _LENGTHS
    length = _bucket(
        product(map(symbol, names)),
        {least ** max(len(names), 1): size for least, size in buckets.items()},
        lambda length: [choose(images, length) for images in _BATCHES.values()],
    )
    return choose(_bucket(batch, _BATCHES, lambda images: choose(images, length)), length)


def _bucket(size: Dim, buckets: Mapping[int, int], outcome: Callable[[int], object]) -> int:
    """Return the size that stands for `size`. Neighbouring buckets of one outcome count as one."""
    for (least, own), (_, smaller) in itertools.pairwise(buckets.items()):
        if outcome(own) != outcome(smaller) and assume_at_least(size, least):
            return own
    return buckets[0]


@lru_cache(maxsize=256)
def _fastest(images: int, y: Any, x: Any, base: Config) -> Config | None:
    """Return the best config for two axes of concrete sizes, or None if direct is about as fast.

    The number of threads has no say, as results must not depend on it.
    """
    pixels, taps = images * y.count * x.count, y.kernel * x.kernel
    if taps >= _MAX_GEMMS or max(y.stride, x.stride) > _MAX_STRIDE:
        return None
    k, n = taps * base.channels, base.chunks * base.nc
    direct = _gemm_cycles(1, pixels, k, n, base.lanes, _MEMORY_BYTES_PER_CYCLE)
    best, least = None, direct / _MIN_SPEEDUP - _SETUP
    for down, across in itertools.product(*(algorithms(a.kernel, a.stride) for a in (y, x))):
        c = base._replace(y=down, x=across)
        if c.gemms > _MAX_GEMMS or down.error_growth * across.error_growth > _MAX_ERROR_GROWTH:
            continue
        tiles = images * tile_count(y, down.m) * tile_count(x, across.m)
        each = ceil_div(tiles, c.min_blocks(tiles))
        cycles = c.cycles(each, c.chunks, rereads=False)
        cycles += (tiles / each - 1) * c.cycles(each, c.chunks, rereads=True)
        if cycles < least:
            best, least = c, cycles
    return best


def fastest_split(c: Config, tiles: int, threads: int) -> tuple[int, int]:
    """Return into how many blocks tasks split the tiles, and the chunks.

    Splitting the tiles reads the weights again, and splitting the chunks repeats a transform.
    """

    def duration(split: tuple[int, int]) -> float:
        rounds, each = ceil_div(math.prod(split), threads), ceil_div(tiles, split[0])
        # A thread that is held up keeps the others waiting for a part of one task.
        slack, chunks = 0.1 * (threads > 1), ceil_div(c.chunks, split[1])
        return (rounds + slack) * c.cycles(each, chunks, rereads=split[0] > threads)

    fewest = c.min_blocks(tiles)
    counts = {*(fewest * times for times in range(1, 5)), ceil_div(fewest, threads) * threads}
    divisors = [n for n in range(1, c.chunks + 1) if c.chunks % n == 0]
    return min(itertools.product(sorted(min(n, tiles) for n in counts), divisors), key=duration)
