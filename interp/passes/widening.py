"""Run floats of 16 bits on kernels that compute in float32.

Each operator computes in float32 and rounds its result to 16 bits once, as its definition does.
The rounded number stays in a float32 for the next operator, so every reader sees the same one. It
is stored in 16 bits only where an output or a definition needs that.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from interp.ir.dtypes import FLOAT32, DType, is_narrow_float
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.types import TensorType, Type
from interp.ops.elementwise.activations import Relu
from interp.ops.elementwise.arithmetic import Abs, Max, Min, Neg
from interp.ops.elementwise.cast import Cast
from interp.ops.elementwise.logic import Where
from interp.ops.elementwise.precision import RoundTo
from interp.ops.layout.base import Movement
from interp.ops.reduction.reduce import ExtremeReduction
from interp.ops.semantics import infer_contents, infer_types
from interp.ops.spatial.pool import MaxPool
from interp.passes.simplify import Simplifier
from interp.support.errors import Error

Keeps: TypeAlias = Callable[[Node], bool]

_EXACT = (Movement, Where, Max, Min, Relu, Abs, Neg, MaxPool, ExtremeReduction)
"""Their results are elements of their operands, give or take a sign, and need no rounding."""


@dataclass
class WideningSimplifier(Simplifier):
    """A simplifier that does not expand an operator on 16 bits which has a kernel for float32."""

    def __post_init__(self) -> None:
        keeps = self.keeps
        self.keeps = lambda node: keeps(node) or _is_kept_wide(node, keeps)


def widened(graph: Graph, keeps: Keeps) -> Graph:
    """Rewrite a typed graph, which the caller gives up, for a backend that `keeps` some nodes."""
    if not any(_is_half(value.type) for value in graph.values()):
        return graph
    widening = _Widening(keeps)
    for node in graph.nodes:
        widening.visit(node)
    outputs = [widening.current(value) for value in graph.outputs]
    return Graph(graph.inputs, nodes_behind(outputs), outputs)


class _Widening:
    def __init__(self, keeps: Keeps) -> None:
        self._keeps = keeps
        self._computed: dict[Value, Value] = {}
        """For a value of 16 bits, the same numbers in the float32 that they were computed in."""
        self._converted: dict[Value, Value] = {}
        """The same, for values that are stored in 16 bits."""
        self._replaced: dict[Value, Value] = {}

    def current(self, value: Value) -> Value:
        return self._replaced.get(value, value)

    def visit(self, node: Node) -> None:
        node.inputs = [value and self.current(value) for value in node.inputs]
        if _is_float_conversion(node):
            (x,), (y,) = node.operands, node.outputs
            if _is_half(y.type):
                self._narrow(self._wide(x, node), y, node)
            else:
                self._replaced[y] = self._wide(x, node)
        elif self._is_better_wide(node):
            operands = [value and self._wide(value, node) for value in node.inputs]
            results = [
                Value(type=_wide_type(y.type)) if _is_half(y.type) else y for y in node.outputs
            ]
            Node(node.op, operands, results, origins=node.labels)
            for result, y in zip(results, node.outputs, strict=True):
                if result is not y:
                    self._narrow(result, y, node)

    def _is_better_wide(self, node: Node) -> bool:
        """Tell whether to compute in float32. What only moves elements takes them as they are."""
        if node.op.is_random or not _is_kept_wide(node, self._keeps):
            return False
        halves = (x for x in node.operands if _is_half(x.type) and x.constant is None)
        computed = [x in self._computed for x in halves]
        return (any(computed) and all(computed)) or not self._keeps(node)

    def _wide(self, value: Value, reader: Node) -> Value:
        """Return the same numbers in float32, if `value` has 16 bits."""
        if not _is_half(value.type):
            return value
        if value not in self._computed and value not in self._converted:
            op = Cast(to=FLOAT32)
            (type_,) = infer_contents(op, [value.type], [_wide_type(value.type)], fold=True)
            self._converted[value] = wide = Value(type=type_)
            if wide.constant is None:
                Node(op, [value], [wide], origins=reader.labels)
        return self._computed.get(value) or self._converted[value]

    def _narrow(self, result: Value, y: Value, origin: Node) -> None:
        """Make `y`, of 16 bits, the rounding of the float32 `result`."""
        dtype, rounded = y.tensor.dtype, result
        if not isinstance(origin.op, _EXACT):
            rounded = Value(type=_wide_type(y.type))
            Node(RoundTo(to=dtype), [result], [rounded], origins=origin.labels)
        Node(Cast(to=dtype), [rounded], [y], origins=origin.labels)
        self._computed[y] = rounded


def _is_float_conversion(node: Node) -> bool:
    """Tell whether the node is a Cast among float32 and the floats of 16 bits."""
    values = (*node.operands, *node.outputs)
    return isinstance(node.op, Cast) and all(_dtype(_wide_type(v.type)) == FLOAT32 for v in values)


def _is_kept_wide(node: Node, keeps: Keeps) -> bool:
    """Tell whether a node that reads 16 bits has a kernel once they are all float32.

    An attribute may name the narrow type, and then there is no such node.
    """
    if not any(_is_half(value.type) for value in node.operands):
        return False
    wide = [value and _stand_in(value) for value in node.inputs]
    expected = [_wide_type(value.type) for value in node.outputs]
    try:
        found = infer_types(node.op, [value.type if value else None for value in wide]) or []
    except Error:
        return False
    is_alike = [*map(_dtype, found[: len(expected)])] == [*map(_dtype, expected)]
    return is_alike and keeps(Node(node.op, wide, [Value(type=type_) for type_ in expected]))


def _stand_in(value: Value) -> Value:
    """Return a float32 value like this one. Weights are not converted only to ask about them."""
    if not _is_half(value.type):
        return value
    if value.constant is None:
        return Value(type=_wide_type(value.type))
    if value.constant.size == 1:
        return Value.of(value.constant.astype(FLOAT32))
    return Value.of(np.broadcast_to(FLOAT32.type(1), value.constant.shape))


def _dtype(type_: Type) -> DType | None:
    return type_.dtype if isinstance(type_, TensorType) else None


def _is_half(type_: Type) -> bool:
    dtype = _dtype(type_)
    return dtype is not None and dtype.itemsize == 2 and is_narrow_float(dtype)


def _wide_type(type_: Type) -> Type:
    is_half = isinstance(type_, TensorType) and _is_half(type_)
    return TensorType(FLOAT32, type_.dims) if isinstance(type_, TensorType) and is_half else type_
