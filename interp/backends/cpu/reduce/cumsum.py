"""CumSum."""

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.emit import Code, Variable
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel, column_spans
from interp.backends.cpu.elementwise.tiling import as_matrices, launch_blockwise, layouts_of
from interp.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, is_float
from interp.ir.graph import Node
from interp.ops.reduction.cumulative import CumSum
from interp.program.view import View


def _is_supported(node: Node) -> bool:
    x, axis = node.operands
    return axis.constant is not None and x.tensor.dtype in (FLOAT32, FLOAT64, INT32, INT64)


@rule("CumSum", accepts=_is_supported)
def _cumsum(build: Builder, node: Node) -> View:
    op, x = node.op_as(CumSum), build.view(node.operands[0])
    axis = build.typical(node.operands[1].tensor.as_shape()[0]) % x.rank
    result, length = build.empty_for(node.outputs[0], like=[x]), x.shape[axis]
    others = [other for other in build.order(result) if other != axis and x.shape[other] != 1]
    views = [v.narrowed(axis, length - 1, length, -1) if op.reverse else v for v in (result, x)]
    if others:  # The summed axis runs down the rows, and the fastest other one along them.
        views = [view.transposed([*others[:-1], axis, others[-1]]) for view in views]
    else:
        views = [view.restrided((length, 1), (view.strides[axis], 0)) for view in views]
    microkernel = RunningSum(layouts_of(views), op.exclusive, has_one_column=not others)
    launch_blockwise(build, microkernel, as_matrices(views, keep=2), whole_columns=True)
    return result


class RunningSum(BlockMicrokernel):
    """The cumulative sum down each column. Floats are summed in float64."""

    exclusive: bool
    has_one_column: bool

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        dtype = self.layouts[0].dtype
        wide = FLOAT64 if is_float(dtype) else dtype
        for span in column_spans(code, columns, self.has_one_column):
            total = Variable(code.number(0, wide, span.lanes))
            for index in code.range(0, rows):
                result, x = block.row(index)
                before = total.value
                total.value = before + x[span].astype(wide)
                result[span] = (before if self.exclusive else total.value).astype(dtype)
