"""`precision="bfloat16"`: a GEMM with constant weights rounds A and B, and sums in float32."""

from typing import Any

import numpy as np

from interp.backends.cpu.builder import RULES, Builder
from interp.backends.cpu.conv.rules import with_bias
from interp.backends.cpu.quantized.dot_gemm import DotGemm, fits_dot_gemm
from interp.backends.cpu.quantized.dot_products import BFLOAT16S, UINT16
from interp.backends.cpu.target import Processor
from interp.ir.dtypes import Array
from interp.ir.graph import Node
from interp.program.calls import Call, named
from interp.program.expressions import Apply, Epilogue
from interp.program.rules import Rule, Rules, is_float32
from interp.program.view import View


class _RulesWithFallback(Rules):
    def find(self, node: Node) -> Rule | None:
        return super().find(node) or RULES.find(node)


_BFLOAT16_RULES = _RulesWithFallback()


def bfloat16_rules(processor: Processor) -> Rules:
    """Return the rules that round, unless the processor lacks the instruction that gains by it."""
    return _BFLOAT16_RULES if BFLOAT16S.is_supported(processor) else RULES


def _has_constant_weights(node: Node) -> bool:
    op: Any = node.op
    x, w = node.operands[:2]
    return is_float32(node) and w.constant is not None and fits_dot_gemm(op, x.tensor, w.tensor)


@_BFLOAT16_RULES.rule("MatMul", "Conv", kind="anchor", accepts=_has_constant_weights)
def _bfloat16_gemm(build: Builder, node: Node, epilogue: Epilogue) -> View:
    op: Any = node.op
    w, shape = node.operands[1].tensor, node.outputs[0].tensor.shape
    gemm = DotGemm(build, node, op, BFLOAT16S, lambda x: Apply("ToBfloat16", UINT16, (x,)))
    b = gemm.constant(Call.of(_bfloat16_bits, w.value), w.shape)
    return gemm.launch(b, shape, with_bias(build, node, epilogue))


@named
def _bfloat16_bits(x: Array) -> Array:
    """Round to nearest even. ml_dtypes could, but takes longer to import than many a run."""
    bits = np.where(np.isnan(x), np.float32(np.nan), x).view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(UINT16)
