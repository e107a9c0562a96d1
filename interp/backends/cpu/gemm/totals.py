"""Running totals in float64, which take over from the float32 sums of a long product.

Sums are rows of float32 that lie `pitch` bytes apart. Their totals lie twice as far apart.
"""

import numpy as np

from interp.backends.cpu.codegen.kernel import elements, helper

CHUNKS_PER_CARRY = 32
"""A tile sums a chunk from 0 and adds that to the sums. After this many, the sums are carried."""


@helper
def carry(sums: int, totals: int, pitch: int, rows: int, columns: int, is_first: bool) -> None:
    """Add the sums to their totals, or start the totals with them."""
    for row in range(rows):
        part = elements(sums + row * pitch, np.float32)
        total = elements(totals + 2 * row * pitch, np.float64)
        for i in range(columns):
            total[i] = part[i] + (0.0 if is_first else total[i])


@helper
def settle(sums: int, totals: int, pitch: int, rows: int, columns: int) -> None:
    """Add the totals to the last sums."""
    for row in range(rows):
        part = elements(sums + row * pitch, np.float32)
        total = elements(totals + 2 * row * pitch, np.float64)
        for i in range(columns):
            part[i] += total[i]
