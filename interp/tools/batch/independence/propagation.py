"""Propagation of the batch axis through nodes, subgraphs and expansions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from interp.ir.dims import Dim, Expr, evaluate, is_data_dependent, symbols_of
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.guards import Guard, collecting_guards
from interp.ir.types import (
    UNKNOWN,
    SequenceType,
    TensorType,
    Type,
    Undetermined,
    bound_symbols,
    is_fully_known,
    without_contents,
)
from interp.ops.control.base import known_truth
from interp.ops.control.branch import If
from interp.ops.layout.reshape import Expand
from interp.ops.layout.sizes import Dims, Shape, Size
from interp.ops.operator import without_large_contents
from interp.ops.registry import qualified_name
from interp.ops.semantics import as_list
from interp.ops.tensor import Tensor
from interp.shapes.infer import infer_node, infer_outputs
from interp.support.errors import Error

from .facts import (
    BATCH,
    SHARED,
    SIZES,
    Context,
    Fact,
    IndexTuples,
    Mixed,
    OffsetIndices,
    Padded,
    Role,
    Rows,
    Rule,
    Unproved,
    are_unbatched,
    depends_on_batch,
    fits,
    require,
    with_batch,
)
from .rules import (
    bounds_of,
    broadcast_axes,
    is_empty_sequence,
    offset_index_roles,
    padded_roles,
    rule_of,
    with_new_axis,
)


class Propagator:
    """The propagation of facts for batches of `batch_size` rows.

    As for a plan, shape rules may assume what is true of `sizes`: some row's, and the largest
    batch size. The facts hold for any row that meets `guards`, in any batch.
    """

    def __init__(self, batch_size: Dim, sizes: Mapping[str, int]) -> None:
        self._batch_size, self._sizes = batch_size, sizes
        self.guards: dict[Guard, None] = {}

    def graph(self, graph: Graph, inputs: Sequence[Fact], label: str = "") -> list[Fact]:
        """Return the outputs' facts. In an expansion, `label` names the user's own node."""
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
                for guard in assumed.found:
                    self.guards |= dict.fromkeys(self._for_any_batch(guard))
                return results
        return [Fact(UNKNOWN, stop or Mixed(label))] * len(node.outputs)

    def _for_any_batch(self, guard: Guard) -> list[Guard]:
        """Return guards on a row's sizes under which this one holds for every batch size.

        One that is linear in the batch size holds wherever it does at both ends. One on a size
        that depends on data is never assumed, only required, and so the run checks it.
        """
        ends = [guard]
        if depends_on_batch(dim := guard.dim):
            one, two, most = (with_batch(dim, n) for n in (1, 2, evaluate(BATCH, self._sizes)))
            require(dim == one + (BATCH - 1) * (two - one))
            ends = [guard._replace(dim=one), guard._replace(dim=most)]
        ends = [end for end in ends if symbols_of([end.dim]) <= self._sizes.keys()]
        require(all(end.holds(self._sizes) for end in ends))
        return [end for end in ends if isinstance(end.dim, Expr)]

    def _results(self, node: Node, inputs: Sequence[Fact | None], label: str) -> list[Fact]:
        op = node.op
        if isinstance(op, Dims):
            return [Fact(type_ := node.outputs[0].type, _role_of_known(type_))]
        rule = _CONTROL.get(qualified_name(op.domain, op.name)) or rule_of(op)
        is_shared = all(f is None or f.role is SHARED for f in inputs)
        if not (rule or is_shared or isinstance(op, Shape | Size) or are_unbatched(inputs)):
            return self._expanded(node, inputs, label)
        types = infer_node(node, [fact.type if fact else None for fact in inputs], infer_outputs)
        ctx = Context(op, inputs, types[: len(node.outputs)], self._batch_size, self.graph)
        if isinstance(op, If) and (taken := _taken_branch(ctx)):
            return taken
        if is_shared and not op.is_random:
            roles: Sequence[Role | None] = [SHARED] * len(ctx.results)
        elif any(isinstance(fact.role, Padded) for fact in ctx.operands):
            roles = padded_roles(ctx)
        elif all(map(_has_known_contents, ctx.results)) and not op.bodies:
            roles = [*map(_role_of_known, ctx.results)]
        elif rule is None:
            return self._expanded(node, inputs, label)
        elif any(isinstance(fact.role, OffsetIndices | IndexTuples) for fact in ctx.operands):
            roles = offset_index_roles(ctx, rule)
        else:
            roles = rule(ctx)
        return self._facts(ctx, roles, label)

    def _facts(self, ctx: Context, roles: Sequence[Role | None], label: str) -> list[Fact]:
        if any(fact.role is SIZES for fact in ctx.operands):
            # A size that inference has given up on could be the batch size in disguise.
            known = frozenset().union(*(bound_symbols(fact.type) for fact in ctx.operands))
            require(not any(map(is_data_dependent, bound_symbols(ctx.results[0]) - known)))
        facts = []
        for type_, role in zip(ctx.results, [*roles, *[None] * len(ctx.results)], strict=False):
            rows = role.rows if isinstance(role, OffsetIndices | IndexTuples) else role
            is_proved = role and (not isinstance(rows, Rows) or fits(rows, type_, self._batch_size))
            facts.append(Fact(type_, role if role and is_proved else Mixed(label)))
        with suppress(Undetermined):
            facts[0] = facts[0]._replace(bounds=bounds_of(ctx))
            if isinstance(ctx.op, Expand):
                axes = broadcast_axes(ctx.types[0], ctx.result)
                facts[0] = facts[0]._replace(broadcast_axes=axes)
        return facts

    def _expanded(self, node: Node, inputs: Sequence[Fact | None], label: str) -> list[Fact]:
        require(node.op.defines("expand") and not node.op.is_random)
        tensors = [f and Tensor(Value(type=without_large_contents(f.type))) for f in inputs]
        results = [result.value for result in as_list(node.op.expand(*tensors))]
        results = results[: len(node.outputs)]
        given = [tensor.value for tensor in tensors if tensor is not None]
        expansion = Graph(given, nodes_behind(results), results)
        require(len(results) == len(node.outputs))
        return self.graph(expansion, [fact for fact in inputs if fact], label)


def fact_of(value: Value, facts: Mapping[Value, Fact]) -> Fact:
    """Return a value's fact. One that has none is a constant."""
    return facts.get(value) or Fact(value.type, SHARED)


