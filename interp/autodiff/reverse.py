"""Backpropagation over a graph.

It adds one `Pullback` node for each node on a path from `wrt` to a seeded value. That needs no
types, so the result holds for all sizes. The gradient rules run later, as those nodes' expansions,
once the shapes are known.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from interp.ir.dtypes import is_float, is_narrow_float
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.types import (
    UNKNOWN,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    without_contents,
)
from interp.ops.gradients import Outputs, passes_gradients
from interp.ops.layout.reshape import Identity
from interp.ops.operator import Operator
from interp.ops.random.base import unseeded_nodes
from interp.ops.semantics import as_list, with_label
from interp.ops.tensor import Tensor
from interp.ops.training.accumulation import Accumulate, Narrow, Widen, ZerosLike, unbroadcast
from interp.support.errors import UnsupportedError


def may_be_float(type_: Type) -> bool:
    if isinstance(type_, SequenceType | OptionalType):
        return may_be_float(type_.element)
    if isinstance(type_, TensorType):
        return is_float(type_.dtype)
    return not isinstance(type_, MapType)


def has_gradient(op: Operator | type[Operator]) -> bool:
    return any(map(op.defines, ("grad", "decompose", "expand"))) or op.piecewise_constant


class _Term(NamedTuple):
    grad: Value
    origins: tuple[str, ...]


def backpropagate(
    nodes: Sequence[Node],
    seeds: Sequence[tuple[Value, Value]],
    wrt: Sequence[Value],
    types: Mapping[Value, Type],
) -> list[Value]:
    """Return the gradients of `wrt`, given `seeds`: pairs of a value and its gradient.

    `types` has what is known beyond the values' own types.
    """
    active = _active_values(nodes, wrt, types)
    terms: defaultdict[Value | None, list[_Term]] = defaultdict(list)

    @cache
    def total(value: Value) -> Value | None:
        return _sum(terms[value], value, types.get(value, value.type)) if terms[value] else None

    for value, seed in seeds:
        terms[value].append(_Term(seed, ()))
    for node in reversed(nodes):
        reached = [total(value) if value in active else None for value in node.outputs]
        wanted = tuple(index for index, value in enumerate(node.inputs) if value in active)
        if any(reached) and wanted and passes_gradients(node.op):
            origins = tuple(f"the gradient of {label}" for label in node.labels)
            grads = _pull_back(node, reached, wanted, origins, types)
            for index, grad in zip(wanted, grads, strict=True):
                terms[node.inputs[index]].append(_Term(grad, origins))
    return [total(v) or _gradient_node(ZerosLike(), [v], [v], ())[0] for v in wrt]


def _sum(terms: Sequence[_Term], value: Value, type_: Type) -> Value:
    """Add up the gradients of `value`. A sum of narrow floats is rounded only once."""
    (total, _), *rest = terms
    may_be_narrow = is_narrow_float(type_.dtype) if isinstance(type_, TensorType) else True
    if is_widened := may_be_narrow and len(rest) > 1:
        typed = Widen().infer(without_contents(value.type))
        (total,) = Node(Widen(), [total], [Value(type=typed)], origins=rest[0].origins).outputs
    for grad, origins in rest:
        (total,) = _gradient_node(Accumulate(), [total, grad], [total], origins)
    if is_widened:
        (total,) = _gradient_node(Narrow(), [total, rest[-1].grad], [value], rest[-1].origins)
    return total


def differentiate(body: Graph, of: Sequence[int], wrt: Sequence[int]) -> Graph:
    """Return a subgraph's gradient graph, as `Differentiate` describes it."""
    seeds = [(body.outputs[index], Value()) for index in of]
    grads = backpropagate(body.nodes, seeds, [body.inputs[index] for index in wrt], {})
    inputs = [*body.inputs, *(seed for _, seed in seeds)]
    return Graph(inputs, nodes_behind(grads, set(inputs)), grads)


def _active_values(
    nodes: Sequence[Node], wrt: Collection[Value], types: Mapping[Value, Type]
) -> set[Value]:
    """Return the values that depend differentiably on `wrt`."""
    active = set(wrt)
    for node in nodes:
        if passes_gradients(node.op) and not active.isdisjoint(node.operands):
            active.update(v for v in node.outputs if may_be_float(types.get(v, v.type)))
    return active


def _gradient_node(
    op: Operator, inputs: Sequence[Value | None], of: Sequence[Value], origins: tuple[str, ...]
) -> list[Value]:
    results = [Value(type=without_contents(v.type)) for v in of]
    return Node(op, inputs, results, origins=origins).outputs


def _pull_back(
    node: Node,
    reached: Sequence[Value | None],
    wanted: tuple[int, ...],
    origins: tuple[str, ...],
    types: Mapping[Value, Type],
) -> list[Value]:
    targets = [value for index, value in enumerate(node.inputs) if value and index in wanted]
    if not has_gradient(node.op) and UNKNOWN not in (types.get(v, v.type) for v in node.outputs):
        raise with_label(node.label, UnsupportedError("has no gradient"))
    try:
        _require_repeatable((each for body in node.op.bodies for each in body.nodes), "subgraph")
    except UnsupportedError as error:
        raise with_label(node.label, error) from error
    if node.op.defines("decompose"):
        grads = _through_decomposition(node, reached, wanted)
        return [
            _gradient_node(Identity(), [grad], [x], origins)[0]
            for grad, x in zip(grads, targets, strict=True)
        ]
    if node.op.bodies and node.op.defines("grad"):
        return _through_subgraphs(node, reached, wanted, origins)
    op = Pullback(op=node.op, arity=len(node.inputs), results=len(node.outputs), wanted=wanted)
    return _gradient_node(op, [*node.inputs, *node.outputs, *reached], targets, origins)


