"""How many threads share a line of a tensor."""

from typing import NamedTuple

from interp.backends.cuda.structs import Struct
from interp.ir.dims import Dim, ceil_div
from interp.ir.guards import assume_at_least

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


def team_for(lines: Dim, packs: Dim, *, across: bool) -> Team:
    """Choose by guards, since the order of a sum, and so its last bits, follow from the choice."""
    if not assume_at_least(packs, 5):
        return Team(1, across=False)
    if across and (not assume_at_least(packs, 16) or assume_at_least(lines, FULL_CARD)):
        return Team(1, across=False)
    if across and assume_at_least(lines, _WARP // 2):
        return Team(THREADS // _WARP, across=True)
    if not assume_at_least(packs, 4 * _WARP + 1):
        return Team(_WARP if assume_at_least(packs, _WARP + 1) else 8, across=False)
    is_long = assume_at_least(packs, 32 * _WARP + 1)
    return Team(THREADS if is_long or assume_at_least(FULL_CARD, lines * _WARP) else _WARP, False)
