"""How our GEMM cuts a problem into blocks. The choice follows from the sizes, so results repeat."""

import math
from functools import lru_cache
from typing import NamedTuple

from interp.backends.cuda.card import MAX_SPLIT_TILES
from interp.backends.cuda.libraries.driver import Grid

_LINE_BYTES = 128
"""How much of K one step takes."""
_CORNER_BYTES = 2048
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16)


class Problem(NamedTuple):
    """A product of [rows, depth] and [depth, columns]."""

    rows: int
    columns: int
    depth: int
    itemsize: int


class Tile(NamedTuple):
    """A block's share of the result, and the kernel that computes it."""

    rows: int
    columns: int
    threads: int
    stages: int
    resident: int
    """How many blocks a multiprocessor has registers for."""


TILES = {
    2: [Tile(128, 128, 256, 3, 2), Tile(128, 64, 256, 4, 2), Tile(64, 32, 128, 6, 4)],
    4: [Tile(128, 64, 128, 2, 3), Tile(64, 64, 128, 3, 4), Tile(32, 32, 128, 4, 4)],
}
"""By the size of an operand's items."""


class Tiling(NamedTuple):
    tile: Tile
    blocks: tuple[int, int, int]
    """How many there are along the rows, the columns and K."""
    steps_per_split: int

    @staticmethod
    def of(problem: Problem, tile: Tile, splits: int) -> "Tiling":
        steps = math.ceil(problem.depth * problem.itemsize / _LINE_BYTES)
        share = math.ceil(steps / splits)
        counts = problem.rows / tile.rows, problem.columns / tile.columns, steps / share
        down, across, splits = map(math.ceil, counts)
        return Tiling(tile, (down, across, splits), share)

    @property
    def grid(self) -> Grid:
        """The sums pass through the memory of the stages, in rows that are 8 floats longer."""
        rows, columns, threads, stages, _ = self.tile
        staged = min(stages, self.steps_per_split) * (rows + columns) * _LINE_BYTES
        shared = _CORNER_BYTES + max(staged, 4 * rows * (columns + 8))
        return Grid(math.prod(self.blocks), threads, shared)

    @property
    def workspace(self) -> int:
        """The bytes of the partial sums."""
        return 4 * self.grid.blocks * self.tile.rows * self.tile.columns * (self.blocks[2] > 1)


def tilings(problem: Problem) -> list[Tiling]:
    """Return all that the kernel can run."""
    every = (Tiling.of(problem, tile, n) for tile in TILES[problem.itemsize] for n in _SPLITS)
    return [t for t in dict.fromkeys(every) if t.blocks[2] == 1 or t.grid.blocks <= MAX_SPLIT_TILES]


@lru_cache(4096)
def choose_tiling(problem: Problem, multiprocessors: int) -> Tiling:
    def cost(tiling: Tiling) -> float:
        tile, blocks = tiling.tile, tiling.grid.blocks
        step = (
            (tile.rows + tile.columns) / 700
            if problem.itemsize == 2
            else (tile.rows * tile.columns + 12 * (tile.rows + tile.columns)) / 6500
        )
        block = tiling.steps_per_split * step + tile.rows * tile.columns / 12000
        return math.ceil(blocks / multiprocessors) * block + (tiling.blocks[2] > 1) * (
            1.5 + tiling.blocks[2] * tile.rows * tile.columns / 20000
        )

    return min(tilings(problem), key=cost)
