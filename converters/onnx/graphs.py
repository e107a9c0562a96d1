"""Graph messages as IR: names resolved, functions inlined, captured values made explicit."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from interp.ir.dtypes import Array
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.types import UNKNOWN, TensorType
from interp.ops.attributes import make_operator
from interp.ops.layout.reshape import Identity
from interp.ops.paddle.ties import CLASSIC
from interp.ops.registry import find_operator
from interp.ops.saved_function import LocalFunction, SavedFunction
from interp.ops.semantics import check_arity, with_label
from interp.ops.tensor import Tensor
from interp.ops.unreadable import Unreadable, is_tolerant
from interp.support.errors import Error, ModelError, UnsupportedError
from interp.support.limits import NESTING, NODES

from .attributes import constant_of, read_attribute, with_declared_ranks, with_dtypes
from .functions import Functions
from .nodes import (
    BACKWARD,
    CLASSIC_TIES,
    GRADIENT,
    free_names,
    key_of,
    label_of,
    opset_of,
    read_opsets,
    subgraphs,
    topological_order,
)
from .proto import pb, text
from .tensors import TensorReader
from .types import read_dtype, read_type
from .upgrades import Draft, apply_upgrades

_Inputs = list[Value | None]


@dataclass
class Scope:
    """The visible names, and the graph that nodes are added to."""

    opsets: dict[str, int]
    values: ChainMap[str, Value] = field(default_factory=ChainMap)
    nodes: list[Node] = field(default_factory=list)
    prefix: str = ""
    """Inside a function, the prefix that makes its names unique."""
    arguments: dict[str, pb.AttributeProto] = field(default_factory=dict)
    """Inside a function, the attributes of the call."""
    absent: frozenset[str] = frozenset()
    """Inside a function, the optional inputs that the call leaves out."""
    depth: int = 0
    """The number of enclosing subgraphs and calls."""

    def find(self, name: str) -> Value:
        for names in self.values.maps:
            if value := names.get(name):
                return value
        raise ModelError(f'reads "{text(name)}", which nothing defines')

    def find_own(self, name: str) -> Value:
        value = self.find(name)
        if name not in self.values.maps[0]:
            raise UnsupportedError(f'names "{name}", which belongs to the graph around its own')
        return value

    def define(self, name: str, value: Value) -> Value:
        if name:
            if name in (own := self.values.maps[0]):
                raise ModelError(f'defines "{text(name)}" a second time')
            value.name, own[name] = self.prefix + text(name), value
        return value


class GraphReader:
    def __init__(self, tensors: TensorReader, functions: Functions) -> None:
        self._tensors, self._functions = tensors, functions
        self.weights: list[Value] = []
        self.overridable: set[Value] = set()
        self._declared: dict[str, pb.TypeProto] = {}
        self._nodes_read = 0

    def read(self, proto: pb.GraphProto, scope: Scope, *, is_body: bool = False) -> Graph:
        weights = {tensor.name: self._initializer(tensor, scope) for tensor in proto.initializer}
        stored = [(t.values.name, self._tensors.sparse(t)) for t in proto.sparse_initializer]
        weights |= {name: self._add_weight(name, array, scope) for name, array in stored}
        _require_distinct([declared.name for declared in proto.input], "input")
        inputs = []
        for declared in proto.input:
            if declared.name not in weights:
                type_ = UNKNOWN if is_body else read_type(declared.type, text(declared.name))
                inputs.append(scope.define(declared.name, Value(type=type_)))
            elif not is_body:
                self.overridable.add(weights[declared.name])
        if is_tolerant():
            self._declared |= {each.name: each.type for each in (*proto.value_info, *proto.output)}
        self._add_nodes(proto.node, scope)
        try:
            outputs = [scope.find(output.name) for output in proto.output]
        except ModelError as error:
            raise with_label("an output of the graph", error) from error
        graph = Graph(inputs, scope.nodes, outputs)
        if not is_body:
            _drop_clashing_names(graph, scope)
        return graph

    def _initializer(self, tensor: pb.TensorProto, scope: Scope) -> Value:
        try:
            array = self._tensors.dense(tensor)
        except Error as error:
            if not is_tolerant():
                raise
            type_ = TensorType(read_dtype(tensor.data_type), [max(n, 0) for n in tensor.dims])
            op, value = Unreadable(error=error, declared=(type_,)), Value()
            scope.nodes.append(Node(op, [], [value], origins=(f'Weight "{text(tensor.name)}"',)))
            return scope.define(tensor.name, value)
        return self._add_weight(tensor.name, array, scope)

    def _add_weight(self, name: str, array: Array, scope: Scope) -> Value:
        self.weights.append(scope.define(name, Value.of(array)))
        return self.weights[-1]

    def _add_nodes(self, nodes: Sequence[pb.NodeProto], scope: Scope) -> None:
        # A subgraph that is passed to a function can refer to itself, which `Functions` cannot see.
        self._nodes_read += len(nodes)
        NODES.require(self._nodes_read)
        NESTING.require(scope.depth)
        for node in topological_order(list(nodes)):
            try:
                self._add_node(node, scope)
            except Error as error:
                if not is_tolerant():
                    raise with_label(label_of(node), error) from error
                self._add_unreadable(node, error, scope)

    def _add_unreadable(self, node: pb.NodeProto, error: Error, scope: Scope) -> None:
        names = [n for n in dict.fromkeys(node.output) if n and n not in scope.values.maps[0]]
        declared = tuple(read_type(self._declared.get(name, pb.TypeProto())) for name in names)
        inputs = [scope.values[name] for name in node.input if name in scope.values]
        outputs = [scope.define(name, Value()) for name in names] or [Value()]
        op = Unreadable(error=error, declared=declared)
        scope.nodes.append(Node(op, inputs, outputs, text(node.name), (label_of(node),)))

    def _add_node(self, node: pb.NodeProto, scope: Scope) -> None:
        inputs = [scope.find(n) if n and n not in scope.absent else None for n in node.input[:]]
        names = node.output[:]
        while len(names) > 1 and not names[-1]:
            names.pop()
        if not names:
            raise ModelError("has no output")
        if function := self._functions.called_by(node):
            has_backward = any(each.name == BACKWARD for each in function.attribute_proto)
            call = self._call_with_backward if has_backward else self._inline
            self._bind(node, names, call(function, node, inputs, scope), scope)
            return
        attributes = _resolve_references(node.attribute[:], scope)
        captured = self._captured(attributes, scope) if attributes else {}
        values = {text(k): self._attribute(a, captured, scope) for k, a in attributes.items()}
        if (key := key_of(node)) == "Constant":
            self._add_weight(names[0], constant_of(values), scope)
            return
        if key == GRADIENT:
            from .gradient import gradients

            self._bind(node, names, gradients(inputs, values, scope.nodes, scope.find_own), scope)
            return
        if key == "Loop":  # Captured values must not take the place of an omitted input.
            inputs += [None] * (2 - len(inputs))
        if key in ("Loop", "Scan"):
            values = with_declared_ranks(key, values, attributes)
        tensors = [Tensor(value) if value else None for value in inputs]
        draft = Draft(key, tensors, values, len(names))
        results = apply_upgrades(draft, opset_of(node, scope.opsets))
        if results is not None and draft.attributes:
            raise UnsupportedError(f"has the unknown attribute {', '.join(draft.attributes)}")
        outputs = [t.value for t in results] if results else _build(draft, list(captured.values()))
        if node.doc_string == CLASSIC_TIES and (made := outputs[0].producer) and not results:
            made.op = CLASSIC.get(type(made.op), type(made.op))(**made.op.set_attributes())
        parts = nodes_behind(outputs, {*filter(None, inputs), *captured.values()})
        is_rewritten = bool(results) or draft.key != key or len(parts) > 1
        for made in parts:
            made.name = scope.prefix + text(node.name) if node.name else ""
            made.origins = (label_of(node),) if is_rewritten else ()
            scope.nodes.append(made)
        self._bind(node, names, outputs, scope)

    def _bind(
        self, node: pb.NodeProto, names: list[str], results: list[Value], scope: Scope
    ) -> None:
        """Give each result its name, through an Identity if it has one already."""
        if len(results) < len(names):
            raise ModelError(f"has {len(names)} outputs, but gives only {len(results)}")
        for name, result in zip(names, results, strict=False):
            named = Value() if result.name else result
            if result.name:
                scope.nodes.append(Node(Identity(), [result], [named], origins=(label_of(node),)))
            scope.define(name, named)

    def _captured(self, attributes: dict[str, pb.AttributeProto], scope: Scope) -> dict[str, Value]:
        """Return the outer values that subgraphs must take as inputs: all but constants."""
        if not (graphs := subgraphs(attributes.values())):
            return {}
        read = {name: scope.find(name) for name in free_names(graphs) if name not in scope.absent}
        return {k: v for k, v in read.items() if v.constant is None or v in self.overridable}

    def _attribute(
        self, proto: pb.AttributeProto, captured: dict[str, Value], scope: Scope
    ) -> object:
        if not proto.HasField("g"):
            return read_attribute(proto, self._tensors)
        placeholders = {name: Value(value.name) for name, value in captured.items()}
        values = scope.values.new_child(placeholders).new_child()
        inner = replace(scope, values=values, nodes=[], depth=scope.depth + 1)
        body = self.read(proto.g, inner, is_body=True)
        body.inputs += placeholders.values()
        return body

    def _inline(
        self, function: pb.FunctionProto, call: pb.NodeProto, inputs: _Inputs, scope: Scope
    ) -> list[Value]:
        attributes = _resolve_references(call.attribute, scope)
        if len(inputs) > len(function.input):
            raise ModelError(f"takes at most {len(function.input)} inputs, but has {len(inputs)}")
        _require_distinct(function.input, "function input")
        given = {name: value for name, value in zip(function.input, inputs, strict=False) if value}
        inner = Scope(
            scope.opsets | read_opsets(function.opset_import),
            ChainMap(given),
            scope.nodes,
            prefix=f"{scope.prefix}{text(call.name or next(filter(None, call.output), ''))}/",
            arguments={default.name: default for default in function.attribute_proto} | attributes,
            absent=frozenset(function.input) - frozenset(given),
            depth=scope.depth + 1,
        )
        self._add_nodes(function.node, inner)
        return [inner.find(name) for name in function.output]

    def _call_with_backward(
        self, function: pb.FunctionProto, call: pb.NodeProto, inputs: _Inputs, scope: Scope
    ) -> list[Value]:
        """Add a call as one node, so that its gradient is the backward function's."""
        formals, weights = [v and Value() for v in inputs], len(self.weights)
        own: list[Node] = []
        results = self._inline(function, call, formals, replace(scope, nodes=own))
        forward = Graph([*filter(None, formals)], own, results)
        stored = next(each for each in function.attribute_proto if each.name == BACKWARD)
        backward: Graph | str = text(stored.s)
        if stored.HasField("g"):
            inner = Scope(scope.opsets | read_opsets(function.opset_import), depth=scope.depth + 1)
            backward = self.read(stored.g, inner, is_body=True)
        del self.weights[weights:]  # Its constants belong to the operator, not to the model.
        op = SavedFunction(function=LocalFunction(key_of(call), forward, backward))
        op.check_attributes()
        outputs, name = [Value() for _ in results], call.name and scope.prefix + text(call.name)
        scope.nodes.append(Node(op, filter(None, inputs), outputs, name, (label_of(call),)))
        return outputs


