"""`precision="bfloat16"`: products with constant weights round both factors, and sum in float32."""

from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.launches.epilogues import Finish
from interp.backends.cpu.launches.words import WordProduct, fits_words
from interp.backends.cpu.routines.dots import BFLOAT16S, UINT16
from interp.backends.cpu.rule import RULES
from interp.backends.cpu.running.machine import Machine
from interp.ir.dtypes import FLOAT32, Array
from interp.ir.graph import Node
from interp.lowering.copies import reshaped
from interp.lowering.expressions import Apply, Expression
from interp.lowering.rules import Rule, Rules, is_float32
from interp.lowering.view import View


class _Preferred(Rules):
    def find(self, node: Node) -> Rule | None:
        return super().find(node) or RULES.find(node)


_ROUNDING = _Preferred()


def rules_for(machine: Machine) -> Rules:
    """Without the instruction, rounding would only cost time and precision."""
    rounds = machine.precision == "bfloat16" and BFLOAT16S.is_offered(machine.target)
    return _ROUNDING if rounds else RULES


def _has_constant_weights(node: Node) -> bool:
    op: Any = node.op
    x, w = node.operands[:2]
    return is_float32(node) and w.constant is not None and fits_words(op, x.tensor, w.tensor)


@_ROUNDING.rule("MatMul", "Conv", kind="anchor", accepts=_has_constant_weights)
def _rounded_product(build: Builder, node: Node, finish: Finish) -> View:
    op: Any = node.op
    (_, w, *bias), shape = node.operands, node.outputs[0].tensor.shape
    assert w.constant is not None

    def with_bias(sums: Expression) -> Expression:
        for value in bias:
            by_channel = reshaped(build, build.view(value), (shape[1], *[1] * (len(shape) - 2)))
            sums = Apply("Add", FLOAT32, (sums, by_channel))
        return finish(sums)

    left = WordProduct(build, node, op, BFLOAT16S, lambda x: Apply("ToBfloat16", UINT16, (x,)))
    return left.times(_rounded_bits(w.constant), shape, with_bias)


def _rounded_bits(x: Array) -> Array:
    """To even. ml_dtypes would do it, but takes longer to import than many a model to run."""
    word = np.where(np.isnan(x), np.float32(np.nan), x).view(np.uint32)
    return ((word + 0x7FFF + ((word >> 16) & 1)) >> 16).astype(UINT16)
