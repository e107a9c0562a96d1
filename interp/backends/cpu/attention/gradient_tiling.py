"""The steps of attention's backward pass."""

import math
from collections.abc import Sequence

import numpy as np

from interp.backends.cpu.attention.gradient_kernel import (
    GROUP_QUERIES,
    AttentionGradient,
    Needs,
    Packing,
    attention_gradient,
    scratch_layout,
)
from interp.backends.cpu.attention.gradient_microkernels import (
    Adding,
    MaskGradient,
    QueryState,
    ScoreGradients,
)
from interp.backends.cpu.attention.microkernels import StridedTiles
from interp.backends.cpu.attention.tiling import (
    Operands,
    by_key,
    by_query,
    empty_like,
    heads_of,
    launch_forward,
    packing,
    panel_operands,
    round_size,
    term_layouts,
    vector_counts,
)
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.ir.dims import Shape
from interp.ir.dtypes import FLOAT32
from interp.program.calls import derive, named
from interp.program.view import View

_MIN_BAND = 256
_PRODUCTS = 3
"""The backward pass multiplies at most this many times as much as the forward pass."""


def launch_gradient(
    build: Builder, o: Operands, dy: View, shapes: Sequence[Shape | None], *, of_mask: bool
) -> list[View]:
    """Return the results of `DotProductAttentionGradient`. One without a shape is not computed."""
    forward = launch_forward(build, o, for_gradient=True)
    shapes, unused = [*shapes, *[None] * 5], o.numbers
    dq, dk, dv = (
        _zeroed(build, empty_like(build, model, shape)) if shape else unused
        for model, shape in zip((o.q, o.k, o.v), shapes, strict=False)
    )
    dmask = dsinks = unused
    mask_gradient: MaskGradient = None
    if of_mask and shapes[3]:
        dmask = _zeroed(build, _with_adjacent_queries(build, shapes[3]))
        mask_gradient = "by key" if dmask.shape[-2] == 1 else "by query"
    if o.scoring.has_sinks:
        dsinks = _zeroed(build, _with_adjacent_queries(build, (*dy.shape[:-1], 1)))
    own = by_query(dy), by_query(dq), by_key(dk), by_key(dv), dmask, dsinks
    views = o.on_grid(*panel_operands(build, o, forward), *own)
    g, (*layouts, sinks), counts = grid_of(views), term_layouts(views), vector_counts(build)
    lanes = build.lanes
    sizes = g.matrices, g.rows, g.columns, o.k.shape[-1], o.v.shape[-1]
    tiling = derive(_tiling, 6, *sizes, lanes, build.target.threads)
    tasks, scratch, query_band, key_band, per_diagonal, per_round = tiling
    arguments = AttentionGradient(
        g,
        y=_packing(build, forward.result),
        dy=_packing(build, dy),
        queries=_packing(build, o.q),
        keys=_packing(build, o.k),
        values=heads_of(build, o.v),
        numbers=o.numbers,
        has_ranges=o.scoring.has_ranges,
        needs=Needs(*(x is not unused for x in (dq, dk, dv, dmask))),
        sums_mask_gradient=mask_gradient == "by key",
        query_band=query_band,
        key_band=key_band,
        diagonal_tasks=per_diagonal,
        lanes=lanes,
        kinds=len(counts),
        tiles=[StridedTiles(count) for count in counts],
        adding_tiles=[StridedTiles(count, adds=True) for count in counts],
        query_state=QueryState(sinks, o.scoring),
        score_gradients=ScoreGradients(tuple(layouts), o.scoring, mask_gradient),
        add=Adding(),
    )
    sums = [view for view in (dq, dk, dv, dmask, dsinks) if view is not unused]
    reads = [*o[:3], dy, *filter(None, forward), *sums]
    build.launch(
        attention_gradient,
        arguments,
        tasks,
        scratch=scratch,
        round=per_round,
        reads=reads,
        writes=sums,
    )
    return [dq, dk, dv, *[dmask] * of_mask, dsinks]


def _with_adjacent_queries(build: Builder, shape: Shape) -> View:
    *outer, queries, keys = shape
    return build.empty(FLOAT32, (*outer, keys, queries)).moved(-2, -1)


def _zeroed(build: Builder, view: View) -> View:
    return build.compute(view, build.constant(np.zeros((), FLOAT32)))


def _packing(build: Builder, view: View) -> Packing:
    return Packing(heads_of(build, view), packing(build, view), packing(build, view.moved(-2, -1)))


@named
def _tiling(
    matrices: int, queries: int, keys: int, key_size: int, value_size: int, lanes: int, threads: int
) -> tuple[int, int, int, int, int, int]:
    """Return the tasks, the scratch bytes, both bands, and the tasks of a diagonal and a round."""
    down, across = _band(queries), _band(keys)
    length, diagonals = sorted((ceil_div(queries, down), ceil_div(keys, across)))
    most = round_size(_PRODUCTS * down * across * (key_size + value_size), threads)
    rounds = ceil_div(matrices * length, most)
    per_round = ceil_div(matrices * length, rounds)
    scratch = scratch_layout(0, key_size, value_size, across, lanes).end
    return diagonals * rounds * per_round, scratch, down, across, rounds * per_round, per_round


def _band(length: int) -> int:
    """Bands grow with the root of the length, which keeps both levels of each sum short."""
    bands = ceil_div(length, max(_MIN_BAND, 2 * math.isqrt(length)))
    return GROUP_QUERIES * ceil_div(length, bands * GROUP_QUERIES)
