"""A typed copy of a graph, in operators that ONNX has.

The copy's subgraphs capture nothing: they read the values of the graphs around them, as in ONNX.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from interp.autodiff.reverse import Pullback
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.types import UNKNOWN, Type, Undetermined, without_contents
from interp.ops.control.loop import Loop
from interp.ops.custom import ArrayBackward, CustomOperator
from interp.ops.layout.reshape import Identity
from interp.ops.operator import Operator
from interp.ops.registry import qualified_name
from interp.ops.saved_function import SavedFunction
from interp.ops.semantics import as_list
from interp.ops.tensor import Tensor
from interp.shapes.infer import maybe_empty
from interp.shapes.sizes import SizeEmitter
from interp.support.errors import Error

from .draft import Unfit, Unused
from .functions import Call, self_contained
from .inference import Inference
from .loops import conform_conditions, require_forward_draws
from .opsets import Speller
from .refusals import Refusal
from .rewrites import Rule, conform, needs_conforming, rewrite_of


def lower(graph: Graph, speller: Speller, refused: list[Refusal]) -> Graph:
    """What cannot be lowered is added to `refused`.

    Inputs lose their contents, so that nothing relies on a weight which a run may replace.
    """
    types = maybe_empty([without_contents(value.type) for value in graph.inputs])
    inputs = [Value(value.name, type_) for value, type_ in zip(graph.inputs, types, strict=True)]
    lowering = _Lowering(speller, dict(zip(graph.inputs, inputs, strict=True)), refused)
    outputs = lowering.copy(graph.nodes, graph.outputs)
    return Graph(inputs, lowering.nodes, outputs)


@dataclass
class _Lowering:
    speller: Speller
    copies: dict[Value, Value]
    """The copy of each value in sight. Constants are not copied."""
    refused: list[Refusal]
    nodes: list[Node] = field(default_factory=list)
    is_traced: bool = False
    """Whether the nodes come from an expansion, which has typed them already."""
    in_backward: bool = False
    """Whether they belong to a backward function, which may call its own operator again."""

    def copy(self, nodes: list[Node], outputs: Sequence[Value]) -> list[Value]:
        read = {*outputs, *(value for node in nodes for value in node.operands)}
        for node in nodes:
            inputs = [value and self.copies.get(value, value) for value in node.inputs]
            inference = Inference(node, [value.type if value else None for value in inputs])
            results = self._results(node, inference.results, read)
            typed = Node(node.op, inputs, results, node.name, node.labels)
            try:
                results = self._add(typed, inference)
            except Unfit as problem:
                key = qualified_name(node.op.domain, node.op.name)
                self.refused.append(Refusal(key, str(problem), node.label))
            self.copies.update(zip(node.outputs, results, strict=False))
        return [self.copies.get(value, value) for value in outputs]

    def _results(self, node: Node, types: list[Type], read: set[Value]) -> list[Value]:
        """A value for each result that the operator gives, as a schema may insist on it."""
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
        if rule := rewrite_of(node.op):
            with suppress(Undetermined):
                if results := self._replace(node, rule):
                    return results
        if needs_conforming(node.op, node.inputs):
            with suppress(Undetermined):
                return self._replace(node, conform) or node.outputs
        own = Node(node.op, _own_inputs(node), node.outputs, node.name, node.origins)
        try:
            opset = self.speller.lowest_opset(own)
        except Unfit as problem:
            return self._expand(node, problem)
        if not self.speller.is_worth(own, opset) and (results := self._try_to_expand(node)):
            return results
        own.op = self._with_bodies(node, inference)
        require_forward_draws(own.op)
        self.nodes += conform_conditions(own)
        self.nodes.append(own)
        return node.outputs

    def _expand(self, node: Node, problem: Unfit) -> list[Value]:
        """`problem` is why the node cannot stay."""
        if not node.op.defines("expand"):
            raise problem
        try:
            return self._replace(node, type(node.op).expand) or node.outputs
        except Undetermined:
            raise Unfit(f"{problem}, and its expansion needs what only the run can tell") from None

    def _try_to_expand(self, node: Node) -> list[Value] | None:
        trial = replace(self, nodes=[], refused=[])
        with suppress(Unfit):
            results = trial._expand(node, Unfit())
            if not trial.refused:
                self.nodes += trial.nodes
                return results
        return None

    def _call(self, node: Node) -> list[Value]:
        """A function's inputs have no contents, so that weights stay outside it."""
        if not node.op.defines("expand"):
            raise Unfit("it is a Python function of arrays")
        formals = [value and Value(type=without_contents(value.type)) for value in node.inputs]
        results = [Value(type=without_contents(value.type)) for value in node.outputs]
        inner = _Lowering(self.speller, {}, self.refused, in_backward=self.in_backward)
        use = Node(node.op, formals, results, origins=node.labels)
        found = inner._expand(use, Unfit("it is a custom operator"))
        body = self_contained(inner._graph(use.operands, found))
        backward = self._backward(use, body) if node.op.defines("grad") else None
        call = Call(function=_function_name(node.op), body=body, backward=backward)
        self.nodes.append(Node(call, node.operands, node.outputs, node.name, node.origins))
        return node.outputs

    def _backward(self, use: Node, forward: Graph) -> Graph | str:
        """Lower a custom operator's backward function, or say why the file cannot hold it."""
        if self.in_backward:
            return "it is called by another backward function"
        inputs, outputs, grads = (
            [value and Value(type=value.type) for value in values]
            for values in (use.inputs, use.outputs, use.outputs)
        )
        wanted = tuple(index for index, value in enumerate(inputs) if value)
        op = Pullback(op=use.op, arity=len(inputs), results=len(outputs), wanted=wanted)
        node = Node(op, [*inputs, *outputs, *grads], [Value(type=v.type) for v in use.operands])
        inner = _Lowering(self.speller, {}, [], in_backward=True)
        try:
            graph = inner._graph(
                node.operands, inner._expand(node, Unfit("it is a Python function"))
            )
        except Unfit as problem:
            return str(problem)
        if inner.refused:
            return f"{inner.refused[0].what}: {inner.refused[0].reason}"
        if any(each.op.bodies and not isinstance(each.op, Call) for each in graph.nodes):
            return "it has control flow"
        if not self.speller.needs_no_more(graph, forward):
            return "it needs a later opset than the model does"
        return self_contained(graph)

    def _replace(self, node: Node, rule: Rule) -> list[Value] | None:
        """Add the nodes that `rule` builds in place of `node`, unless it declines."""
        sizes = SizeEmitter(may_be_empty=True)
        placeholders = {value: sizes.placeholder(value) for value in dict.fromkeys(node.operands)}
        try:
            made = rule(node.op, *(value and Tensor(placeholders[value]) for value in node.inputs))
        except Error as error:
            raise Unfit(str(error)) from error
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
        """`value` with the name and the type of the `result` of `node` that it stands for."""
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
        inner = _Lowering(self.speller, copies, self.refused)
        return inner._graph(inputs, inner.copy(body.nodes, body.outputs))

    def _graph(self, inputs: list[Value], found: list[Value]) -> Graph:
        """Each output of a subgraph or a function must be a result of its own."""
        own = {value for node in self.nodes for value in node.outputs}
        outputs: list[Value] = []
        for value in found:
            outputs.append(value if value in own else self._identity(value))
            own.discard(value)
        return Graph(inputs, self.nodes, outputs)


def _function_name(op: Operator) -> str:
    if isinstance(op, SavedFunction):
        return op.function.key
    return qualified_name(op.domain, op.name)


def _own_inputs(node: Node) -> list[Value | None]:
    return node.inputs[: len(node.inputs) - getattr(node.op, "captured", 0)]
