"""`precision="bfloat16"`: products with constant weights round both factors, and sum in float32."""

from typing import Any

import numpy as np

from interp.backends.cpu.builder import RULES, Builder
from interp.backends.cpu.conv.rules import with_bias
from interp.backends.cpu.quantized.dots import BFLOAT16S, UINT16
from interp.backends.cpu.quantized.words import WordProduct, fits_words
from interp.backends.cpu.target import CpuTarget
from interp.ir.dtypes import Array
from interp.ir.graph import Node
from interp.program.calls import Call, named
from interp.program.expressions import Apply, Epilogue
from interp.program.rules import Rule, Rules, is_float32
from interp.program.view import View


class _Preferred(Rules):
    def find(self, node: Node) -> Rule | None:
        return super().find(node) or RULES.find(node)


_ROUNDING = _Preferred()


def rules_for(target: CpuTarget) -> Rules:
    """Without the instruction, rounding would only cost time and precision."""
    rounds = target.precision == "bfloat16" and BFLOAT16S.is_offered(target.processor)
    return _ROUNDING if rounds else RULES


def _has_constant_weights(node: Node) -> bool:
    op: Any = node.op
    x, w = node.operands[:2]
    return is_float32(node) and w.constant is not None and fits_words(op, x.tensor, w.tensor)


@_ROUNDING.rule("MatMul", "Conv", kind="anchor", accepts=_has_constant_weights)
def _rounded_product(build: Builder, node: Node, epilogue: Epilogue) -> View:
    op: Any = node.op
    w, shape = node.operands[1].tensor, node.outputs[0].tensor.shape
    left = WordProduct(build, node, op, BFLOAT16S, lambda x: Apply("ToBfloat16", UINT16, (x,)))
    weights = Call.of(_rounded_bits, w.value)
    return left.times(weights, w.with_dtype(UINT16), shape, with_bias(build, node, epilogue))


@named
def _rounded_bits(x: Array) -> Array:
    """To even. ml_dtypes would do it, but takes longer to import than many a model to run."""
    word = np.where(np.isnan(x), np.float32(np.nan), x).view(np.uint32)
    return ((word + 0x7FFF + ((word >> 16) & 1)) >> 16).astype(UINT16)