def inputs_of(node: Node, facts: Mapping[Value, Fact]) -> list[Fact | None]:
    return [fact_of(value, facts) if value else None for value in node.inputs]


def _has_known_shape(fact: Fact | None) -> bool:
    """Return whether the inputs' sizes give its shape, whatever is known of its contents."""
    if not (fact and isinstance(fact.type, TensorType) and fact.type.dims is not None):
        return False
    return not any(map(is_data_dependent, symbols_of(fact.type.dims)))


def _has_known_contents(type_: Type) -> bool:
    is_empty = isinstance(type_, TensorType) and type_.dims == (0,)
    return is_empty or is_fully_known(type_)


def _role_of_known(type_: Type) -> Role:
    """Return the role of a value whose contents inference knows."""
    entries = type_.symbolic if isinstance(type_, TensorType) else None
    return SIZES if entries is not None and depends_on_batch(*entries.flat) else SHARED


def _taken_branch(ctx: Context) -> list[Fact] | None:
    """Return the facts of an If's results, if it is known which branch every row takes."""
    condition, *captured = ctx.operands
    truth = known_truth(condition.type) if condition.role is SHARED else None
    return None if truth is None else ctx.propagate(ctx.op.branch(truth), captured)


def _if(ctx: Context) -> list[Role | None]:
    condition, *captured = ctx.operands
    require(condition.role is SHARED)
    branches = [ctx.propagate(ctx.op.branch(truth), captured) for truth in (True, False)]
    return [*map(_common_role, zip(*branches, strict=True))]


def _common_role(facts: Sequence[Fact]) -> Role | None:
    roles = [fact.role for fact in facts]
    if len(set(roles)) > 1:
        return next((role for role in roles if isinstance(role, Mixed)), None)
    return roles[0] if isinstance(roles[0], Rows | Mixed) or roles[0] is SHARED else None


def _loop(ctx: Context) -> list[Role | None]:
    op, controls = ctx.op, [*ctx.inputs, None, None][:2]
    require(all(fact is None or fact.role is SHARED for fact in controls))
    initial, captured = op.split_captured(ctx.inputs[2:])
    carried = [x if is_empty_sequence(x) else _in_any_iteration(x) for x in initial]
    own = [Fact(without_contents(type_), SHARED) for type_ in op.control_types()]
    keep_going, *results = ctx.propagate(op.body, [*own, *carried, *captured])
    if any(map(is_empty_sequence, initial)):
        # An empty sequence has every role, so it takes that of what the loop puts into it.
        pairs = zip(initial, results, strict=False)
        carried = [_in_any_iteration(b if is_empty_sequence(a) else a) for a, b in pairs]
        keep_going, *results = ctx.propagate(op.body, [*own, *carried, *captured])
    require(keep_going.role is SHARED)
    return _iterated(carried, results, [0] * op.scanned)


def _scan(ctx: Context) -> list[Role | None]:
    op = ctx.op
    initial, sources, captured = op.parts(ctx.operands)
    carried = [*map(_in_any_iteration, initial)]
    results = ctx.propagate(op.body, [*carried, *map(_sliced, sources, op.input_axes), *captured])
    return _iterated(carried, results, op.output_axes)


def _in_any_iteration(initial: Fact) -> Fact:
    require(initial.role is SHARED or isinstance(initial.role, Rows))
    if isinstance(initial.type, SequenceType):
        return Fact(SequenceType(initial.type.element), initial.role)
    return Fact(without_contents(initial.type), initial.role)


def _sliced(source: Fact, axis: int) -> Fact:
    axis %= source.tensor.rank
    item = source.tensor.without_axis(axis)
    if source.role is SHARED:
        return Fact(item, SHARED)
    rows = source.rows
    require(axis != rows.axis)
    return Fact(item, Rows(rows.axis - (axis < rows.axis), rows.outer))


def _iterated(
    carried: Sequence[Fact], results: Sequence[Fact], axes: Sequence[int]
) -> list[Role | None]:
    """Return a loop's roles, by induction: each carried value must keep its type and its role."""
    if stops := [fact.role for fact in results if isinstance(fact.role, Mixed)]:
        return [stops[0]] * len(results)
    for before, after in zip(carried, results, strict=False):
        require((before.type, before.role) == (_in_any_iteration(after).type, after.role))
    stacks = map(_stacked, results[len(carried) :], axes)
    return [*(fact.role for fact in carried), *stacks]


def _stacked(item: Fact, axis: int) -> Role | None:
    if isinstance(item.role, Rows):
        return with_new_axis(item.role, axis % (item.tensor.rank + 1))
    return SHARED if item.role is SHARED else None


_CONTROL: dict[str, Rule] = {"If": _if, "Loop": _loop, "Scan": _scan}
"""The rules of control flow. All rows must take the same branch, and as many iterations."""