def _require_repeatable(nodes: Iterable[Node], place: str) -> None:
    """Refuse nodes that run again for a gradient, and would not compute what they did before."""
    for node in unseeded_nodes(nodes):
        raise UnsupportedError(
            f"has no gradient, since {node.label} in its {place} is random and has no seed"
        )


def _through_decomposition(
    node: Node, reached: Sequence[Value | None], wanted: tuple[int, ...]
) -> list[Value]:
    # Copies hide the inputs' contents, and tell apart a value that is given twice.
    copies = [v and Node(Identity(), [v], [Value()]).outputs[0] for v in node.inputs]
    results = as_list(node.op.decompose(*_tensors(copies)))
    seeds = [(y.value, grad) for y, grad in zip(results, reached, strict=False) if grad]
    parts = nodes_behind((value for value, _ in seeds), set(node.operands))
    for part in parts:
        part.origins = part.origins or node.labels
    wrt = [value for index, value in enumerate(copies) if value and index in wanted]
    return backpropagate(parts, seeds, wrt, {})


def _through_subgraphs(
    node: Node, reached: Sequence[Value | None], wanted: tuple[int, ...], origins: tuple[str, ...]
) -> list[Value]:
    """Run a gradient rule now, without types, so that its subgraphs are planned like others."""
    out = Outputs([Tensor(v) for v in node.outputs], _tensors(reached), wanted)
    made = as_list(node.op.grad(out, *_tensors(node.inputs), differentiate=differentiate))
    grads = [made[index].value if made[index] is not None else None for index in wanted]
    known = {*node.operands, *node.outputs, *filter(None, reached)}
    for each in nodes_behind(filter(None, grads), known):
        each.origins = each.origins or origins
    inputs = (node.inputs[index] for index in wanted)
    return [
        g or Node(ZerosLike(), [x], [Value()]).outputs[0]
        for g, x in zip(grads, inputs, strict=True)
    ]


def _tensors(values: Sequence[Value | None]) -> list[Tensor | None]:
    return [Tensor(value) if value else None for value in values]


class Pullback(Operator):
    """The gradients of the `wanted` inputs of `op`.

    It takes that node's inputs, its results, and the gradient of each result that has one.
    """

    domain = "interp"

    op: Operator
    arity: int
    results: int
    wanted: tuple[int, ...]

    def infer(self, *operands: Type | None) -> list[Type | None]:
        return [operands[index] for index in self.wanted]

    def expand(self, *operands: Tensor | None) -> list[Tensor]:
        operands += (None,) * (self.arity + 2 * self.results - len(operands))
        inputs, rest = operands[: self.arity], operands[self.arity :]
        values = [value for value in rest[: self.results] if value is not None]
        reached = [
            g if may_be_float(y.value.type) else None
            for y, g in zip(values, rest[self.results :], strict=True)
        ]
        targets = {i: x for i, x in enumerate(inputs) if x is not None and i in self.wanted}
        floats = [i for i, x in targets.items() if may_be_float(x.value.type)]
        grads: Mapping[int, Tensor | None] = dict.fromkeys(floats)
        if floats and any(grad is not None for grad in reached):
            out = Outputs(values, reached, floats)
            if self.op.defines("grad"):
                grads = dict(enumerate(as_list(self.op.grad(out, *inputs))))
            else:
                grads = self._by_expansion(out, inputs) if self.op.defines("expand") else {}
        if missing := [index for index in floats if index not in grads]:
            raise UnsupportedError(f"{self.op.name} has no gradient for its input {missing[0]}")
        return [_shaped_like(grads.get(index), x) for index, x in targets.items()]

    def _by_expansion(self, out: Outputs, inputs: Sequence[Tensor | None]) -> dict[int, Tensor]:
        """Differentiate the expansion. A plan merges its forward nodes with the original ones."""
        operands, wrt = list(inputs), []
        for index in out.wanted:  # Hide the contents, or the expansion would be folded away.
            x = operands[index]
            assert x is not None
            wrt += _gradient_node(Identity(), [x.value], [x.value], ())
            operands[index] = Tensor(wrt[-1])
        results = as_list(self.op.expand(*operands))
        seeds = [
            (y.value, g.value) for y, g in zip(results, out.reached, strict=False) if g is not None
        ]
        known = {x.value for x in operands if x is not None}
        nodes = nodes_behind((value for value, _ in seeds), known)
        _require_repeatable(nodes, "body")
        return dict(zip(out.wanted, map(Tensor, backpropagate(nodes, seeds, wrt, {})), strict=True))


def _shaped_like(grad: Tensor | None, x: Tensor) -> Tensor:
    """Give a rule's gradient the shape of `x`. Broadcasting is undone here, for all rules."""
    if grad is None:
        return x.zeros_like()
    return unbroadcast(grad, x) if isinstance(x.value.type, TensorType) else grad
