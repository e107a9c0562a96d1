"""Matrix products."""

import numpy as np

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.gemm import Windows, fused_gemm, is_addressable, serves, whole_packs
from interp.backends.cuda.maps import converted
from interp.backends.cuda.products import multiplied
from interp.backends.cuda.rule import Finish, finished, on_floats, rule
from interp.backends.cuda.structs import PACK_BYTES, has_packs
from interp.ir.dims import Dim, Shape, product
from interp.ir.dtypes import FLOAT32, Array, DType, is_narrow_float
from interp.ir.graph import Node
from interp.lowering.copies import dense_copy, reshaped
from interp.lowering.expressions import Apply, Expression
from interp.lowering.view import View
from interp.ops.linalg.matmul import Gemm


def _by_our_gemm(
    build: Builder, a: View, weights: Array | None, shape: Shape, epilogue: Finish
) -> View | None:
    """Multiply by constant weights, [depth, columns], unless cuBLAS suits the product better."""
    if weights is None or weights.ndim != 2 or not serves(build, a.dtype, weights.T):
        return None
    depth = len(weights)
    if depth != whole_packs(depth, a.dtype) or not _gains_by_fusion(product(shape), depth, a.dtype):
        return None
    matrix = reshaped(build, a, (product(shape[:-1]), depth))
    if not has_packs(matrix, PACK_BYTES // a.dtype.itemsize):
        matrix = dense_copy(build, matrix)
    if not is_addressable(matrix):
        return None
    return fused_gemm(
        build, Windows.of_matrix(matrix), weights.T, shape, range(len(shape)), epilogue
    )


def _gains_by_fusion(results: Dim, depth: int, dtype: DType) -> bool:
    return True


@rule("MatMul", kind="anchor", accepts=on_floats)
def _matmul(build: Builder, node: Node, finish: Finish) -> View:
    (a, b), type_ = map(build.view, node.operands), node.outputs[0].tensor
    weights = node.operands[1].constant
    rounded: Finish = lambda sums: finish(converted(sums, type_.dtype))  # noqa: E731
    if result := _by_our_gemm(build, a, weights, type_.shape, rounded):
        return result
    return finished(build, multiplied(build, a, b, type_.shape, type_.dtype), finish)


def _is_narrow(node: Node) -> bool:
    return on_floats(node) and is_narrow_float(node.outputs[0].tensor.dtype)


@rule("Gemm", kind="anchor", accepts=_is_narrow)
def _gemm(build: Builder, node: Node, finish: Finish) -> View:
    """Its expansion widens the operands, which would keep them off the tensor cores."""
    op, type_ = node.op_as(Gemm), node.outputs[0].tensor
    a, b, *terms = map(build.view, node.operands)
    a = a.moved(-2, -1) if op.transA and a.rank > 1 else a
    b = b.moved(0, 1) if op.transB else b

    def scaled(x: Expression, factor: float) -> Expression:
        x = converted(x, FLOAT32)
        return (
            x
            if factor == 1
            else Apply("Mul", FLOAT32, (x, build.constant(np.array(factor, FLOAT32))))
        )

    def with_terms(sums: Expression) -> Expression:
        y = scaled(sums, op.alpha)
        for term in terms if op.beta else ():
            y = Apply("Add", FLOAT32, (y, scaled(term, op.beta)))
        return finish(converted(y, type_.dtype))

    weights = node.operands[1].constant
    weights = weights.T if weights is not None and op.transB else weights
    if result := _by_our_gemm(build, a, weights, type_.shape, with_terms):
        return result
    return finished(build, multiplied(build, a, b, type_.shape, FLOAT32), with_terms)
