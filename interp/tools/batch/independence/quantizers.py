"""Replacements that give each row its own scale, where a model quantises a tensor by its range.

Each replacement computes for a single row what the node as written does, except that a scale or a
zero point is broadcast. So those may reach only nodes that broadcast them anyway.
"""

from collections.abc import Sequence

from interp.ir.dims import Dim
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import UNKNOWN, Type
from interp.ops.elementwise.base import Elementwise
from interp.ops.microsoft.recurrence import PerRowQuantizeLSTM
from interp.ops.operator import Operator
from interp.ops.quantization.per_row import (
    PerRowConvInteger,
    PerRowDequantize,
    PerRowQuantize,
    PerRowQuantizeMatMul,
)
from interp.ops.registry import qualified_name
from interp.shapes.infer import infer_node, infer_outputs

from .facts import Fact, Rows, require

_PARAMETERS = {
    "MatMulInteger": {2, 3},
    "ConvInteger": {2},
    "DequantizeLinear": {1, 2},
    "com.microsoft::MatMulIntegerToFloat": {2, 3, 4, 5},
    "com.microsoft::QAttention": {3, 6},
}
"""The inputs at which an operator takes scales and zero points that may differ by row."""


class Quantizers:
    """A rewriter that visits the nodes in order. The input `batch` has rows on `batch_axis`."""

    def __init__(self, graph: Graph, batch: Value, batch_axis: int, batch_size: Dim) -> None:
        self._consumers, self._batch_size = graph.consumers(), batch_size
        self._batch, self._batch_axis = batch, batch_axis
        self.broadcast: dict[Value, Type] = {}
        """The scales, zero points and what is made of them, with their types as written."""

    def replacement(self, node: Node, inputs: Sequence[Fact | None]) -> Node | None:
        """Return a node that does for each row what `node` does for all, if it needs one."""
        if not (inputs and (x := inputs[0]) and isinstance(rows := x.role, Rows)):
            return None
        op: Operator
        given, name = node.inputs, _name(node)
        if name in ("DynamicQuantizeLinear", "com.microsoft::DynamicQuantizeMatMul"):
            require(rows.outer == 1)
            is_merged = x.tensor.shape[rows.axis] != self._batch_size
            given = [self._batch if is_merged else None, *given]
            is_alone = name == "DynamicQuantizeLinear"
            for_each_line = rows.axis < x.tensor.rank - 1 and (not is_alone or self._is_left(node))
            op = PerRowQuantize(
                axis=rows.axis, batch_axis=self._batch_axis, for_each_line=for_each_line
            )
            op = op if is_alone else PerRowQuantizeMatMul(quantize=op)
        elif name == "com.microsoft::DynamicQuantizeLSTM":
            require(rows == Rows(1) and x.tensor.shape[1] == self._batch_size)
            op = PerRowQuantizeLSTM(**node.op.set_attributes())
        elif name == "ConvInteger" and self._broadcast_inputs(node):
            op = PerRowConvInteger(**node.op.set_attributes())
        elif name == "DequantizeLinear" and self._broadcast_inputs(node):
            op = PerRowDequantize()
        else:
            return None
        return Node(op, given, [Value() for _ in node.outputs])

    def check(self, node: Node, inputs: Sequence[Fact | None], results: Sequence[Fact]) -> None:
        """Check that `node` has the results as written, but for parameters that are broadcast."""
        is_source, places = _name(node) == "DynamicQuantizeLinear", self._broadcast_inputs(node)
        if not (places or is_source) or all(fact.type == UNKNOWN for fact in results):
            return
        is_elementwise = isinstance(node.op, Elementwise)
        require(is_elementwise or places <= _PARAMETERS.get(_name(node), set()))
        types = [
            self.broadcast.get(value, fact.type) if value and fact else None
            for value, fact in zip(node.inputs, inputs, strict=True)
        ]
        written = infer_node(node, types, infer_outputs)
        for value, fact, type_ in zip(node.outputs, results, written, strict=False):
            if fact.type != type_:
                require(is_source or is_elementwise)
                self.broadcast[value] = type_

    def _broadcast_inputs(self, node: Node) -> set[int]:
        return {place for place, value in enumerate(node.inputs) if value in self.broadcast}

    def _is_left(self, node: Node) -> bool:
        """Return whether a quantiser's output is read only as the left operand of GEMMs."""
        codes = node.outputs[0]
        return all(
            ("MatMul" in user.op.name or user.op.name == "QAttention")
            and user.inputs[1] is not codes
            for user in self._consumers[codes]
        )


def _name(node: Node) -> str:
    return qualified_name(node.op.domain, node.op.name)
