"""Where the rows of a tile lie: in a matrix, or under the taps of a sliding window."""

from typing import NamedTuple

from interp.backends.cpu.codegen.kernel import Address, Int64s, Size, helper
from interp.backends.cpu.target import TILE_ROWS


class WindowAxis(NamedTuple):
    """The window's way along one axis."""

    count: Size
    step: Size
    start: Size
    """The position of the first window's first tap. Padding makes it negative."""
    size: Size
    reach: Size
    """From a window's first tap to its last."""
    stride: Size
    """The bytes from one position to the next."""


class Indirection(NamedTuple):
    """Row numbers count through images, then z, y and x."""

    is_matrix: Size
    """Whether row `r` is simply `r * image_stride` bytes on."""
    image_stride: Size
    z: WindowAxis
    y: WindowAxis
    x: WindowAxis
    taps: Size
    tap_offsets: Int64s
    tap_positions: Int64s
    """z, y and x of each tap within the window."""
    padding: Address
    """A row to read for the taps that fall outside."""


@helper
def _is_inside(axis: WindowAxis, first: int, last: int) -> bool:
    return first >= 0 and last < axis.size


@helper
def fill_indirection(
    w: Indirection, origin: int, row: int, rows: int, first_tap: int, taps: int, table: Int64s
) -> int:
    """The addresses that a tile reads: [taps, TILE_ROWS]. Spare rows are not to be read.

    Returns how many of the following rows `shift_indirection` can reach.
    """
    if w.is_matrix:
        for r in range(TILE_ROWS):
            table[r] = origin + (row + min(r, rows - 1)) * w.image_stride
        return 1 << 62
    line, column = divmod(row, w.x.count)
    r, x, is_regular = 0, 0, column + rows <= w.x.count
    while r < rows:
        plane, y = divmod(line, w.y.count)
        image, z = divmod(plane, w.z.count)
        z, y = w.z.start + z * w.z.step, w.y.start + y * w.y.step
        base = origin + image * w.image_stride + z * w.z.stride + y * w.y.stride
        line_inside = _is_inside(w.z, z, z + w.z.reach) and _is_inside(w.y, y, y + w.y.reach)
        while r < rows and column < w.x.count:
            x = w.x.start + column * w.x.step
            for tap in range(taps):
                table[tap * TILE_ROWS + r] = base + x * w.x.stride + w.tap_offsets[first_tap + tap]
            if not (line_inside and _is_inside(w.x, x, x + w.x.reach)):
                is_regular = False
                for tap in range(taps):
                    if not _meets_input(w, first_tap + tap, z, y, x):
                        table[tap * TILE_ROWS + r] = w.padding
            r, column = r + 1, column + 1
        if is_regular:
            return min((w.x.size - 1 - w.x.reach - x) // w.x.step, w.x.count - column)
        line, column = line + 1, 0
    return 0


@helper
def shift_indirection(w: Indirection, rows: int, taps: int, table: Int64s) -> None:
    """Move on by that many rows."""
    distance = rows * (w.image_stride if w.is_matrix else w.x.step * w.x.stride)
    for tap in range(taps):
        for r in range(TILE_ROWS):
            table[tap * TILE_ROWS + r] += distance


@helper
def _meets_input(w: Indirection, tap: int, z: int, y: int, x: int) -> bool:
    z, y, x = (
        z + w.tap_positions[3 * tap],
        y + w.tap_positions[3 * tap + 1],
        x + w.tap_positions[3 * tap + 2],
    )
    return _is_inside(w.z, z, z) and _is_inside(w.y, y, y) and _is_inside(w.x, x, x)
