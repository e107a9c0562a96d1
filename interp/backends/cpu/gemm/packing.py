"""Packing B into panels of NR columns: by linking if it is constant, and else by a kernel."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.allocation import aligned_bytes
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.kernel import Address, Int64s, Size, call, elements, kernel, stack
from interp.backends.cpu.elementwise.kernel import Grid, locate
from interp.backends.cpu.elementwise.tiling import copy_microkernel, grid_of
from interp.ir.dims import Dim, ceil_div, product
from interp.ir.dtypes import FLOAT32, Array
from interp.program.calls import Call, named
from interp.program.view import View


class PackedMatrix(NamedTuple):
    view: View
    """[*outer, 1, N], where a panel's first column has that panel's address."""
    nr: int
    panels: View
    """All of the memory, as [*outer, panel, K, NR]."""


def _as_matrix(panels: View, n: Dim, nr: int) -> PackedMatrix:
    *outer, _, k, _ = panels.shape
    view = panels.restrided((*outer, 1, n), (*panels.strides[:-3], 0, 4 * k))
    return PackedMatrix(view, nr, panels)


def pack_constant(
    build: Builder,
    weights: Array | Call,
    shape: Sequence[Dim],
    order: Sequence[int],
    outer_rank: int,
    nr: int,
) -> PackedMatrix:
    """Have linking pack weights that, in `shape` and `order`, are [*outer, *axes of K, N]."""
    *leading, n = (shape[axis] for axis in order)
    size = (*leading[:outer_rank], ceil_div(n, nr), product(leading[outer_rank:]), nr)
    layout = tuple(shape), tuple(order), outer_rank, nr
    return _as_matrix(build.packed(FLOAT32, size, _panels, weights, *layout), n, nr)


@named
def _panels(
    weights: Array, shape: tuple[int, ...], order: tuple[int, ...], outer_rank: int, nr: int
) -> Array:
    weights = weights.reshape(shape).transpose(order)
    *leading, n = weights.shape
    size = (*leading[:outer_rank], -(-n // nr), *leading[outer_rank:], nr)
    panels = aligned_bytes(4 * math.prod(size)).view(FLOAT32).reshape(size)
    for index, panel in enumerate(np.moveaxis(panels, outer_rank, 0)):
        part = weights[..., index * nr : (index + 1) * nr]
        panel[..., : part.shape[-1]], panel[..., part.shape[-1] :] = part, 0
    return panels


def pack_at_run_time(build: Builder, b: View, nr: int) -> PackedMatrix:
    """Add a step that packs `b`, [*outer, K, N]. A matrix that is broadcast is packed once."""
    for axis in range(b.rank - 2):
        if b.strides[axis] == 0:
            b = b.narrowed(axis, 0, 1)
    *outer, k, n = b.shape
    count = ceil_div(n, nr)
    packed = _as_matrix(build.empty(FLOAT32, (*outer, count, k, nr)), n, nr)
    copy = copy_microkernel(b.restrided((k, n), (4 * nr, 4)), b)
    strides = [4 * nr, b.strides[-2]], [4, b.strides[-1]]
    arguments = _PackArguments(grid_of([packed.view, b]), k, n, nr, count, copy, *strides)
    build.launch(pack, arguments, product(outer) * count, writes=[packed.panels])
    return packed


class _PackArguments(NamedTuple):
    grid: Grid
    """The packed matrices and their sources."""
    k: Size
    n: Size
    nr: Size
    panels: Size
    copy: Address
    row_strides: Int64s
    column_strides: Int64s


@kernel
def pack(p: _PackArguments, task: int, scratch: int) -> int:
    """Pack one panel. Columns beyond N are zeroed, since stray subnormals would slow the GEMM."""
    matrix, index = divmod(task, p.panels)
    left, addresses = index * p.nr, stack()
    n = min(p.nr, p.n - left)
    locate(p.grid, matrix, 0, 0, addresses)
    addresses[0] += 4 * left * p.k
    addresses[1] += left * p.column_strides[1]
    if n < p.nr:
        panel = elements(addresses[0], np.float32)
        for i in range(p.k * p.nr):
            panel[i] = 0
    call(p.copy, addresses, p.row_strides, p.column_strides, p.k, n)
    return 0
