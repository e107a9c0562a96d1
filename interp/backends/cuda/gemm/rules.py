"""MatMul and Gemm, as calls of cuBLAS on strided views."""

import numpy as np

from interp.backends.cuda.builder import Builder, on_floats, rule
from interp.backends.cuda.elementwise.map import apply_epilogue
from interp.backends.cuda.gemm.cublas import CUBLAS, GemmProblem, MatrixLayout
from interp.backends.cuda.reduce.rules import reduce_into
from interp.ir.dims import Shape, product
from interp.ir.dtypes import FLOAT32, DType, is_narrow_float
from interp.ir.graph import Node
from interp.ir.guards import assume_at_least
from interp.ops.linalg.matmul import Gemm
from interp.program.copies import dense_copy, reshaped
from interp.program.expressions import Accumulator, Apply, Epilogue, Expression, converted
from interp.program.view import View

_SPLIT_K = {4: 1 << 12, 2: 1 << 14}
"""By item size, the length of the blocks that a long K is split into."""
_MIN_BLOCKS = 4


@rule("MatMul", kind="anchor", accepts=on_floats)
def _matmul(build: Builder, node: Node, epilogue: Epilogue) -> View:
    (a, b), y = map(build.view, node.operands), node.outputs[0].tensor
    return apply_epilogue(build, _multiplied(build, a, b, y.shape, y.dtype), epilogue)


def _is_narrow(node: Node) -> bool:
    return on_floats(node) and is_narrow_float(node.outputs[0].tensor.dtype)


@rule("Gemm", kind="anchor", accepts=_is_narrow)
def _gemm(build: Builder, node: Node, epilogue: Epilogue) -> View:
    """Lower a 16-bit Gemm, whose expansion would widen it and so keep it off the tensor cores."""
    op, type_ = node.op_as(Gemm), node.outputs[0].tensor
    a, b, *bias = map(build.view, node.operands)
    a = a.moved(-2, -1) if op.transA and a.rank > 1 else a
    b = b.moved(0, 1) if op.transB else b

    def scaled(x: Expression, factor: float) -> Expression:
        x, scale = converted(x, FLOAT32), build.constant(np.array(factor, FLOAT32))
        return x if factor == 1 else Apply("Mul", FLOAT32, (x, scale))

    y = scaled(Accumulator(FLOAT32), op.alpha)
    if bias and op.beta:
        y = Apply("Add", FLOAT32, (y, scaled(bias[0], op.beta)))
    epilogue = epilogue.after(converted(y, type_.dtype))
    return apply_epilogue(build, _multiplied(build, a, b, type_.shape, FLOAT32), epilogue)


def _multiplied(build: Builder, a: View, b: View, shape: Shape, dtype: DType) -> View:
    """Multiply as MatMul does, into a result of `shape`. Narrow floats may give float32."""
    a = a.broadcast((1, *a.shape)) if a.rank == 1 else a
    b = reshaped(build, b, (*b.shape, 1)) if b.rank == 1 else b
    outer, (k, n) = shape[: max(a.rank, b.rank) - 2], b.shape[-2:]
    a, b = (view.broadcast((*outer, *view.shape[-2:])) for view in (a, b))
    batch, m = product(outer), a.shape[-2]
    if all(dim == 1 or stride == 0 for dim, stride in zip(outer, b.strides, strict=False)):
        # The whole batch meets the same `b`, so `a` is one tall matrix.
        batch, m, b = 1, batch * m, b.restrided(b.shape[-2:], b.strides[-2:])
    y = build.empty(dtype, (batch, m, n))
    gemm_into(build, y, reshaped(build, a, (batch, m, k)), reshaped(build, b, (batch, k, n)))
    return reshaped(build, y, shape)


def gemm_into(build: Builder, y: View, a: View, b: View) -> None:
    """Multiply `a` [batch, m, k] by `b` [batch, k, n] into `y`, which is row-major.

    A long K is split, since cuBLAS may sum it in one chain, whose error grows with its length.
    """
    (batch, m, k), n, block = a.shape, b.shape[2], _SPLIT_K.get(a.dtype.itemsize)
    if not (block and assume_at_least(k, _MIN_BLOCKS * block + 1)):
        _call_cublas(build, y, a, b)
        return
    blocks = k // block
    whole, rest = blocks * block, k - blocks * block
    left = reshaped(build, a.narrowed(2, 0, whole), (batch, m, blocks, block)).moved(2, 1)
    left = reshaped(build, left, (batch * blocks, m, block))
    right = reshaped(build, b.narrowed(1, 0, whole), (batch * blocks, block, n))
    parts, sums = build.empty(FLOAT32, (batch * blocks, m, n)), build.empty(FLOAT32, y.shape)
    _call_cublas(build, parts, left, right)
    reduce_into(build, "Sum", sums, reshaped(build, parts, (batch, blocks, m, n)).moved(1, -1), 1)
    total: Expression = sums
    if assume_at_least(rest, 1):
        tail = build.empty(FLOAT32, y.shape)
        _call_cublas(build, tail, a.narrowed(2, whole, rest), b.narrowed(1, whole, rest))
        total = Apply("Add", FLOAT32, (sums, tail))
    build.compute(y, converted(total, y.dtype))


def _call_cublas(build: Builder, y: View, *operands: View) -> None:
    a, b = (view if _layout(view) else dense_copy(build, view) for view in operands)
    of_y, of_a, of_b = map(_layout, (y, a, b))
    assert of_y and of_a and of_b and not of_y.is_column_major
    (batch, m, k), n = a.shape, b.shape[2]
    problem = GemmProblem(batch, m, k, n, of_y, of_a, of_b, build.target.tf32)
    build.add_step(CUBLAS, CUBLAS, (problem, y, a, b), writes=[y])


def _layout(view: View) -> MatrixLayout | None:
    """Describe matrices to cuBLAS, if their rows or columns are contiguous and do not overlap."""
    item, batch_stride = view.dtype.itemsize, view.strides[0]
    for is_column_major, lines in ((False, view), (True, view.moved(1, 2))):
        length = lines.shape[2] * item
        pitch = length if lines.shape[1] == 1 else lines.strides[1]
        if lines.is_adjacent(2) and assume_at_least(pitch, length):
            layout = MatrixLayout(view.dtype, is_column_major, pitch // item, batch_stride // item)
            return layout if assume_at_least(batch_stride, 0) else None
    return None
