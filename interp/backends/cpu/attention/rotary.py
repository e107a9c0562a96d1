"""The rotation of a rotary embedding, as one step."""

from interp.backends.cpu.attention.operands import empty_like
from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.emit import Code, Span
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.block import Row
from interp.backends.cpu.elementwise.tiling import as_matrices, launch_blockwise, layouts_of
from interp.backends.cpu.reduce.rows import RowMicrokernel
from interp.ir.graph import Node
from interp.ops.nn.rotary import RotatePairs
from interp.program.copies import dense_copy
from interp.program.rules import is_float32
from interp.program.view import View


@rule("interp::RotatePairs", accepts=is_float32)
def _rotate_pairs(build: Builder, node: Node) -> View:
    x, cos, sin = map(build.view, node.operands)
    x = x if x.is_adjacent(-1) else dense_copy(build, x)
    y, size, pairs = empty_like(build, x, x.shape), x.shape[-1], cos.shape[-1]
    rotated, source = (view.narrowed(-1, 0, 2 * pairs) for view in (y, x))
    operands = y.narrowed(-1, 0, pairs), x.narrowed(-1, 0, pairs), cos, sin
    order = [*(axis for axis in build.order(y) if axis != y.rank - 1), y.rank - 1]
    aligned = [view.broadcast(operands[0].shape).transposed(order) for view in operands]
    views = as_matrices(aligned, keep=1)
    microkernel = Rotation(layouts_of(views), node.op_as(RotatePairs).interleaved)
    launch_blockwise(
        build, microkernel, views, cost=2, whole_rows=True, reads=[source], writes=[rotated]
    )
    if size != 2 * pairs:
        build.compute(*(view.narrowed(-1, 2 * pairs, size - 2 * pairs) for view in (y, x)))
    return y


class Rotation(RowMicrokernel):
    """`RotatePairs`. A row has a column for each pair, so `y` and `x` are twice as long."""

    opt_level = 1
    interleaved: bool

    def emit_row(self, code: Code, count: Num, y: Row, x: Row, cos: Row, sin: Row) -> None:
        for span in code.spans(count):
            lanes, c, s = span.lanes, cos[span], sin[span]
            if self.interleaved:
                both = Span(code, span.start * 2, 2 * lanes, span.count and span.count * 2)
                pairs = x[both]
                a, b = (pairs.shuffle(pairs, [*range(side, 2 * lanes, 2)]) for side in range(2))
                zipped = [lane + side * lanes for lane in range(lanes) for side in range(2)]
                y[both] = (a * c - b * s).shuffle(a * s + b * c, zipped)
            else:
                second = Span(code, span.start + count, lanes, span.count)
                a, b = x[span], x[second]
                y[span], y[second] = a * c - b * s, a * s + b * c
