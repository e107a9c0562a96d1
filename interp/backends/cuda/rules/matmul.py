"""Matrix products."""

import numpy as np

from interp.backends.cuda.builder import Builder, on_floats, rule
from interp.backends.cuda.maps import finished
from interp.backends.cuda.products import multiplied
from interp.ir.dtypes import FLOAT32, is_narrow_float
from interp.ir.graph import Node
from interp.ops.linalg.matmul import Gemm
from interp.program.expressions import Accumulator, Apply, Epilogue, Expression, converted
from interp.program.view import View


@rule("MatMul", kind="anchor", accepts=on_floats)
def _matmul(build: Builder, node: Node, epilogue: Epilogue) -> View:
    (a, b), type_ = map(build.view, node.operands), node.outputs[0].tensor
    return finished(build, multiplied(build, a, b, type_.shape, type_.dtype), epilogue)


def _is_narrow(node: Node) -> bool:
    return on_floats(node) and is_narrow_float(node.outputs[0].tensor.dtype)


@rule("Gemm", kind="anchor", accepts=_is_narrow)
def _gemm(build: Builder, node: Node, epilogue: Epilogue) -> View:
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

    y = scaled(Accumulator(FLOAT32), op.alpha)
    for term in terms if op.beta else ():
        y = Apply("Add", FLOAT32, (y, scaled(term, op.beta)))
    sums = multiplied(build, a, b, type_.shape, FLOAT32)
    return finished(build, sums, epilogue.after(converted(y, type_.dtype)))
