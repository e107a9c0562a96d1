"""Apply rules to a typed graph, in one sweep."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from interp.ir.dtypes import dtype_name
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.guards import assume_equal
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.tensor import Tensor
from interp.passes.exposure import spread
from interp.passes.journal import note_fusion
from interp.passes.patterns import Match, Pattern, matches


class Declined(NamedTuple):
    """A rule's answer to a match that it leaves alone. `interp inspect` shows the reason."""

    reason: str


Builder: TypeAlias = Callable[[Match], Tensor | Declined | None]

WIDE_FLOATS = ("float32", "float64")
"""Narrower floats overflow and round so readily that the order of a computation shows."""
FLOATS = (*WIDE_FLOATS, "float16", "bfloat16")
_MAX_ORIGINS = 256
"""A chain that merges link by link would otherwise copy its labels in quadratic time."""


class Rule(NamedTuple):
    pattern: Pattern
    build: Builder
    """Gives what replaces the value that matched, or declines."""
    dtypes: Collection[str] | None
    """The floats in which the rule may change rounding; None if it changes no result at all."""

    @property
    def name(self) -> str:
        return self.build.__name__.replace("_", " ")


def rule(pattern: Pattern, dtypes: Collection[str] | None = None) -> Callable[[Builder], Rule]:
    """Make a function the rule for values that match `pattern`.

    A rule that changes rounding names the `dtypes` that it is for, and is never applied to a value
    that is exposed.
    """
    return lambda build: Rule(pattern, build, dtypes)


def rewrite(graph: Graph, rules: Sequence[Rule], exposed: Iterable[Value]) -> Graph:
    """Replace each value by what the first willing rule makes of it. `graph` is used up.

    Nodes are visited in running order, and so are the nodes that a rule makes. A rule can
    therefore build on the work of others, and must never undo it.
    """
    sweep = _Sweep(graph, rules, spread(graph, exposed))
    for node in graph.nodes:
        sweep.visit(node)
    outputs = [sweep.current(value) for value in graph.outputs]
    return Graph(graph.inputs, nodes_behind(outputs), outputs)


def _is_alike(new: TensorType, old: TensorType) -> bool:
    if (new.dtype, new.rank) != (old.dtype, old.rank):
        return False
    # Only a literal 1 broadcasts, so one must not take the place of a symbol, nor the reverse.
    pairs = zip(new.shape, old.shape, strict=True)
    return all((a == 1) == (b == 1) and assume_equal(a, b) is not None for a, b in pairs)


class _Sweep:
    def __init__(self, graph: Graph, rules: Sequence[Rule], exposed: set[Value]) -> None:
        self._rules = rules
        self._rules_by_root: dict[type[Operator], list[Rule]] = {}
        self._uses = Counter(value for node in graph.nodes for value in node.operands)
        self._uses.update(graph.outputs)
        self._replaced: dict[Value, Value] = {}
        self._exposed = exposed

    def current(self, value: Value) -> Value:
        while value in self._replaced:
            value = self._replaced[value]
        return value

    def visit(self, node: Node) -> None:
        node.inputs = [value and self.current(value) for value in node.inputs]
        old = node.outputs[0]
        for candidate in self._rules_for(type(node.op)):
            for match in matches(candidate.pattern, old):
                new = self._attempt(candidate, match, old.tensor)
                if isinstance(new, Tensor):
                    note_fusion(candidate.name, match.nodes)
                    self._replace(match, new.value)
                    return
                note_fusion(candidate.name, match.nodes, new.reason)

    def _attempt(self, rule: Rule, match: Match, old: TensorType) -> Tensor | Declined:
        if rule.dtypes is not None and dtype_name(old.dtype) not in rule.dtypes:
            return Declined(f"it is only for {', '.join(rule.dtypes)}")
        if rule.dtypes is not None and match.nodes[-1].outputs[0] in self._exposed:
            return Declined("a comparison, a selection or the like could tell the difference")
        if shared := self._shared(match):
            return Declined(f"the result of {shared.labels[-1]} is also needed elsewhere")
        new = rule.build(match)
        if new is None:
            return Declined("the constants, axes or shapes are not those that it needs")
        if isinstance(new, Tensor) and not _is_alike(new.type, old):
            return Declined("an operand broadcasts the result to a larger shape")
        return new

    def _rules_for(self, kind: type[Operator]) -> list[Rule]:
        if kind not in self._rules_by_root:
            self._rules_by_root[kind] = [
                r for r in self._rules if issubclass(kind, r.pattern.roots)
            ]
        return self._rules_by_root[kind]

    def _shared(self, match: Match) -> Node | None:
        """A node of the match, other than its last, whose result is read outside it."""
        inside = Counter(value for node in match.nodes for value in node.operands)
        inner = match.nodes[:-1]
        return next((n for n in inner if self._uses[n.outputs[0]] != inside[n.outputs[0]]), None)

    def _replace(self, match: Match, new: Value) -> None:
        root = match.nodes[-1]
        origins = tuple(dict.fromkeys(label for node in match.nodes for label in node.labels))
        if len(origins) > _MAX_ORIGINS:
            origins = (*origins[: _MAX_ORIGINS - 1], origins[-1])
        added = nodes_behind([new], self._uses)
        for node in added:
            node.origins = origins
            self._uses.update(node.operands)
        if root.outputs[0] in self._exposed:
            self._exposed.update([new, *(value for node in added for value in node.outputs)])
        self._replaced[root.outputs[0]] = new
        self._uses[new] += self._uses.pop(root.outputs[0])
        self._release(root)
        for node in added:
            self.visit(node)

    def _release(self, node: Node) -> None:
        """Forget what a dead node reads, and in turn what the nodes that die with it read."""
        for value in node.operands:
            self._uses[value] -= 1
            if value.producer and not any(self._uses[each] for each in value.producer.outputs):
                self._release(value.producer)
