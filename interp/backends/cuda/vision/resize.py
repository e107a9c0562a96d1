"""Resize."""

from interp.backends.cuda.builder import Builder, on_numbers, rule
from interp.backends.cuda.codegen.structs import Struct, wide
from interp.backends.cuda.elementwise.map import VirtualTensor, apply_epilogue, materialised
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.program.expressions import Accumulator, Epilogue, converted
from interp.program.resize import can_resize, lower_resize
from interp.program.view import View


def _is_supported(node: Node) -> bool:
    # The tables hold their weights in float32.
    return on_numbers(node) and wide(node.outputs[0].tensor.dtype) == FLOAT32 and can_resize(node)


@rule("Resize", accepts=_is_supported, takes_empty=True)
def _resize(build: Builder, node: Node) -> View:
    """Lower a Resize. Narrow floats are rounded once, after the last axis."""
    y, dtype = lower_resize(build, node, _resampled), node.outputs[0].tensor.dtype
    return apply_epilogue(build, y, Epilogue(converted(Accumulator(y.dtype), dtype)))


def _resampled(build: Builder, x: View, axis: int, indices: View, weights: View) -> View:
    (length, taps), ones = indices.shape, [1] * (x.rank - axis - 1)
    step, shape = x.strides[axis], (*x.shape[:axis], length, *x.shape[axis + 1 :])
    tables = [t.restrided((length, *ones), (t.strides[0], *ones)) for t in (indices, weights)]

    def struct(rank: int, *parts: Struct) -> Struct:
        return Struct("Resampled", [taps, rank, *parts], parts, step)

    reads, first = [x, indices, weights], x.narrowed(axis, 0, 1)
    y = VirtualTensor(FLOAT32, shape, "resize", struct, reads, [first], tables, [step])
    return materialised(build, y, shape)
