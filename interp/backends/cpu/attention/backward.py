"""The backward pass of attention: its rule, its tiling and its kernel.

The scores are cut into tiles, each a band of queries by a band of keys. A tile adds to the
gradients of both its bands. So tiles are taken by wrapped diagonals, within which they share no
band, and no round of tasks spans two diagonals. Sums then have one order on any number of threads.
"""

import math
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.attention import forward, microkernels, operands
from interp.backends.cpu.attention.operands import SINKS, STARTS, STATS, Head, K, Q, V, Y
from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.kernel import (
    Address,
    Int64s,
    Size,
    call,
    copy_bytes,
    elements,
    helper,
    kernel,
    stack,
)
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate, zero_bytes
from interp.ir.dims import Shape
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.ops.nn.attention_gradient import DotProductAttentionGradient
from interp.program.calls import derive, named
from interp.program.view import View

_DY, _DQ, _DK, _DV, _DMASK, _DSINKS = range(operands.EXTRA, operands.EXTRA + 6)
_BLOCK_QUERIES, _BLOCK_KEYS = 64, 48  # The first is a multiple of every panel's width.
_PITCH = 4 * _BLOCK_QUERIES + 64
"""The pitch of matrices with a column for each query. The padding spreads them over cache sets."""
_MIN_BAND = 256
_WORK_RATIO = 3
"""The most multiplications for each one of the forward pass."""


@rule("interp::DotProductAttentionGradient", accepts=operands.are_float32, several_outputs=True)
def _attention_gradient(build: Builder, node: Node) -> list[View]:
    op, dy = node.op_as(DotProductAttentionGradient), build.view(node.operands[0])
    o = operands.gather(build, op, dy.shape[:-2], node.inputs[1:])
    y, stats = build.once(forward.launch_with_stats, o)
    shapes = [value.tensor.shape if value in build.read else None for value in node.outputs]
    shapes += [None] * 4
    dmask = dsinks = unused = o.scalars
    dq, dk, dv = (
        _zeroed(build, operands.empty_like(build, model, shape)) if shape else unused
        for model, shape in zip((o.q, o.k, o.v), shapes, strict=False)
    )
    mask_gradient: microkernels.MaskGradient = None
    if op.of_mask and shapes[3]:
        dmask = _key_major_zeros(build, shapes[3])
        mask_gradient = "by key" if dmask.shape[-2] == 1 else "by query"
    if o.options.has_sinks:
        dsinks = _key_major_zeros(build, (*dy.shape[:-1], 1))
    own = *operands.row_starts((dy, dq), (dk, dv)), dmask, dsinks
    grid, counts = (
        o.panel_grid(build, y, stats, *own),
        operands.vector_counts(build.processor.level),
    )
    layouts = operands.mask_layouts(grid)
    sizes = grid.matrices, grid.rows, grid.columns, o.k.shape[-1], o.v.shape[-1]
    tiling = derive(_tiling, 6, *sizes, build.lanes, build.target.threads)
    tasks, scratch, query_band, key_band, diagonal_tasks, per_round = tiling
    arguments = AttentionGradient(
        grid,
        y=_packers(y),
        dy=_packers(dy),
        q=_packers(o.q),
        k=_packers(o.k),
        v=Head.of(o.v),
        scalars=o.scalars,
        has_ranges=o.options.has_ranges,
        needs=_Needs(*(x is not unused for x in (dq, dk, dv, dmask))),
        sums_dmask=mask_gradient == "by key",
        query_band=query_band,
        key_band=key_band,
        diagonal_tasks=diagonal_tasks,
        lanes=build.lanes,
        widths=len(counts),
        gemm=[microkernels.StridedGemm(count) for count in counts],
        gemm_add=[microkernels.StridedGemm(count, adds=True) for count in counts],
        preprocess=microkernels.BackwardPreprocess(layouts[2], o.options),
        softmax_gradient=microkernels.SoftmaxGradient(layouts[:2], o.options, mask_gradient),
        add=microkernels.InPlaceAdd(),
    )
    grads = [view for view in (dq, dk, dv, dmask, dsinks) if view is not unused]
    build.launch(
        attention_gradient,
        arguments,
        tasks,
        scratch=scratch,
        round=per_round,
        reads=[o.q, o.k, o.v, dy, y, stats, *grads],
        writes=grads,
    )
    return [dq, dk, dv, *[dmask] * op.of_mask, dsinks]


