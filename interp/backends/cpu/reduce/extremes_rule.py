"""The range of a tensor, in one pass over it."""

from dataclasses import replace

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.elementwise.tiling import launch_blockwise, layouts_of
from interp.backends.cpu.reduce.extremes import MinMax
from interp.ir.dims import ceil_div
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.program.copies import dense, reshaped
from interp.program.rules import is_float32
from interp.program.view import View

_PIECE = 1 << 14


@rule("interp::MinMax", accepts=is_float32, several_outputs=True)
def _extremes(build: Builder, node: Node) -> list[View]:
    """Pieces of one length cover any size, since it does no harm that they overlap."""
    x = build.view(node.operands[0])
    x = dense(build, x.transposed(build.order(x)))
    count = ceil_div(x.size, _PIECE)
    step = x.size // count
    pieces = replace(x, shape=(count, x.size - (count - 1) * step), strides=(4 * step, 4))
    pairs = _of_lines(build, pieces)
    if count != 1:
        pairs = _of_lines(build, reshaped(build, pairs, (1, 2 * count)))
    return [reshaped(build, pairs.narrowed(1, side, 1), ()) for side in (0, 1)]


def _of_lines(build: Builder, lines: View) -> View:
    pairs = build.empty(FLOAT32, (lines.shape[0], 2))
    views = [*(pairs.narrowed(1, side, 1).broadcast(lines.shape) for side in (0, 1)), lines]
    launch_blockwise(build, MinMax(layouts_of(views)), views, whole_rows=True, writes=views[:2])
    return pairs
