"""The rule for MatMul."""

from dataclasses import replace

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.gemm.microkernels import GEMV_ROWS
from interp.backends.cpu.gemm.packing import PackedMatrix, pack_at_run_time, pack_constant
from interp.backends.cpu.gemm.tiling import GemmProblem, choose_nr, launch_gemm, matrix_rows
from interp.ir.dims import at_least, product
from interp.ir.graph import Node, Value
from interp.program.copies import dense_copy, reshaped
from interp.program.expressions import Epilogue
from interp.program.rules import is_float32
from interp.program.view import View

_TALL = 32
"""The M from which the matrices of a batch are not worth a copy that flattens them into one."""


@rule("MatMul", kind="anchor", accepts=is_float32)
def _matmul(build: Builder, node: Node, epilogue: Epilogue) -> View:
    problem = matmul_problem(build, node, keep_batch=_should_keep_batch(build, node, epilogue))
    a = node.operands[0].tensor
    may_be_gemv = a.rank == 1 or not at_least(a.shape[-2], GEMV_ROWS + 1)
    return launch_gemm(build, replace(problem, may_be_gemv=may_be_gemv), epilogue, "matmul")


def _should_keep_batch(build: Builder, node: Node, epilogue: Epilogue) -> bool:
    """Return whether the matrices are tall enough as they are, and flattening needs a copy."""
    a, shape = build.view(node.operands[0]), node.outputs[0].tensor.shape
    if a.rank < 3 or node.operands[1].tensor.rank < 2 or not build.expects(a.shape[-2], _TALL):
        return False
    views = [a, *(view.broadcast(shape) for view in epilogue.operands)]
    return not all(view.reshaped((product(view.shape[:-1]), view.shape[-1])) for view in views)


def matmul_problem(build: Builder, node: Node, *, keep_batch: bool = False) -> GemmProblem:
    """Describe a MatMul as a GEMM. A batch that shares one B is flattened into M."""
    a, b = build.view(node.operands[0]), pack_operand(build, node.operands[1])
    shape, k, n = node.outputs[0].tensor.shape, a.shape[-1], b.view.shape[-1]
    if not a.is_adjacent(-1):
        a = dense_copy(build, a)
    a = a.broadcast((1, k)) if a.rank == 1 else a
    outer = shape[: max(a.rank, b.view.rank) - 2]
    if not keep_batch and all(dim == 1 for dim in b.view.shape[:-2]):
        a = a.broadcast((*outer, *a.shape[-2:]))  # The batch may come from a B that is broadcast.
        a, outer = reshaped(build, a, (product(a.shape[:-1]), k)), ()
        b = b._replace(view=b.view.restrided((1, n), b.view.strides[-2:]))
    return GemmProblem(
        a=a,
        a_origins=a.narrowed(-2, 0, 1).narrowed(-1, 0, 1),
        indirection=matrix_rows(a.strides[-2]),
        k=k,
        b=b,
        shape=shape,
        order=range(len(shape)),
        arrange=lambda view: reshaped(build, view, (*outer, a.shape[-2], n)),
    )


def pack_operand(build: Builder, b: Value) -> PackedMatrix:
    is_vector = b.tensor.rank == 1
    shape = (*b.tensor.shape, 1) if is_vector else b.tensor.shape
    nr = choose_nr(build, shape[-1])
    if (weights := build.weights(b)) is not None:
        return pack_constant(build, weights, shape, range(len(shape)), len(shape) - 2, nr)
    view = build.view(b)
    return pack_at_run_time(build, reshaped(build, view, shape) if is_vector else view, nr)