def _zeroed(build: Builder, view: View) -> View:
    return build.compute(view, build.constant(np.zeros((), FLOAT32)))


def _key_major_zeros(build: Builder, shape: Shape) -> View:
    *outer, queries, keys = shape
    return _zeroed(build, build.empty(FLOAT32, (*outer, keys, queries)).moved(-2, -1))


@named
def _tiling(
    matrices: int, queries: int, keys: int, key_size: int, value_size: int, lanes: int, threads: int
) -> tuple[int, int, int, int, int, int]:
    """Return the tasks, the scratch bytes, both bands, and the tasks of a diagonal and a round."""
    down, across = _band_size(queries), _band_size(keys)
    length, diagonals = sorted((ceil_div(queries, down), ceil_div(keys, across)))
    most = operands.round_size(_WORK_RATIO * down * across * (key_size + value_size), threads)
    rounds = ceil_div(matrices * length, most)
    per_round = ceil_div(matrices * length, rounds)
    scratch = _scratch_layout(0, key_size, value_size, across, lanes).end
    return diagonals * rounds * per_round, scratch, down, across, rounds * per_round, per_round


def _band_size(length: int) -> int:
    """Return a size that grows with the root of `length`, to keep both levels of each sum short."""
    bands = ceil_div(length, max(_MIN_BAND, 2 * math.isqrt(length)))
    return _BLOCK_QUERIES * ceil_div(length, bands * _BLOCK_QUERIES)


class _Packers(NamedTuple):
    head: Head
    as_rows: Address
    as_columns: Address


def _packers(view: View) -> _Packers:
    return _Packers(Head.of(view), operands.packer(view), operands.packer(view.moved(-2, -1)))


class _Needs(NamedTuple):
    dq: Size
    dk: Size
    dv: Size
    dmask: Size


class AttentionGradient(NamedTuple):
    """The kernel's arguments. Lists hold `widths` microkernels, for 1, 2, 4... vectors."""

    grid: Grid
    y: _Packers
    dy: _Packers
    q: _Packers
    k: _Packers
    v: Head
    scalars: Address
    has_ranges: Size
    needs: _Needs
    sums_dmask: Size
    """Whether the mask's gradient is needed, and has a single row for all queries."""
    query_band: Size
    key_band: Size
    diagonal_tasks: Size
    """The tiles of one diagonal of all matrices, padded to whole rounds."""
    lanes: Size
    widths: Size
    gemm: Int64s
    gemm_add: Int64s
    preprocess: Address
    softmax_gradient: Address
    add: Address


class _Scratch(NamedTuple):
    """Addresses in scratch memory, and the pitches of rows that are padded to whole vectors."""

    k_pitch: int
    v_pitch: int
    ranges: int
    state: int
    q_columns: int
    y_columns: int
    dy_columns: int
    weights: int
    grads: int
    q_rows: int
    dy_rows: int
    dq: int
    k_rows: int
    dk: int
    dv: int
    dmask: int
    end: int


class _KeyBand(NamedTuple):
    """A tile's span of keys, and the matrices with a row for each, as an address and a pitch."""

    left: int
    right: int
    k: tuple[int, int]
    dk: tuple[int, int]
    dv: tuple[int, int]


@helper
def _scratch_layout(start: int, key_size: int, value_size: int, keys: int, lanes: int) -> _Scratch:
    k_pitch = 4 * lanes * ceil_div(key_size, lanes)
    v_pitch = 4 * lanes * ceil_div(value_size, lanes)
    state, q_columns = start + 2 * _PITCH, start + 6 * _PITCH
    y_columns = q_columns + key_size * _PITCH
    dy_columns = y_columns + value_size * _PITCH
    weights = dy_columns + value_size * _PITCH
    grads = weights + _BLOCK_KEYS * _PITCH
    q_rows = grads + _BLOCK_KEYS * _PITCH
    dy_rows = q_rows + _BLOCK_QUERIES * k_pitch
    dq = dy_rows + _BLOCK_QUERIES * v_pitch
    k_rows = dq + _BLOCK_QUERIES * k_pitch
    dk = k_rows + keys * k_pitch
    dv = dk + keys * k_pitch
    dmask = dv + keys * v_pitch
    return _Scratch(
        k_pitch, v_pitch, start, state, q_columns, y_columns, dy_columns, weights, grads,
        q_rows, dy_rows, dq, k_rows, dk, dv, dmask, dmask + 4 * keys,
    )  # fmt: skip


