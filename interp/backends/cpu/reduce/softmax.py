"""Softmax and LogSoftmax."""

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.emit import Code, Span
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.elementwise.block import Row
from interp.backends.cpu.elementwise.functions import LOG2_E, exp2_of_negative, log1p
from interp.backends.cpu.reduce.rows import RowMicrokernel, map_rows, row_max, row_sums
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.ops.nn.softmax import AlongAxis
from interp.program.rules import is_float32
from interp.program.view import View

_EXPONENT_BIAS = 24
"""The power of 2 that scales the exponentials, so that subnormal results are not flushed to 0."""


@rule("Softmax", "LogSoftmax", accepts=is_float32)
def _softmax(build: Builder, node: Node) -> View:
    x = build.view(node.operands[0])
    microkernel = Softmax if node.op.name == "Softmax" else LogSoftmax
    return map_rows(build, microkernel, [node.op_as(AlongAxis).axis % x.rank], x)


class Softmax(RowMicrokernel):
    def emit_row(self, code: Code, count: Num, y: Row, x: Row) -> None:
        def copied(span: Span) -> Num:
            y[span] = value = x[span]  # A strided row is slow to read twice.
            return value

        def exponentials(span: Span) -> list[Num]:
            y[span] = value = exp2_of_negative((y[span] - maximum) * LOG2_E, _EXPONENT_BIAS)
            return [value]

        maximum = row_max(code, count, copied)
        factor = 1 / row_sums(code, count, exponentials, FLOAT32)[0]
        for span in code.spans(count):
            y[span] = y[span] * factor


class LogSoftmax(RowMicrokernel):
    def emit_row(self, code: Code, count: Num, y: Row, x: Row) -> None:
        def terms(span: Span) -> list[Num]:
            shifted = x[span] - maximum
            is_max = shifted.equals(0)
            return [where(is_max, 0, exp2_of_negative(shifted * LOG2_E)), is_max.astype(FLOAT32)]

        maximum = row_max(code, count, x.__getitem__)
        # The maximum's own 1 stays out of the sum, so that a result near 0 keeps its precision.
        others, maxima = row_sums(code, count, terms, FLOAT32, 2)
        log_sum = log1p(others + (maxima - 1))
        for span in code.spans(count):
            y[span] = x[span] - maximum - log_sum
