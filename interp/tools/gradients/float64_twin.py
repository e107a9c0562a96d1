"""A model's twin in float64, on which finite differences are exact enough to judge gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from interp.autodiff.reverse import differentiate
from interp.ir.dtypes import FLOAT64, DType, is_float
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import Data, OptionalType, SequenceType, TensorType, Type, type_of
from interp.model.model import Model
from interp.ops.control.capturing import with_captured
from interp.ops.elementwise.cast import Cast
from interp.ops.operator import Operator
from interp.ops.random.base import Random
from interp.ops.semantics import infer_types
from interp.ops.training.flow import Accumulate
from interp.runtime.eager import run_eagerly
from interp.shapes.infer import infer_graph
from interp.support.errors import Error


def is_real(dtype: DType) -> bool:
    """Floats of 8 bits or fewer are codes, which a twin leaves as they are."""
    return is_float(dtype) and dtype.itemsize > 1


def widened(data: Data) -> Data:
    if isinstance(data, list):
        return [widened(item) for item in data]
    return data.astype(FLOAT64) if isinstance(data, np.ndarray) and is_real(data.dtype) else data


class Twin:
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
        self._data = [widened(x) for x in data.values()]
        types = infer_graph(graph, [type_of(x) for x in data.values()])
        widener = _Widener(types, {model.find(name): Value() for name in wrt})
        self._graph = widener.widen(graph)
        self.exact = widener.exact
        """Whether all of it is in float64. Some operators exist only in narrower floats."""
        self.reseeded = widener.reseeded
        """Whether the model draws other numbers than its twin."""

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
    """Those of the original."""
    offsets: Mapping[Value, Value]
    """For some values, a new input that is added to it."""
    exact: bool = True
    reseeded: bool = False
    _twins: dict[Value, Value] = field(default_factory=dict)
    _nodes: list[Node] = field(default_factory=list)

    def widen(self, graph: Graph) -> Graph:
        inputs = [Value(type=_wide_type(value.type)) for value in graph.inputs]
        for value, twin in zip(graph.inputs, inputs, strict=True):
            self._define(value, twin)
        for node in graph.nodes:
            self._add(node)
        outputs = [self._find(value) for value in graph.outputs]
        return Graph([*inputs, *self.offsets.values()], self._nodes, outputs)

    def _define(self, value: Value, twin: Value) -> None:
        if value in self.offsets:
            twin = self._emit(Accumulate(), twin, self.offsets[value])
        self._twins[value] = twin

    def _find(self, value: Value) -> Value:
        if value not in self._twins:
            self._define(value, Value(type=_wide_type(value.type)))
        return self._twins[value]

    def _emit(self, op: Operator, *inputs: Value) -> Value:
        self._nodes.append(Node(op, inputs, [Value()]))
        return self._nodes[-1].outputs[0]

    def _add(self, node: Node) -> None:
        seeded = self._seeded(node)
        op, inputs = self._wide_op(seeded), [value and self._find(value) for value in node.inputs]
        narrow = not self._stays_wide(op, node)
        if narrow:
            self.exact, op = False, seeded
            pairs = zip(node.inputs, inputs, strict=True)
            inputs = [v and twin and self._cast(twin, v, None) for v, twin in pairs]
        outputs = [Value() for _ in node.outputs]
        self._nodes.append(Node(op, inputs, outputs, origins=node.labels))
        for value, twin in zip(node.outputs, outputs, strict=True):
            self._define(value, self._cast(twin, value, FLOAT64) if narrow else twin)

    def _seeded(self, node: Node) -> Operator:
        if not (isinstance(node.op, Random) and node.op.draws_anew(node.inputs)):
            return node.op
        self.reseeded = True
        return node.op.replace(seed=len(self._nodes))

    def _cast(self, twin: Value, value: Value, dtype: DType | None) -> Value:
        """Convert the twin of a real `value` to `dtype`, or back to that value's own."""
        type_ = self.types.get(value, value.type)
        if isinstance(type_, TensorType) and is_real(type_.dtype):
            return self._emit(Cast(to=type_.dtype if dtype is None else dtype), twin)
        return twin

    def _stays_wide(self, op: Operator, node: Node) -> bool:
        """Whether `op` takes float64 for the node's inputs, and then gives nothing narrower."""
        given = [_wide_type(self.types.get(v, v.type)) if v else None for v in node.inputs]
        try:
            results: Sequence[Type] = infer_types(op, given) or ()
        except Error:
            return False
        tensors = (t for t in results[: len(node.outputs)] if isinstance(t, TensorType))
        return all(tensor == _wide_type(tensor) for tensor in tensors)

    def _wide_op(self, op: Operator) -> Operator:
        changes = {}
        for name in op.attribute_names:
            attribute = getattr(op, name)
            if (wide := self._wide_attribute(attribute)) is not attribute:
                changes[name] = wide
        return op.replace(**changes) if changes else op

    def _wide_attribute(self, attribute: Any) -> Any:
        if isinstance(attribute, Graph):
            body = _Widener({}, {})
            graph = body.widen(attribute)
            self.exact &= body.exact
            self.reseeded |= body.reseeded
            return graph
        if isinstance(attribute, Operator):
            return self._wide_op(attribute)
        if isinstance(attribute, np.dtype):
            return FLOAT64 if is_real(attribute) else attribute
        return widened(attribute) if isinstance(attribute, np.ndarray) else attribute


def _wide_type(type_: Type) -> Type:
    if isinstance(type_, SequenceType):
        return SequenceType(_wide_type(type_.element))
    if isinstance(type_, OptionalType):
        return replace(type_, element=_wide_type(type_.element))
    if isinstance(type_, TensorType) and is_real(type_.dtype) and type_.dtype != FLOAT64:
        return TensorType(FLOAT64, type_.dims, widened(type_.value))
    return type_
