"""Matrix products."""

from dataclasses import replace

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.gemm.gemv import FewRowsTile
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel
from interp.backends.cpu.gemm.packing import Packed, pack_constant, pack_in_run, panel_width
from interp.backends.cpu.gemm.tiling import FEW_ROWS, GemmProblem, launch_gemm, matrix_rows
from interp.ir.dims import at_least, product
from interp.ir.graph import Node, Value
from interp.program.copies import dense_copy, reshaped
from interp.program.expressions import Epilogue
from interp.program.rules import is_float32
from interp.program.view import View

_TALL = 32


def _packed(build: Builder, b: Value) -> Packed:
    is_vector = b.tensor.rank == 1
    width = panel_width(build, 1 if is_vector else b.tensor.shape[-1])
    if (weights := build.weights(b)) is not None:
        shape = (*b.tensor.shape, 1) if is_vector else b.tensor.shape
        return pack_constant(build, weights, shape, range(len(shape)), len(shape) - 2, width)
    view = build.view(b)
    return pack_in_run(build, reshaped(build, view, (view.size, 1)) if is_vector else view, width)


@rule("MatMul", kind="anchor", accepts=is_float32)
def _matmul(build: Builder, node: Node, epilogue: Epilogue) -> View:
    c = contraction_of(build, node, keep_batch=_is_batch_dear(build, node, epilogue))
    a = node.operands[0].tensor
    if a.rank == 1 or not at_least(a.shape[-2], FEW_ROWS + 1):
        c = replace(c, few_rows_tile=FewRowsTile(c.weights.width, FEW_ROWS))
    return launch_gemm(build, c, epilogue, "matmul")


def _is_batch_dear(build: Builder, node: Node, epilogue: Epilogue) -> bool:
    """Whether one tall matrix would take a copy, of matrices that are tall enough as they are."""
    a, shape = build.view(node.operands[0]), node.outputs[0].tensor.shape
    if a.rank < 3 or node.operands[1].tensor.rank < 2 or build.estimate(a.shape[-2]) < _TALL:
        return False
    views = [a, *(view.broadcast(shape) for view in epilogue.operands)]
    return not all(view.reshaped((product(view.shape[:-1]), view.shape[-1])) for view in views)


def contraction_of(build: Builder, node: Node, *, keep_batch: bool = False) -> GemmProblem:
    """Where all of a batch meets the same weights, it becomes one tall matrix."""
    a, weights = build.view(node.operands[0]), _packed(build, node.operands[1])
    shape, depth, columns = node.outputs[0].tensor.shape, a.shape[-1], weights.view.shape[-1]
    if not a.is_adjacent(-1):
        a = dense_copy(build, a)
    a = a.broadcast((1, depth)) if a.rank == 1 else a
    outer = shape[: max(a.rank, weights.view.rank) - 2]
    if not keep_batch and all(dim == 1 for dim in weights.view.shape[:-2]):
        a = a.broadcast((*outer, *a.shape[-2:]))  # The batch may come from weights that repeat.
        a, outer = reshaped(build, a, (product(a.shape[:-1]), depth)), ()
        weights = weights._replace(
            view=replace(weights.view, shape=(1, columns), strides=weights.view.strides[-2:])
        )
    return GemmProblem(
        GemmMicrokernel(weights.width // build.lanes),
        input=a,
        source=a.narrowed(-2, 0, 1).narrowed(-1, 0, 1),
        windows=matrix_rows(a.strides[-2]),
        depth=depth,
        weights=weights,
        shape=shape,
        order=range(len(shape)),
        arrange=lambda view: reshaped(build, view, (*outer, a.shape[-2], columns)),
    )
