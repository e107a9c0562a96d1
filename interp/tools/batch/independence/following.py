"""Follow the batch axis through nodes, by an operator's rule or else through its expansion."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from interp.ir.dims import Dim, Expr, evaluate, is_data_dependent, symbols_of
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.guards import Guard, collecting_guards
from interp.ir.types import UNKNOWN, TensorType, Type, Undetermined, bound_symbols
from interp.ops.control.branch import If
from interp.ops.elementwise.base import Elementwise
from interp.ops.layout.reshape import Expand
from interp.ops.layout.sizes import Dims, Shape, Size
from interp.ops.operator import Operator, without_large_contents
from interp.ops.registry import qualified_name
from interp.ops.semantics import as_list
from interp.ops.tensor import Tensor
from interp.passes.simplify import is_fully_known
from interp.shapes.infer import infer_node, infer_outputs
from interp.support.errors import Error
from interp.tools.batch.independence.axes import by_signature
from interp.tools.batch.independence.control import CONTROL, taken_branch
from interp.tools.batch.independence.facts import (
    BATCH,
    SHARED,
    SIZES,
    Coordinates,
    Fact,
    Mixed,
    Numbered,
    Padded,
    Role,
    Rows,
    Rule,
    Step,
    Unproved,
    are_whole,
    depends_on_batch,
    fits,
    require,
    with_batch,
)
from interp.tools.batch.independence.indices import bounds_of, range_of_rows, with_numbered
from interp.tools.batch.independence.layout import LAYOUT, stretched_axes
from interp.tools.batch.independence.signatures import SIGNATURES, elementwise
from interp.tools.batch.independence.tokens import tokenizer, with_padded

RULES: dict[str, Rule] = {
    **{name: by_signature(signature) for name, signature in SIGNATURES.items()},
    **LAYOUT,
    **CONTROL,
    "Range": range_of_rows,
    "com.microsoft::Tokenizer": tokenizer,
}
"""By name and not by class, since a subclass may mix what its base keeps apart."""
_ELEMENTWISE = by_signature(elementwise)


def _rule_of(op: Operator) -> Rule | None:
    if isinstance(op, Elementwise):
        return _ELEMENTWISE
    return RULES.get(qualified_name(op.domain, op.name))


class Follower:
    """Gives the facts of nodes' results, for batches of `count` rows.

    Shape rules may assume what is true of `sizes`, as they do for a plan: those of some row, and
    the largest batch size. The facts hold for any row that meets `conditions`, in any batch.
    """

    def __init__(self, count: Dim, sizes: Mapping[str, int]) -> None:
        self._count, self._sizes = count, sizes
        self.conditions: dict[Guard, None] = {}

    def graph(self, graph: Graph, inputs: Sequence[Fact], label: str = "") -> list[Fact]:
        """`label` stands for all nodes of an expansion, which the user has never seen."""
        facts = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            results = self.node(node, inputs_of(node, facts), label or node.label)
            facts.update(zip(node.outputs, results, strict=False))
        return [fact_of(value, facts) for value in graph.outputs]

    def node(self, node: Node, inputs: Sequence[Fact | None], label: str) -> list[Fact]:
        stop = next((f.role for f in inputs if f and isinstance(f.role, Mixed)), None)
        if stop is None or (isinstance(node.op, Shape | Size) and _has_known_shape(inputs[0])):
            unproved = suppress(Unproved, Undetermined, Error)
            with unproved, collecting_guards(self._sizes) as assumed:
                results = self._results(node, inputs, label)
                for condition in assumed.found:
                    self.conditions |= dict.fromkeys(self._for_any_batch(condition))
                return results
        return [Fact(UNKNOWN, stop or Mixed(label))] * len(node.outputs)

    def _for_any_batch(self, condition: Guard) -> list[Guard]:
        """Return conditions on a row's sizes under which this one holds for every batch size.

        One that is linear in the batch size holds wherever it does at both ends. One on a size
        that depends on data is never assumed, only required, and so the run checks it.
        """
        ends = [condition]
        if depends_on_batch(dim := condition.dim):
            one, two, most = (with_batch(dim, n) for n in (1, 2, evaluate(BATCH, self._sizes)))
            require(dim == one + (BATCH - 1) * (two - one))
            ends = [condition._replace(dim=one), condition._replace(dim=most)]
        ends = [end for end in ends if symbols_of([end.dim]) <= self._sizes.keys()]
        require(all(end.holds(self._sizes) for end in ends))
        return [end for end in ends if isinstance(end.dim, Expr)]

    def _results(self, node: Node, inputs: Sequence[Fact | None], label: str) -> list[Fact]:
        op = node.op
        if isinstance(op, Dims):
            return [Fact(type_ := node.outputs[0].type, _role_of_known(type_))]
        rule = _rule_of(op)
        is_shared = all(f is None or f.role is SHARED for f in inputs)
        if not (rule or is_shared or _reads_only_sizes(op, inputs)):
            require(op.defines("expand") and not op.is_random)
            return self._expanded(node, inputs, label)
        types = infer_node(node, [fact.type if fact else None for fact in inputs], infer_outputs)
        step = Step(op, inputs, types[: len(node.outputs)], self._count, self.graph)
        if isinstance(op, If) and (taken := taken_branch(step)):
            return taken
        if is_shared and not op.is_random:
            roles: Sequence[Role | None] = [SHARED] * len(step.results)
        elif any(isinstance(fact.role, Padded) for fact in step.operands):
            roles = with_padded(step)
        elif all(map(_has_known_contents, step.results)) and not op.bodies:
            roles = [*map(_role_of_known, step.results)]
        elif rule is None:
            require(op.defines("expand") and not op.is_random)
            return self._expanded(node, inputs, label)
        elif any(isinstance(fact.role, Numbered | Coordinates) for fact in step.operands):
            roles = with_numbered(step, rule)
        else:
            roles = rule(step)
        return self._facts(step, roles, label)

    def _facts(self, step: Step, roles: Sequence[Role | None], label: str) -> list[Fact]:
        if any(fact.role is SIZES for fact in step.operands):
            # A size that inference has given up on could be the batch size in disguise.
            known = frozenset().union(*(bound_symbols(fact.type) for fact in step.operands))
            require(not any(map(is_data_dependent, bound_symbols(step.results[0]) - known)))
        facts = []
        for type_, role in zip(step.results, [*roles, *[None] * len(step.results)], strict=False):
            rows = role.rows if isinstance(role, Numbered | Coordinates) else role
            is_proved = role and (not isinstance(rows, Rows) or fits(rows, type_, self._count))
            facts.append(Fact(type_, role if role and is_proved else Mixed(label)))
        with suppress(Undetermined):
            facts[0] = facts[0]._replace(bounds=bounds_of(step))
            if isinstance(step.op, Expand):
                facts[0] = facts[0]._replace(stretched=stretched_axes(step.types[0], step.result))
        return facts

    def _expanded(self, node: Node, inputs: Sequence[Fact | None], label: str) -> list[Fact]:
        tensors = [
            fact and Tensor(Value(type=without_large_contents(fact.type))) for fact in inputs
        ]
        results = [result.value for result in as_list(node.op.expand(*tensors))]
        results = results[: len(node.outputs)]
        given = [tensor.value for tensor in tensors if tensor is not None]
        expansion = Graph(given, nodes_behind(results), results)
        require(len(results) == len(node.outputs))
        return self.graph(expansion, [fact for fact in inputs if fact], label)


def fact_of(value: Value, facts: Mapping[Value, Fact]) -> Fact:
    """A value that has no fact is a constant."""
    return facts.get(value) or Fact(value.type, SHARED)


def inputs_of(node: Node, facts: Mapping[Value, Fact]) -> list[Fact | None]:
    return [fact_of(value, facts) if value else None for value in node.inputs]


def _reads_only_sizes(op: Operator, inputs: Sequence[Fact | None]) -> bool:
    return isinstance(op, Shape | Size) or are_whole(inputs)


def _has_known_shape(fact: Fact | None) -> bool:
    """Return whether the inputs' sizes give its shape, whatever is known of its contents."""
    if not (fact and isinstance(fact.type, TensorType) and fact.type.dims is not None):
        return False
    return not any(map(is_data_dependent, symbols_of(fact.type.dims)))


def _has_known_contents(type_: Type) -> bool:
    is_empty = isinstance(type_, TensorType) and type_.dims == (0,)
    return is_empty or is_fully_known(type_)


def _role_of_known(type_: Type) -> Role:
    """Inference has found its contents, as numbers or as dims."""
    entries = type_.symbolic if isinstance(type_, TensorType) else None
    return SIZES if entries is not None and depends_on_batch(*entries.flat) else SHARED
