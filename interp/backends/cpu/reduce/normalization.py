"""LayerNormalization and RMSNormalization."""

import math
from functools import partial

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.emit import Code, Span
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.block import Row
from interp.backends.cpu.reduce.rows import RowMicrokernel, map_rows, row_sums
from interp.ir.dtypes import FLOAT32, FLOAT64, DType
from interp.ir.graph import Node
from interp.ops.nn.normalization import TrailingNormalization
from interp.program.rules import is_float32
from interp.program.view import View

_MIN_VARIANCE = 2.0**-100  # A smaller one may have lost terms to underflow.


@rule("LayerNormalization", "RMSNormalization", accepts=is_float32)
def _normalization(build: Builder, node: Node) -> View:
    op, (x, *parameters) = node.op_as(TrailingNormalization), map(build.view, node.operands)
    microkernel = partial(Normalize, centered=op.name == "LayerNormalization")
    epsilon = build.constant(np.array(op.epsilon, FLOAT32))
    return map_rows(build, microkernel, range(op.axis % x.rank, x.rank), x, epsilon, *parameters)


class Normalize(RowMicrokernel):
    """LayerNormalization if `centered`, else RMSNormalization.

    A row whose variance overflows, underflows or cancels in float32 is computed in float64.
    """

    centered: bool

    def emit_row(
        self, code: Code, count: Num, y: Row, x: Row, epsilon: Row, scale: Row, *bias: Row
    ) -> None:
        mean, error, variance = self._moments(code, count, x, FLOAT32)
        variance += epsilon.first()
        is_stable = (variance >= _MIN_VARIANCE) & (variance < math.inf)
        is_stable &= error * error <= variance
        with code.when(is_stable):
            std = variance.intrinsic("sqrt")
            factor = 1 / std
            for span in code.spans(count):
                deviation = x[span] - mean - error
                # One Newton step makes the product a quotient: exact wherever a division would be.
                estimate = deviation * factor
                z = estimate.fma(-std, deviation).fma(factor, estimate)
                y[span] = z.fma(scale[span], bias[0][span]) if bias else z * scale[span]
        with code.when(~is_stable):
            mean, error, variance = self._moments(code, count, x, FLOAT64)
            std = (variance + epsilon.first().astype(FLOAT64)).intrinsic("sqrt")
            for span in code.spans(count):
                z = ((x[span].astype(FLOAT64) - mean - error) / std).astype(FLOAT32)
                y[span] = z.fma(scale[span], bias[0][span]) if bias else z * scale[span]

    def _moments(self, code: Code, count: Num, x: Row, dtype: DType) -> list[Num]:
        """Return the mean, its rounding error and the variance: the corrected two-pass method."""

        def read(span: Span) -> list[Num]:
            return [x[span].astype(dtype)]

        def powers(span: Span) -> list[Num]:
            deviation = read(span)[0] - mean
            return [deviation * deviation, deviation]

        size, zero = count.astype(dtype), code.number(0, dtype)
        mean = row_sums(code, count, read, dtype)[0] / size if self.centered else zero
        square, error = (total / size for total in row_sums(code, count, powers, dtype, 2))
        error = error if self.centered else zero
        return [mean, error, (square - error * error).at_least(0)]