@kernel
def attention_gradient(a: AttentionGradient, task: int, scratch: int) -> int:
    grid = a.grid
    down, across = ceil_div(grid.rows, a.query_band), ceil_div(grid.columns, a.key_band)
    diagonal, place = divmod(task, a.diagonal_tasks)
    matrix, index = divmod(place, min(down, across))
    shifted = (index + diagonal) % max(down, across)
    row, column = (index, shifted) if down <= across else (shifted, index)
    if matrix < grid.matrices:
        _tile(a, matrix, row * a.query_band, column * a.key_band, scratch)
    return 0


@helper
def _tile(a: AttentionGradient, matrix: int, top: int, first_key: int, scratch: int) -> None:
    grid, at, k, v = a.grid, stack(), a.k.head, a.v
    bottom = min(top + a.query_band, grid.rows)
    locate(grid, matrix, top, 0, at)
    first, last = operands.keys_read(grid, at, STARTS, bottom - top)
    left, right = max(first, first_key), min(last, first_key + a.key_band)
    if left >= right:
        return
    keys = right - left
    s = _scratch_layout(scratch, k.size, v.size, keys, a.lanes)
    locate(grid, matrix, top, left, at)
    dk, dv = (at[_DK], grid.column_strides[_DK]), (at[_DV], grid.column_strides[_DV])
    # Copies pay only if several query blocks use them, or if rows need padding or cleaning.
    is_dense = k.stride == 4 and (s.k_pitch, s.v_pitch) == (4 * k.size, 4 * v.size)
    is_in_place = is_dense and grid.rows <= _BLOCK_QUERIES and not a.has_ranges
    band = _KeyBand(left, right, (at[K], k.pitch), dk, dv)
    if not is_in_place:
        band = _KeyBand(left, right, (s.k_rows, s.k_pitch), (s.dk, s.k_pitch), (s.dv, s.v_pitch))
        _pack_rows(a, a.k, at[K], keys, s.k_rows, s.k_pitch)
        zero_bytes(s.dk, s.dmask - s.dk)
    zero_bytes(s.dmask, 4 * keys)
    for row in range(top, bottom, _BLOCK_QUERIES):
        _query_block(a, s, band, matrix, row, min(_BLOCK_QUERIES, bottom - row))
    if not is_in_place:
        operands.call_2d(a.add, (dk[0], dk[1], 4), (s.dk, s.k_pitch, 4), keys * a.needs.dk, k.size)
        operands.call_2d(a.add, (dv[0], dv[1], 4), (s.dv, s.v_pitch, 4), keys * a.needs.dv, v.size)
    operands.call_2d(a.add, (at[_DMASK], 0, 4), (s.dmask, 0, 4), a.sums_dmask, keys)


@helper
def _query_block(
    a: AttentionGradient, s: _Scratch, band: _KeyBand, matrix: int, top: int, queries: int
) -> None:
    """Pass a block of queries over the keys of a tile."""
    grid, at, k, v = a.grid, stack(), a.k.head, a.v
    locate(grid, matrix, top, 0, at)
    first, last = operands.keys_read(grid, at, STARTS, queries)
    first, last = max(first, band.left), min(last, band.right)
    if first >= last:
        return
    _pack_queries(a, s, at, queries)
    for start in range(first, last, _BLOCK_KEYS):
        keys, offset = min(_BLOCK_KEYS, last - start), start - band.left
        locate(grid, matrix, top, start, at)
        weights, grads = (s.weights, _PITCH), (s.grads, _PITCH)
        key_block, value_block = (at[K], k.pitch, k.stride), (at[V], v.pitch, v.stride)
        _gemm(a, a.gemm, key_block, (s.q_columns, _PITCH), weights, (keys, k.size, queries))
        if a.needs.dq or a.needs.dk or a.needs.dmask:
            _gemm(a, a.gemm, value_block, (s.dy_columns, _PITCH), grads, (keys, v.size, queries))
        dmask = s.dmask + 4 * offset if a.sums_dmask else at[_DMASK]
        call(
            a.softmax_gradient, operands.masks(at), operands.masks(grid.column_strides),
            operands.masks(grid.row_strides), a.scalars, start, keys, queries, s.weights, s.grads,
            s.ranges, s.state, _PITCH, dmask, grid.column_strides[_DMASK],
        )  # fmt: skip
        if a.needs.dv:
            dy, dv = (s.dy_rows, s.v_pitch), _from_row(band.dv, offset)
            _gemm(a, a.gemm_add, (s.weights, _PITCH, 4), dy, dv, (keys, queries, v.size))
        if a.needs.dk:
            q, dk = (s.q_rows, s.k_pitch), _from_row(band.dk, offset)
            _gemm(a, a.gemm_add, (s.grads, _PITCH, 4), q, dk, (keys, queries, k.size))
        if a.needs.dq:
            rows, dq = _from_row(band.k, offset), (s.dq, s.k_pitch)
            _gemm(a, a.gemm_add, (s.grads, 4, _PITCH), rows, dq, (queries, keys, k.size))
    result = at[_DQ], grid.row_strides[_DQ], 4
    operands.call_2d(a.add, result, (s.dq, s.k_pitch, 4), queries * a.needs.dq, k.size)


