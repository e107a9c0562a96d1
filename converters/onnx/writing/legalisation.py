"""Legalisation: a typed copy of a graph that holds only nodes which ONNX can express.

The copy's subgraphs capture nothing: they read the values of the graphs around them, as in ONNX.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from interp.autodiff.reverse import Pullback
from interp.ir.dtypes import BOOL, INT64
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.types import UNKNOWN, TensorType, Type, Undetermined, without_contents
from interp.ops.control.iteration import LoopBase
from interp.ops.control.loop import Loop
from interp.ops.custom import ArrayBackward, CustomOperator
from interp.ops.layout.reshape import Identity, Reshape
from interp.ops.operator import Operator
from interp.ops.random.base import random_nodes
from interp.ops.registry import qualified_name
from interp.ops.saved_function import SavedFunction
from interp.ops.semantics import as_list
from interp.ops.tensor import Tensor
from interp.shapes.infer import maybe_empty
from interp.shapes.sizes import SizeEmitter
from interp.support.errors import Error

from .functions import Call, with_constant_nodes
from .inference import Inference
from .nodes import ExportError, Unused
from .opsets import OpsetSelector
from .refusals import Refusal
from .rewrites import REWRITES, Rule, conform, needs_conforming


def legalise(graph: Graph, selector: OpsetSelector, refused: list[Refusal]) -> Graph:
    """Return a copy of `graph` that ONNX can express, and add other nodes to `refused`.

    Inputs lose their contents, so that nothing relies on a weight which a run may replace.
    """
    types = maybe_empty([without_contents(value.type) for value in graph.inputs])
    inputs = [Value(value.name, type_) for value, type_ in zip(graph.inputs, types, strict=True)]
    legaliser = _Legaliser(selector, dict(zip(graph.inputs, inputs, strict=True)), refused)
    outputs = legaliser.copy(graph.nodes, graph.outputs)
    return Graph(inputs, legaliser.nodes, outputs)


@dataclass
class _Legaliser:
    selector: OpsetSelector
    copies: dict[Value, Value]
    """The copy of each visible value. Constants are not copied."""
    refused: list[Refusal]
    nodes: list[Node] = field(default_factory=list)
    is_traced: bool = False
    """Whether the nodes come from an expansion, which has typed them already."""
    in_backward: bool = False
    """Whether the nodes belong to a backward function, which may call its operator again."""

    def copy(self, nodes: list[Node], outputs: Sequence[Value]) -> list[Value]:
        read = {*outputs, *(value for node in nodes for value in node.operands)}
        for node in nodes:
            inputs = [value and self.copies.get(value, value) for value in node.inputs]
            inference = Inference(node, [value.type if value else None for value in inputs])
            results = self._results(node, inference.results, read)
            typed = Node(node.op, inputs, results, node.name, node.labels)
            try:
                results = self._add(typed, inference)
            except ExportError as problem:
                key = qualified_name(node.op.domain, node.op.name)
                self.refused.append(Refusal(key, str(problem), node.label))
            self.copies.update(zip(node.outputs, results, strict=False))
        return [self.copies.get(value, value) for value in outputs]

    def _results(self, node: Node, types: list[Type], read: set[Value]) -> list[Value]:
        """Return a value for each result that the operator gives, as a schema may require it."""
        results: list[Value] = [Unused(type=type_) for type_ in types]
        for index, (value, type_) in enumerate(zip(node.outputs, types, strict=False)):
            if value.name or value in read:
                traced = self.is_traced and value.type != UNKNOWN
                results[index] = Value(value.name, value.type if traced else type_)
        return results

    def _add(self, node: Node, inference: Inference) -> list[Value]:
        """Add `node`, or others in its place, and return the results."""
        if isinstance(node.op, CustomOperator | SavedFunction | ArrayBackward):
            return self._call(node)
        if rule := REWRITES.get(type(node.op)):
            with suppress(Undetermined):
                if results := self._replace(node, rule):
                    return results
        if needs_conforming(node.op, node.inputs):
            with suppress(Undetermined):
                return self._replace(node, conform) or node.outputs
        inputs = node.inputs[: len(node.inputs) - getattr(node.op, "captured", 0)]
        own = Node(node.op, inputs, node.outputs, node.name, node.origins)
        try:
            opset = self.selector.lowest_opset(own)
        except ExportError as problem:
            return self._expand(node, problem)
        if not self.selector.should_keep(own, opset) and (results := self._try_to_expand(node)):
            return results
        own.op = self._with_bodies(node, inference)
        _require_no_random_replay(own.op)
        self.nodes += _reshape_loop_conditions(own)
        self.nodes.append(own)
        return node.outputs

    def _expand(self, node: Node, problem: ExportError) -> list[Value]:
        """Add the expansion of `node`, or raise `problem`, which says why it cannot stay."""
        if not node.op.defines("expand"):
            raise problem
        try:
            return self._replace(node, type(node.op).expand) or node.outputs
        except Undetermined:
            reason = f"{problem}, and its expansion needs what only the run can tell"
            raise ExportError(reason) from None

    def _try_to_expand(self, node: Node) -> list[Value] | None:
        trial = replace(self, nodes=[], refused=[])
        with suppress(ExportError):
            results = trial._expand(node, ExportError())
            if not trial.refused:
                self.nodes += trial.nodes
                return results
        return None

    def _call(self, node: Node) -> list[Value]:
        """Add `node` as a call. The function's inputs have no contents, so weights stay outside."""
        if not node.op.defines("expand"):
            raise ExportError("it is a Python function of arrays")
        formals = [value and Value(type=without_contents(value.type)) for value in node.inputs]
        results = [Value(type=without_contents(value.type)) for value in node.outputs]
        inner = _Legaliser(self.selector, {}, self.refused, in_backward=self.in_backward)
        use = Node(node.op, formals, results, origins=node.labels)
        found = inner._expand(use, ExportError("it is a custom operator"))
        body = with_constant_nodes(inner._graph(use.operands, found))
        backward = self._backward(use, body) if node.op.defines("grad") else None
        key = qualified_name(node.op.domain, node.op.name)
        function = node.op.function.key if isinstance(node.op, SavedFunction) else key
        call = Call(function=function, body=body, backward=backward)
        self.nodes.append(Node(call, node.operands, node.outputs, node.name, node.origins))
        return node.outputs

    def _backward(self, use: Node, forward: Graph) -> Graph | str:
        """Legalise a custom operator's backward function, or say why the file cannot hold it."""
        if self.in_backward:
            return "it is called by another backward function"
        inputs, outputs, grads = (
            [value and Value(type=value.type) for value in values]
            for values in (use.inputs, use.outputs, use.outputs)
        )
        wanted = tuple(index for index, value in enumerate(inputs) if value)
        op = Pullback(op=use.op, arity=len(inputs), results=len(outputs), wanted=wanted)
        node = Node(op, [*inputs, *outputs, *grads], [Value(type=v.type) for v in use.operands])
        inner = _Legaliser(self.selector, {}, [], in_backward=True)
        try:
            found = inner._expand(node, ExportError("it is a Python function"))
            graph = inner._graph(node.operands, found)
        except ExportError as problem:
            return str(problem)
        if inner.refused:
            return f"{inner.refused[0].what}: {inner.refused[0].reason}"
        if any(each.op.bodies and not isinstance(each.op, Call) for each in graph.nodes):
            return "it has control flow"
        if not self.selector.needs_no_later_opsets(graph, forward):
            return "it needs a later opset than the model does"
        return with_constant_nodes(graph)

    def _replace(self, node: Node, rule: Rule) -> list[Value] | None:
        """Add the nodes that `rule` builds in place of `node`, unless it declines."""
        sizes = SizeEmitter(may_be_empty=True)
        placeholders = {value: sizes.placeholder(value) for value in dict.fromkeys(node.operands)}
        try:
            made = rule(node.op, *(value and Tensor(placeholders[value]) for value in node.inputs))
        except Error as error:
            raise ExportError(str(error)) from error
        if made is None:
            return None
        pairs = zip(node.outputs, as_list(made), strict=False)
        wanted = {old: new.value for old, new in pairs if not isinstance(old, Unused)}
        sizes.replace_constants(list(wanted.values()))
        parts = nodes_behind(wanted.values())
        for part in parts:
            part.name, part.origins = node.name, node.labels
        originals = {placeholder: value for value, placeholder in placeholders.items()}
        inner = replace(self, copies=originals, is_traced=True)
        found = dict(zip(wanted, inner.copy(parts, list(wanted.values())), strict=True))
        return [self._named(found[v], v, node) if v in found else v for v in node.outputs]

    def _named(self, value: Value, result: Value, node: Node) -> Value:
        """Give `value` the name and the type of the `result` of `node` that it replaces."""
        if value.producer is None and value.constant is not None and not value.name:
            return Value(result.name, value.type)
        if value.name or value.producer is None or value in node.inputs:
            if not result.name:
                return value
            value = self._identity(value, node.labels)
        value.name = result.name
        if result.type != UNKNOWN:
            value.type = result.type
        return value

    def _identity(self, value: Value, origins: tuple[str, ...] = ()) -> Value:
        self.nodes.append(Node(Identity(), [value], [Value(type=value.type)], origins=origins))
        return self.nodes[-1].outputs[0]

    def _with_bodies(self, node: Node, inference: Inference) -> Operator:
        captured = node.operands[len(node.operands) - getattr(node.op, "captured", 0) :]
        bodies = {}
        for name, body in node.op.set_attributes().items():
            if isinstance(body, Graph):
                types = inference.body_inputs(body)[: len(body.inputs) - len(captured)]
                if isinstance(node.op, Loop):
                    types[:2] = map(without_contents, node.op.control_types())
                bodies[name] = self._body(body, types, captured)
        return node.op.replace(**bodies) if bodies else node.op

    def _body(self, body: Graph, types: list[Type], captured: list[Value]) -> Graph:
        inputs = [Value(v.name, type_) for v, type_ in zip(body.inputs, types, strict=False)]
        copies = dict(zip(body.inputs, inputs + captured, strict=True))
        inner = _Legaliser(self.selector, copies, self.refused)
        return inner._graph(inputs, inner.copy(body.nodes, body.outputs))

    def _graph(self, inputs: list[Value], found: list[Value]) -> Graph:
        """Finish a subgraph or function. An outer or repeated output goes through an Identity."""
        own = {value for node in self.nodes for value in node.outputs}
        outputs: list[Value] = []
        for value in found:
            outputs.append(value if value in own else self._identity(value))
            own.discard(value)
        return Graph(inputs, self.nodes, outputs)


def _require_no_random_replay(op: Operator) -> None:
    """Refuse a backward loop that would get other random numbers than its forward loop."""
    if isinstance(op, LoopBase) and op.replays and random_nodes(op.body):
        raise ExportError("it draws the random numbers of the forward pass again, in reverse order")


def _reshape_loop_conditions(node: Node) -> list[Node]:
    """Give a Loop's conditions the rank that its body declares, which runtimes check.

    Return the nodes that must precede it.
    """
    if not isinstance(node.op, Loop):
        return []
    body, shape = node.op.body, node.op.condition_shape
    if last := _reshape_node(body.outputs[0], shape):
        body.nodes.append(last)
        body.outputs[0] = last.outputs[0]
    if not (first := _reshape_node(node.padded_inputs(2)[1], shape)):
        return []
    node.inputs[1] = first.outputs[0]
    return [first]


def _reshape_node(condition: Value | None, shape: tuple[int, ...]) -> Node | None:
    wanted = TensorType(BOOL, shape)
    if condition is None or condition.type == wanted:
        return None
    return Node(Reshape(), [condition, Value.of(np.array(shape, INT64))], [Value(type=wanted)])