def _drop_clashing_names(graph: Graph, scope: Scope) -> None:
    """Unname each value of an inlined function whose name the graph itself uses."""
    own = scope.values.maps[0]
    for value in graph.values():
        if own.get(value.name, value) is not value:
            value.name = ""


def _require_distinct(names: Sequence[str], kind: str) -> None:
    if len(set(names)) < len(names):
        raise ModelError(f"has the {kind} {text(Counter(names).most_common(1)[0][0])} twice")


def _resolve_references(
    attributes: Sequence[pb.AttributeProto], scope: Scope
) -> dict[str, pb.AttributeProto]:
    """Replace references by the call's attributes. Drop those that the call does not give."""
    if len(attributes) > 1:
        _require_distinct([attribute.name for attribute in attributes], "attribute")
    return {
        a.name: scope.arguments[a.ref_attr_name] if a.ref_attr_name else a
        for a in attributes
        if not a.ref_attr_name or a.ref_attr_name in scope.arguments
    }


def _build(draft: Draft, captured: list[Value]) -> list[Value]:
    cls = find_operator(draft.key)
    if cls is None:
        raise UnsupportedError(f"needs the unknown operator {draft.key}")
    attributes = with_dtypes(cls, draft.attributes) if draft.attributes else {}
    for name, count in (("outputs", draft.outputs), ("captured", len(captured))):
        if name in cls.attribute_names:
            attributes[name] = count
    op = make_operator(cls, attributes)
    inputs = [None if tensor is None else tensor.value for tensor in draft.inputs] + captured
    while inputs and inputs[-1] is None:
        inputs.pop()
    check_arity(op, [value is not None for value in inputs])
    outputs = [Value() for _ in range(draft.outputs)]
    Node(op, inputs, outputs)  # It lives on as their producer.
    return outputs
