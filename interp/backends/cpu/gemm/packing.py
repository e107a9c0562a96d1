"""The right-hand operand of a product, packed into the panels that tiles read."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.allocation import aligned_bytes
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.elementwise.tiling import copy_microkernel, grid_of
from interp.backends.cpu.gemm.packing_kernel import Packing, Panels, pack
from interp.backends.cpu.target import TILE_ROWS
from interp.ir.dims import Dim, ceil_div, product
from interp.ir.dtypes import FLOAT32, Array
from interp.program.calls import Call, named
from interp.program.view import View


class Packed(NamedTuple):
    view: View
    """As [*outer, 1, columns]. The first column of each panel has that panel's address."""
    width: int
    panels: View
    """All of the memory, as [*outer, panel, depth, width]."""


def panel_width(build: Builder, columns: Dim) -> int:
    """One for tiles of `TILE_ROWS` rows."""
    level = build.processor.level
    return _best_width(level.lanes, level.tile_vectors, columns)


def filter_panel_width(build: Builder, columns: Dim) -> int:
    """As `panel_width`, but three vectors may take the place of two and one, in a lower tile."""
    lanes, width = build.lanes, panel_width(build, columns)
    if width == lanes or (isinstance(columns, int) and columns % width):
        return _best_width(lanes, max(build.processor.level.tile_vectors, 3), columns)
    return width


def tile_height(build: Builder, width: int) -> int:
    level = build.processor.level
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
    return Packed(replace(panels, shape=(*outer, 1, columns), strides=strides), width, panels)


def pack_constant(
    build: Builder,
    weights: Array | Call,
    shape: Sequence[Dim],
    order: Sequence[int],
    outer_rank: int,
    width: int,
) -> Packed:
    """Have linking pack weights that, in `shape` and `order`, are [*outer, *depth, columns]."""
    *leading, columns = (shape[axis] for axis in order)
    size = (*leading[:outer_rank], ceil_div(columns, width), product(leading[outer_rank:]), width)
    layout = tuple(shape), tuple(order), outer_rank, width
    return _as_packed(build.packed(FLOAT32, size, _panels, weights, *layout), columns)


@named
def _panels(
    weights: Array, shape: tuple[int, ...], order: tuple[int, ...], outer_rank: int, width: int
) -> Array:
    weights = weights.reshape(shape).transpose(order)
    *leading, columns = weights.shape
    size = (*leading[:outer_rank], -(-columns // width), *leading[outer_rank:], width)
    panels = aligned_bytes(4 * math.prod(size)).view(FLOAT32).reshape(size)
    for index, panel in enumerate(np.moveaxis(panels, outer_rank, 0)):
        part = weights[..., index * width : (index + 1) * width]
        panel[..., : part.shape[-1]], panel[..., part.shape[-1] :] = part, 0
    return panels


def panels_of(build: Builder, source: View, width: int) -> Panels:
    """How to pack one of the matrices that are the last two axes of `source`."""
    depth, columns = source.shape[-2:]
    panel = replace(source, shape=(depth, columns), strides=(4 * width, 4))
    copy = copy_microkernel(panel, source)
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
    build.launch(
        pack,
        Packing(grid, panels_of(build, source, width)),
        product(outer) * count,
        writes=[packed.panels],
    )
    return packed
