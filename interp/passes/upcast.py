"""Upcast *halves*, the 16-bit floats, so that they run on kernels that compute in float32.

Each operator computes in float32 and rounds its result to 16 bits once, as its definition does.
The rounded number stays in a float32 for the next operator, so every reader sees the same one. It
is stored in 16 bits only where an output or a definition needs that.
"""

from collections.abc import Callable

import numpy as np

from interp.ir.dtypes import FLOAT32, DType, is_narrow_float
from interp.ir.graph import Graph, Node, Value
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
from interp.passes.editing import Replacements
from interp.support.errors import Error

_EXACT = (Movement, Where, Max, Min, Relu, Abs, Neg, MaxPool, ExtremeReduction)
"""The operators that only pick elements or change signs, and need no rounding."""


def upcast_halves(graph: Graph, supports: Callable[[Node], bool]) -> Graph | None:
    """Return the graph with halves computed in float32, or None if it has no halves."""
    if not any(_is_half(value.type) for value in graph.values()):
        return None
    upcaster = _Upcaster(supports)
    for node in graph.nodes:
        upcaster.visit(node)
    return upcaster.replaced.rebuild(graph)


class _Upcaster:
    def __init__(self, supports: Callable[[Node], bool]) -> None:
        self._supports, self.replaced = supports, Replacements()
        self._computed: dict[Value, Value] = {}
        """The float32 form of each half that is computed in float32."""
        self._converted: dict[Value, Value] = {}
        """The float32 form of each half that is stored in 16 bits."""

    def visit(self, node: Node) -> None:
        self.replaced.update_inputs(node)
        if _casts_float32_or_halves(node):
            (x,), (y,) = node.operands, node.outputs
            if _is_half(y.type):
                self._downcast(self._upcast(x, node), y, node)
            else:
                self.replaced[y] = self._upcast(x, node)
        elif self._should_upcast(node):
            operands = [value and self._upcast(value, node) for value in node.inputs]
            results = [
                Value(type=_upcast_type(y.type)) if _is_half(y.type) else y for y in node.outputs
            ]
            Node(node.op, operands, results, origins=node.labels)
            for result, y in zip(results, node.outputs, strict=True):
                if result is not y:
                    self._downcast(result, y, node)

    def _should_upcast(self, node: Node) -> bool:
        """Return whether only float32 has a kernel, or the node's halves are in float32 already."""
        if node.op.is_random or not is_supported_in_float32(node, self._supports):
            return False
        halves = (x for x in node.operands if _is_half(x.type) and x.constant is None)
        computed = [x in self._computed for x in halves]
        return (any(computed) and all(computed)) or not self._supports(node)

    def _upcast(self, value: Value, reader: Node) -> Value:
        """Return a half in float32, and any other value as it is."""
        if not _is_half(value.type):
            return value
        if value not in self._computed and value not in self._converted:
            op = Cast(to=FLOAT32)
            (type_,) = infer_contents(op, [value.type], [_upcast_type(value.type)], fold=True)
            self._converted[value] = wide = Value(type=type_)
            if wide.constant is None:
                Node(op, [value], [wide], origins=reader.labels)
        return self._computed.get(value) or self._converted[value]

    def _downcast(self, result: Value, y: Value, origin: Node) -> None:
        """Make `y`, of 16 bits, the rounding of the float32 `result`."""
        dtype, rounded = y.tensor.dtype, result
        if not isinstance(origin.op, _EXACT):
            rounded = Value(type=_upcast_type(y.type))
            Node(RoundTo(to=dtype), [result], [rounded], origins=origin.labels)
        Node(Cast(to=dtype), [rounded], [y], origins=origin.labels)
        self._computed[y] = rounded


def _casts_float32_or_halves(node: Node) -> bool:
    dtypes = (_dtype(_upcast_type(value.type)) for value in (*node.operands, *node.outputs))
    return isinstance(node.op, Cast) and all(dtype == FLOAT32 for dtype in dtypes)


def is_supported_in_float32(node: Node, supports: Callable[[Node], bool]) -> bool:
    """Return whether a node that reads halves has a kernel once they are all float32.

    An attribute that names the 16-bit type may rule that out.
    """
    if not any(_is_half(value.type) for value in node.operands):
        return False
    wide = [value and _placeholder(value) for value in node.inputs]
    expected = [_upcast_type(value.type) for value in node.outputs]
    try:
        found = infer_types(node.op, [value.type if value else None for value in wide]) or []
    except Error:
        return False
    is_alike = [*map(_dtype, found[: len(expected)])] == [*map(_dtype, expected)]
    return is_alike and supports(Node(node.op, wide, [Value(type=type_) for type_ in expected]))


def _placeholder(value: Value) -> Value:
    """Return a float32 value like this one. Weights are not converted only to ask about them."""
    if not _is_half(value.type):
        return value
    if value.constant is None:
        return Value(type=_upcast_type(value.type))
    if value.constant.size == 1:
        return Value.of(value.constant.astype(FLOAT32))
    return Value.of(np.broadcast_to(FLOAT32.type(1), value.constant.shape))


def _dtype(type_: Type) -> DType | None:
    return type_.dtype if isinstance(type_, TensorType) else None


def _is_half(type_: Type) -> bool:
    dtype = _dtype(type_)
    return dtype is not None and dtype.itemsize == 2 and is_narrow_float(dtype)


def _upcast_type(type_: Type) -> Type:
    return type_.with_dtype(FLOAT32) if isinstance(type_, TensorType) and _is_half(type_) else type_
