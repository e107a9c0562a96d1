"""How many threads share a line of a tensor. Only the speed depends on it."""

from typing import NamedTuple

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.structs import Struct
from interp.ir.dims import Dim, ceil_div

THREADS = 256
FULL_CARD = 1 << 17
"""About as many threads as keep a large card busy."""
_WARP = 32


class Team(NamedTuple):
    lanes: int
    across: bool
    """Whether neighbouring threads take neighbouring lines."""

    @property
    def struct(self) -> Struct:
        return Struct("Team", [THREADS, self.lanes, self.across])

    def blocks(self, lines: Dim) -> Dim:
        return ceil_div(lines, THREADS // self.lanes)


def team_for(build: Builder, lines: Dim, packs: Dim, *, across: bool) -> Team:
    count, length = build.estimate(lines), build.estimate(packs)
    if length <= 4 or (across and (length < 16 or count >= FULL_CARD)):
        return Team(1, across=False)
    if across and count >= _WARP // 2:
        return Team(THREADS // _WARP, across=True)
    if length > 32 * _WARP or (length > 4 * _WARP and count * _WARP < FULL_CARD):
        return Team(THREADS, across=False)
    return Team(_WARP if length > _WARP else 8, across=False)
