"""Resize: the blending along one axis. `program/resize.py` has what the backends share."""

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.emit import Code, Microkernel
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.block import column_spans
from interp.backends.cpu.elementwise.tiling import launch_blockwise
from interp.ir.dims import evaluate, product
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.ops.vision.resize import Resize
from interp.program.copies import dense, reshaped
from interp.program.expressions import Epilogue
from interp.program.resize import can_resize, lower_resize
from interp.program.view import View


def _is_supported(node: Node) -> bool:
    return node.operands[0].tensor.dtype == FLOAT32 and can_resize(node)


def _is_nearest(node: Node) -> bool:
    return node.op_as(Resize).mode == "nearest" and _is_supported(node)


@rule("Resize", kind="anchor", accepts=_is_nearest, takes_empty=True)
def _resize_nearest(build: Builder, node: Node, epilogue: Epilogue) -> View:
    return lower_resize(build, node, _resampled, epilogue)


@rule("Resize", accepts=_is_supported, takes_empty=True)
def _resize(build: Builder, node: Node) -> View:
    return lower_resize(build, node, _resampled)


def _resampled(build: Builder, x: View, axis: int, indices: View, weights: View) -> View:
    (length, taps), before, after = indices.shape, x.shape[:axis], x.shape[axis + 1 :]
    result = build.empty(FLOAT32, (*before, length, *after))
    outer, _, inner = shape = (product(before), length, product(after))
    source = reshaped(build, dense(build, x), (outer, x.shape[axis], inner))
    # Not `reshaped`: the microkernel needs the true stride even of a single row.
    rows = View.dense(result.buffer, FLOAT32, shape)
    firsts = source.narrowed(1, 0, 1), indices.narrowed(1, 0, 1), weights.narrowed(1, 0, 1)
    microkernel = Resample(evaluate(taps, {}), has_one_column=inner == 1)
    views = [rows, *(view.broadcast(shape) for view in firsts)]
    reads = [source, indices, weights]
    launch_blockwise(build, microkernel, views, cost=2, writes=[rows], reads=reads)
    return result


class Resample(Microkernel):
    """A weighted sum of `taps` source rows for each result row. Both have the same row stride.

    The operands are the result, the source's first row, and each row's indices and weights.
    """

    taps: int
    has_one_column: bool

    def emit(self, code: Code, origins: Num, strides: Num, _: Num, rows: Num, columns: Num) -> None:
        result, source, indices, weights = (code.word(origins, i) for i in range(4))
        stride = code.word(strides, 0)
        for row in code.range(0, rows):
            taps = [row * self.taps + tap for tap in range(self.taps)]
            sources = [source + code.word(indices, tap) * stride for tap in taps]
            factors = [code.load(weights, FLOAT32, tap * 4) for tap in taps]
            for span in column_spans(code, columns, self.has_one_column):
                terms = [span.load(x, FLOAT32) * w for x, w in zip(sources, factors, strict=True)]
                span.store(sum(terms[1:], terms[0]), result + row * stride)
