"""Products of floats with weights that are quantised in blocks, and stay so in memory."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.kernels.windows import Travel
from interp.backends.cpu.memory import aligned_bytes
from interp.backends.cpu.products import Contraction, Finish, launch_product, matrix_rows
from interp.backends.cpu.routines.blocked import PANEL_VECTORS, BlockedTile
from interp.backends.cpu.weights import Packed
from interp.backends.cpu.words import padded
from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32, UINT8, Array
from interp.lowering.copies import reshaped
from interp.lowering.view import Buffer, View

LEAST_BLOCK = 16
"""Blocks are multiples of this, which is whole words for codes of 2 bits."""
_LONGEST_BLOCK = 128


class BlockedWeights(NamedTuple):
    """A [depth, columns] matrix of `(code - zero) * scale`, with unsigned codes."""

    source: Array
    """The constant that the codes come from."""
    octets: Callable[[], Array]
    """Gives [columns, bytes]. Codes are packed from the lowest bit up, and may stop short."""
    bits: int
    depth: int
    block_size: int
    scales: Array
    """[columns, blocks], as are the zeros."""
    zeros: Array


def launch_blocked(build: Builder, a: View, weights: BlockedWeights, finish: Finish) -> View:
    block = math.gcd(weights.block_size, _LONGEST_BLOCK)
    blocks, columns = -(-weights.depth // block), len(weights.scales)
    tile = BlockedTile(weights.bits, bool((weights.zeros != 1 << (weights.bits - 1)).any()))
    shape, rows = (*a.shape[:-1], columns), product(a.shape[:-1])
    a = reshaped(build, a, (rows, weights.depth))
    if weights.depth % block or not a.is_adjacent(1):
        a = padded(build, a, a.shape, [(0, 0), (0, -weights.depth % block)])
    panels = _panels(build, weights, tile, block)
    *_, depth, width = panels.shape
    packed = View(Buffer("constant", array=panels), FLOAT32, (1, columns), (0, 4 * blocks * depth))
    windows = matrix_rows(0)._replace(
        is_matrix=False,
        x=Travel(count=rows, step=1, start=0, size=rows, reach=0, stride=a.strides[0]),
        taps=blocks,
        tap_offsets=[4 * block * index for index in range(blocks)],
        tap_positions=[0] * (3 * blocks),
    )
    contraction = Contraction(
        tile,
        source=replace(a, shape=(1, 1)),
        windows=windows,
        depth=depth,
        weights=Packed(packed, width),
        shape=shape,
        order=range(len(shape)),
        arrange=lambda view: reshaped(build, view, (rows, columns)),
    )
    return launch_product(build, contraction, finish, f"matmul of {weights.bits}-bit weights")


def _panels(build: Builder, weights: BlockedWeights, tile: BlockedTile, block: int) -> Array:
    """As [panel, block, row, column], with the rows that `BlockedTile` describes."""
    width, middle = PANEL_VECTORS * build.machine.target.lanes, 1 << (weights.bits - 1)
    header = [weights.scales, weights.zeros.astype(FLOAT32) - middle][: 1 + tile.has_zeros]
    header = [np.ascontiguousarray(x, FLOAT32) for x in header]

    def make() -> Array:
        blocks, octets = -(-weights.depth // block), weights.octets()
        owners = np.arange(blocks) * block // weights.block_size
        signs = sum(middle << shift for shift in range(0, 8, weights.bits))
        length = block * weights.bits // 8
        shape = (-(-len(octets) // width), blocks, len(header) + length // 4, width)
        panels = aligned_bytes(4 * math.prod(shape)).view(FLOAT32).reshape(shape)
        for left, panel in zip(range(0, len(octets), width), panels, strict=True):
            part = octets[left : left + width, : blocks * length]
            signed = np.zeros((len(part), blocks * length), UINT8)
            signed[:, : part.shape[1]] = part ^ signs
            rows = [x[left : left + width, owners, None] for x in header]
            rows.append(signed.view(FLOAT32).reshape(len(part), blocks, -1))
            panel[..., : len(part)] = np.concatenate(rows, axis=2).transpose(1, 2, 0)
            panel[..., len(part) :] = 0
        return panels

    digests = [hashlib.sha256(x.data).digest() for x in header]
    layout = tile, weights.depth, weights.block_size, header[0].shape, width, *digests
    return build.machine.packed(weights.source, layout, make)
