"""The right-hand operand of a product, packed into the panels that tiles read."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.kernels.packing import Packing, Panels, pack
from interp.backends.cpu.launches.sweeps import copy_routine, grid_of
from interp.backends.cpu.running.memory import aligned_bytes
from interp.backends.cpu.target import TILE_ROWS
from interp.ir.dims import Dim, ceil_div, product
from interp.ir.dtypes import FLOAT32, Array
from interp.lowering.view import Buffer, View


class Packed(NamedTuple):
    view: View
    """As [*outer, 1, columns]. The first column of each panel has that panel's address."""
    width: int


def panel_width(build: Builder, columns: Dim) -> int:
    """One for tiles of `TILE_ROWS` rows."""
    level = build.machine.target.level
    return _best_width(level.lanes, level.tile_vectors, columns)


def filter_panel_width(build: Builder, columns: Dim) -> int:
    """As `panel_width`, but three vectors may take the place of two and one, in a lower tile."""
    lanes, width = build.machine.target.lanes, panel_width(build, columns)
    if width == lanes or (isinstance(columns, int) and columns % width):
        return _best_width(lanes, max(build.machine.target.level.tile_vectors, 3), columns)
    return width


def tile_height(build: Builder, width: int) -> int:
    level = build.machine.target.level
    return min(TILE_ROWS * level.tile_vectors * level.lanes // width, TILE_ROWS)


def _best_width(lanes: int, most_vectors: int, columns: Dim) -> int:
    """The widest that wastes little on spare columns. A narrow tile is slower for each column."""
    widths = [lanes * vectors for vectors in range(most_vectors, 0, -1)]
    if not isinstance(columns, int):
        return widths[0]
    return min(widths, key=lambda width: -(-columns // width) * (width + lanes // 2))


def _as_packed(panels: View, columns: Dim) -> Packed:
    *outer, _, depth, width = panels.shape
    assert isinstance(width, int)
    strides = (*panels.strides[:-3], 0, 4 * depth)
    return Packed(replace(panels, shape=(*outer, 1, columns), strides=strides), width)


def pack_constant(build: Builder, weights: Array, outer_rank: int, width: int) -> Packed:
    """`weights` is [*outer, *depth, columns], in any layout."""
    outer, depth, columns = (
        weights.shape[:outer_rank],
        weights.shape[outer_rank:-1],
        weights.shape[-1],
    )
    count = -(-columns // width)

    def make() -> Array:
        shape = (*outer, count, *depth, width)
        panels = aligned_bytes(4 * int(np.prod(shape))).view(FLOAT32).reshape(shape)
        for index, panel in enumerate(np.moveaxis(panels, outer_rank, 0)):
            part = weights[..., index * width : (index + 1) * width]
            panel[..., : part.shape[-1]], panel[..., part.shape[-1] :] = part, 0
        return panels

    buffer = Buffer("constant", array=build.machine.packed(weights, (outer_rank, width), make))
    return _as_packed(View.dense(buffer, FLOAT32, (*outer, count, product(depth), width)), columns)


def panels_of(build: Builder, source: View, width: int) -> Panels:
    """How to pack one of the matrices that are the last two axes of `source`."""
    depth, columns = source.shape[-2:]
    panel = replace(source, shape=(depth, columns), strides=(4 * width, 4))
    copy = build.routine(copy_routine(panel, source))
    return Panels(
        depth, columns, width, copy, [4 * width, source.strides[-2]], [4, source.strides[-1]]
    )


def pack_in_run(build: Builder, source: View, width: int) -> Packed:
    """`source` is [*outer, depth, columns]. What it repeats along an outer axis is packed once."""
    for axis in range(source.rank - 2):
        if source.strides[axis] == 0:
            source = source.narrowed(axis, 0, 1)
    *outer, depth, columns = source.shape
    count = ceil_div(columns, width)
    packed = _as_packed(build.empty(FLOAT32, (*outer, count, depth, width)), columns)
    grid = grid_of([packed.view, source])
    build.launch(pack, Packing(grid, panels_of(build, source, width)), product(outer) * count)
    return packed
