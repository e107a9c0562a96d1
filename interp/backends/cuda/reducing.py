"""Steps that reduce the last axes of a view."""

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.structs import Struct, pack_width, space, tensor, total_of
from interp.backends.cuda.teams import FULL_CARD, THREADS, team_for
from interp.ir.dims import Dim, ceil_div, minimum, product
from interp.ir.guards import assume_at_least
from interp.program.view import View

_PACKS_PER_LANE = 16
_MIN_PIECES = 4
"""Fewer do not pay for the second launch."""


def reduce_into(
    build: Builder, combine: str, result: View, x: View, divisor: Dim, *, may_split: bool = True
) -> None:
    """Over the axes of `x` that follow the result's. A few long lines are dealt out in pieces."""
    kept, width = result.rank, pack_width(x)
    along = (*x.shape[kept:-1], x.shape[-1] // width)
    across = kept > 0 and not x.is_adjacent(-1) and x.is_adjacent(kept - 1)
    team = team_for(result.size, product(along), across=across)
    pieces = minimum(
        ceil_div(product(along), team.lanes * _PACKS_PER_LANE),
        ceil_div(FULL_CARD, team.lanes * result.size),
    )
    is_split = may_split and assume_at_least(pieces, _MIN_PIECES)
    shape = (pieces if is_split else 1, *result.shape)
    totals = build.empty(total_of(x.dtype), shape) if is_split else result.broadcast(shape)
    stored, loaded = tensor(totals), tensor(x.broadcast((1, *x.shape)), width)
    parameters = [combine, team.struct, width, len(shape), len(along), stored, loaded]
    fields = space(shape), space(along), 1 if is_split else divisor, stored, loaded
    build.launch(
        "reduce",
        Struct("Reduce", parameters, *fields),
        team.blocks(totals.size),
        THREADS,
        writes=[totals],
    )
    if is_split:
        reduce_into(build, combine, result, totals.moved(0, -1), divisor, may_split=False)
