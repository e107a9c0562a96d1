"""A float64 copy of a model, on which finite differences are accurate enough to check gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from interp.autodiff.reverse import differentiate
from interp.ir.dtypes import FLOAT64, DType, is_float
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import Data, OptionalType, SequenceType, TensorType, Type, type_of
from interp.model.model import Model
from interp.ops.control.subgraphs import with_captured
from interp.ops.elementwise.cast import Cast
from interp.ops.operator import Operator
from interp.ops.random.base import Random
from interp.ops.semantics import infer_types
from interp.ops.training.accumulation import Accumulate
from interp.runtime.eager import run_eagerly
from interp.shapes.infer import infer_graph
from interp.support.errors import Error


def is_wide_float(dtype: DType) -> bool:
    """Return whether `dtype` is a float of 16 bits or more. Smaller ones are quantised codes."""
    return is_float(dtype) and dtype.itemsize > 1


def _wide_data(data: Data) -> Data:
    if isinstance(data, list):
        return [_wide_data(item) for item in data]
    is_wide = isinstance(data, np.ndarray) and is_wide_float(data.dtype)
    return data.astype(FLOAT64) if is_wide else data


class Float64Model:
    """The part of a model that computes `of`, as a function of offsets that are added to `wrt`.

    It runs on the NumPy definitions, and its random draws are the same each time.
    """

    def __init__(
        self, model: Model, feeds: Mapping[str, object], of: Sequence[str], wrt: Sequence[str]
    ) -> None:
        whole = with_captured(model.source.graph, [*map(model.find, wrt)])
        values = {value.name: value for value in whole.values()}
        data = model.run(feeds, [name for name in feeds if name in values])
        graph = whole.cut([values[k] for k in data], [values[k] for k in of])
        self._data = [_wide_data(x) for x in data.values()]
        types = infer_graph(graph, [type_of(x) for x in data.values()])
        widener = _Widener(types, {model.find(name): Value() for name in wrt})
        self._graph = widener.widen(graph)
        self.is_all_float64 = widener.is_all_float64
        """False if an operator exists only in narrower floats."""
        self.reseeded = widener.reseeded
        """Whether random nodes were given seeds, and so draw other numbers than the model's."""

    def run(self, offsets: Mapping[str, Data]) -> list[Data]:
        return run_eagerly(self._graph, [*self._data, *offsets.values()])

    def backward(self, offsets: Mapping[str, Data], grads: Sequence[Data]) -> dict[str, Data]:
        graph, first = self._graph, len(self._data)
        pullback = differentiate(graph, range(len(grads)), range(first, len(graph.inputs)))
        results = run_eagerly(pullback, [*self._data, *offsets.values(), *grads])
        return dict(zip(offsets, results, strict=True))


@dataclass
class _Widener:
    types: Mapping[Value, Type]
    """The types of the original's values."""
    offsets: Mapping[Value, Value]
    """For some values, a new input that is added to the value."""
    is_all_float64: bool = True
    reseeded: bool = False
    _copies: dict[Value, Value] = field(default_factory=dict)
    _nodes: list[Node] = field(default_factory=list)

    def widen(self, graph: Graph) -> Graph:
        inputs = [Value(type=_wide_type(value.type)) for value in graph.inputs]
        for value, copy in zip(graph.inputs, inputs, strict=True):
            self._define(value, copy)
        for node in graph.nodes:
            self._add(node)
        outputs = [self._find(value) for value in graph.outputs]
        return Graph([*inputs, *self.offsets.values()], self._nodes, outputs)

    def _define(self, value: Value, copy: Value) -> None:
        if value in self.offsets:
            copy = self._emit(Accumulate(), copy, self.offsets[value])
        self._copies[value] = copy

    def _find(self, value: Value) -> Value:
        if value not in self._copies:
            self._define(value, Value(type=_wide_type(value.type)))
        return self._copies[value]

    def _emit(self, op: Operator, *inputs: Value) -> Value:
        self._nodes.append(Node(op, inputs, [Value()]))
        return self._nodes[-1].outputs[0]

    def _add(self, node: Node) -> None:
        seeded = self._seeded(node)
        op, inputs = self._wide_op(seeded), [value and self._find(value) for value in node.inputs]
        narrow = not self._stays_wide(op, node)
        if narrow:
            self.is_all_float64, op = False, seeded
            pairs = zip(node.inputs, inputs, strict=True)
            inputs = [v and copy and self._cast(copy, v, None) for v, copy in pairs]
        outputs = [Value() for _ in node.outputs]
        self._nodes.append(Node(op, inputs, outputs, origins=node.labels))
        for value, copy in zip(node.outputs, outputs, strict=True):
            self._define(value, self._cast(copy, value, FLOAT64) if narrow else copy)

    def _seeded(self, node: Node) -> Operator:
        if not (isinstance(node.op, Random) and node.op.is_nondeterministic(node.inputs)):
            return node.op
        self.reseeded = True
        return node.op.replace(seed=len(self._nodes))

    def _cast(self, copy: Value, value: Value, dtype: DType | None) -> Value:
        """Cast the copy of a float `value` to `dtype`, or with None back to the value's own."""
        type_ = self.types.get(value, value.type)
        if isinstance(type_, TensorType) and is_wide_float(type_.dtype):
            return self._emit(Cast(to=type_.dtype if dtype is None else dtype), copy)
        return copy

    def _stays_wide(self, op: Operator, node: Node) -> bool:
        """Return whether `op` takes float64 for the node's inputs, and gives nothing narrower."""
        given = [_wide_type(self.types.get(v, v.type)) if v else None for v in node.inputs]
        try:
            results: Sequence[Type] = infer_types(op, given) or ()
        except Error:
            return False
        tensors = (t for t in results[: len(node.outputs)] if isinstance(t, TensorType))
        return all(tensor == _wide_type(tensor) for tensor in tensors)

    def _wide_op(self, op: Operator) -> Operator:
        wide = {name: self._wide_attribute(getattr(op, name)) for name in op.attribute_names}
        changes = {name: x for name, x in wide.items() if x is not getattr(op, name)}
        return op.replace(**changes) if changes else op

    def _wide_attribute(self, attribute: Any) -> Any:
        if isinstance(attribute, Graph):
            body = _Widener({}, {})
            graph = body.widen(attribute)
            self.is_all_float64 &= body.is_all_float64
            self.reseeded |= body.reseeded
            return graph
        if isinstance(attribute, Operator):
            return self._wide_op(attribute)
        if isinstance(attribute, np.dtype):
            return FLOAT64 if is_wide_float(attribute) else attribute
        return _wide_data(attribute) if isinstance(attribute, np.ndarray) else attribute


def _wide_type(type_: Type) -> Type:
    if isinstance(type_, SequenceType):
        return SequenceType(_wide_type(type_.element))
    if isinstance(type_, OptionalType):
        return replace(type_, element=_wide_type(type_.element))
    if isinstance(type_, TensorType) and is_wide_float(type_.dtype) and type_.dtype != FLOAT64:
        return TensorType(FLOAT64, type_.dims, _wide_data(type_.value))
    return type_