@helper
def _from_row(matrix: tuple[int, int], row: int) -> tuple[int, int]:
    return matrix[0] + row * matrix[1], matrix[1]


@helper
def _pack_queries(a: AttentionGradient, s: _Scratch, at: Int64s, queries: int) -> None:
    """Pack all that a block reads for each query, and compute the block's state."""
    if queries % a.lanes:  # Subnormal numbers in unused lanes would be slow.
        zero_bytes(s.state, s.weights - s.state)
    if a.has_ranges:
        operands.pack_ranges(a.grid, at, queries, s.ranges, _PITCH)
    copy_bytes(s.state, at[STATS], 4 * queries)
    copy_bytes(s.state + _PITCH, at[STATS] + 4 * a.grid.rows, 4 * queries)
    _pack_columns(a.q, at[Q], queries, s.q_columns)
    _pack_columns(a.y, at[Y], queries, s.y_columns)
    _pack_columns(a.dy, at[_DY], queries, s.dy_columns)
    _pack_rows(a, a.q, at[Q], queries, s.q_rows, s.k_pitch)
    _pack_rows(a, a.dy, at[_DY], queries, s.dy_rows, s.v_pitch)
    zero_bytes(s.dq, queries * s.k_pitch)
    y, dy = s.y_columns, s.dy_columns
    call(a.preprocess, s.state, _PITCH, queries, y, dy, a.v.size, at[SINKS], at[_DSINKS])


@helper
def _pack_columns(x: _Packers, origin: int, count: int, target: int) -> None:
    source = origin, x.head.stride, x.head.pitch
    operands.call_2d(x.as_columns, (target, _PITCH, 4), source, x.head.size, count)


@helper
def _pack_rows(
    a: AttentionGradient, x: _Packers, origin: int, count: int, target: int, pitch: int
) -> None:
    """Pack tokens as rows. With key ranges, zero NaN and infinity, which survive a weight of 0."""
    if 4 * x.head.size < pitch:
        zero_bytes(target, count * pitch)
    source = origin, x.head.pitch, x.head.stride
    operands.call_2d(x.as_rows, (target, pitch, 4), source, count, x.head.size)
    if a.has_ranges and not operands.abs_max(x.head, origin, count) < math.inf:
        packed = elements(target, np.float32)
        for i in range(count * pitch // 4):
            if not math.isfinite(packed[i]):
                packed[i] = 0


@helper
def _gemm(
    a: AttentionGradient,
    gemms: Int64s,
    left: tuple[int, int, int],
    right: tuple[int, int],
    result: tuple[int, int],
    sizes: tuple[int, int, int],
) -> None:
    """Multiply two matrices, each an address and its strides. `sizes` are M, K and N."""
    m, k, n = sizes
    column, index = 0, a.widths - 1
    while column < n:
        while column + (a.lanes << index) >= n + a.lanes:
            index -= 1
        panel, acc = right[0] + 4 * column, result[0] + 4 * column
        call(gemms[index], left[0], m, left[1], k, left[2], panel, right[1], acc, result[1], 0)
        column += a.lanes << index
