"""Recognise attention that is spelled out, together with its backward pass.

That pass reads the weights, so neither half can be fused without the other. Fused, neither stores
anything as large as the scores.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ops.elementwise.cast import Cast
from interp.ops.elementwise.logic import And, Equal, IsNaN, Where
from interp.ops.layout.reshape import Transpose
from interp.ops.linalg.matmul import MatMul
from interp.ops.nn.attention_gradient import is_shared_by_queries
from interp.ops.nn.softmax import Softmax
from interp.ops.reduction.reduce import ReduceSum
from interp.ops.tensor import Tensor
from interp.passes.exposure import spread
from interp.passes.journal import note_fusion
from interp.passes.patterns import Match, Op, Pattern, Var, matches
from interp.passes.rewrite import Declined
from interp.passes.rules import attention as forward
from interp.passes.rules.forms import broadcasts_to

_Readers = Mapping[Value, list[Node]]
_RULE = "attention and its gradient"


class _Context(NamedTuple):
    graph: Graph
    readers: _Readers
    exposed: set[Value]
    keeps: Callable[[Node], bool]
    fused_gradients: set[Node]
    """The nodes of the backward pass that have been replaced."""


def with_attention_gradients(
    graph: Graph, exposed: Collection[Value], keeps: Callable[[Node], bool]
) -> Graph:
    """Rewrite a typed graph, which the caller gives up, if the backend `keeps` the fused node."""
    if not (softmaxes := [node for node in graph.nodes if isinstance(node.op, Softmax)]):
        return graph
    readers: defaultdict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for value in node.operands:
            readers[value].append(node)
    context = _Context(graph, readers, spread(graph, exposed), keeps, set())
    replaced: dict[Value, Value] = {}
    for softmax in softmaxes:
        for found in _spelled_out(softmax, readers):
            made = found.replacements(context)
            note_fusion(_RULE, found.nodes, made.reason if isinstance(made, Declined) else None)
            if not isinstance(made, Declined):
                replaced |= made
                context.fused_gradients.update(found.roots)
                break
    return _substituted(graph, replaced) if replaced else graph


def _substituted(graph: Graph, replaced: Mapping[Value, Value]) -> Graph:
    for node in [*graph.nodes, *nodes_behind(replaced.values(), set(graph.values()))]:
        node.inputs = [value and replaced.get(value, value) for value in node.inputs]
    outputs = [replaced.get(value, value) for value in graph.outputs]
    return Graph(graph.inputs, nodes_behind(outputs), outputs)


class _Is(Var):
    def __init__(self, x: Tensor) -> None:
        self.value = x.value

    def accepts(self, value: Value | None) -> bool:
        return value is self.value


class _Swapped(_Is):
    """The tensor with its last two axes swapped. Transposes in a row have been merged."""

    def accepts(self, value: Value | None) -> bool:
        source, (*outer, rows, columns) = _untransposed(self.value)
        return value is not None and _untransposed(value) == (source, (*outer, columns, rows))


def _untransposed(value: Value) -> tuple[Value, tuple[int, ...]]:
    node, rank = value.producer, value.tensor.rank
    if node and isinstance(node.op, Transpose):
        return node.operands[0], node.op.order(rank)
    return value, tuple(range(rank))


class _Backward:
    """The patterns of what the gradient rules make of one match of attention."""

    def __init__(self, match: Match) -> None:
        self.dy = Var()
        dweights: Pattern = self.dy @ _Swapped(match[forward.V])
        if forward.GUARDED in match:
            is_nan = Tensor(match.node(forward.GUARDED).operands[0])
            dweights = Op(Where, _Is(is_nan), 0, dweights)
        weights: Pattern = _Is(match[forward.WEIGHTS])
        if is_narrow := match[forward.V].dtype.itemsize < 4:
            weights, dweights = Op(Cast, weights), Op(Cast, dweights)
        used = Op(Where, Op(And, Op(IsNaN, weights), Op(Equal, dweights, 0)), 0, weights)
        self.mean = Op(ReduceSum, dweights * used)
        dscores = used * (dweights - self.mean)
        self.dscores: Pattern = Op(Cast, dscores) if is_narrow else dscores
        dproducts = _through_scale(match, _through_selection(match, self.dscores))
        self.dq = dproducts @ _Swapped(match[forward.K])
        self.dcolumns = _Swapped(match[forward.Q]) @ dproducts
        self.dv = Op(Transpose, _Is(match[forward.SHARES])) @ self.dy
        self.gradients: tuple[Pattern, ...] = self.dq, self.dcolumns, self.dv


def _through_selection(match: Match, grad: Pattern) -> Pattern:
    if forward.VISIBLE in match:
        return Op(Where, _Is(match[forward.VISIBLE]), grad, 0)
    return Op(Where, _Is(match[forward.HIDDEN]), 0, grad) if forward.HIDDEN in match else grad


def _through_scale(match: Match, grad: Pattern) -> Pattern:
    for factor in (forward.SCALED.factor, forward.RUN_FACTOR):
        if factor in match:
            return grad * _Is(match[factor])
    for divisor in (forward.SCALED.divisor, forward.RUN_DIVISOR):
        if divisor in match:
            return grad / _Is(match[divisor])
    return grad


def _spelled_out(softmax: Node, readers: _Readers) -> Iterator["_Found"]:
    """Yield each way to see attention and some of its gradients around a softmax."""
    products = _next_products(softmax, readers)
    for node in products if len(products) > 1 else ():
        for match in matches(forward.ATTENTION, node.outputs[0]):
            # The backward pass reads the factors of the product, so a scale of the keys stays.
            is_bare = match[forward.K].value is match[forward.COLUMNS].value
            if is_bare and match.node(forward.WEIGHTS) is softmax and match[forward.V].rank > 1:
                found = _Found(match, products)
                if found.gradients:
                    yield found


def _next_products(start: Node, readers: _Readers) -> list[Node]:
    """Return the MatMuls that a node's result reaches through values of its own size."""
    size, seen, pending, products = start.outputs[0].tensor.size, {start}, [start], []
    while pending:
        for node in readers[pending.pop().outputs[0]]:
            if node not in seen and isinstance(node.op, MatMul):
                products.append(node)
            elif node not in seen and getattr(node.outputs[0].type, "size", None) == size:
                pending.append(node)
            seen.add(node)
    return products


class _Found:
    """A match of attention, and the matches of those of its gradients that the graph computes."""

    def __init__(self, match: Match, products: list[Node]) -> None:
        self.match, self.backward = match, _Backward(match)
        self.gradients: dict[Pattern, Match] = {}
        for pattern in self.backward.gradients:
            found = (each for node in products for each in matches(pattern, node.outputs[0]))
            if first := next(filter(self._fits, found), None):
                self.gradients[pattern] = first

    @property
    def nodes(self) -> list[Node]:
        found = (self.match, *self.gradients.values())
        return list(dict.fromkeys(node for match in found for node in match.nodes))

    @property
    def roots(self) -> list[Node]:
        return [match.node(part) for part, match in self.gradients.items()]

    def _fits(self, match: Match) -> bool:
        """Check what patterns cannot: the axes, the dtypes, and that there is one `dy`."""
        b, y = self.backward, self.match[forward.ATTENTION]
        dy = match[b.dy]
        if any(other[b.dy].value is not dy.value for other in self.gradients.values()):
            return False
        if b.dv in match:
            moved = match.node(b.dv).operands[0]
            is_right = _Swapped(self.match[forward.SHARES]).accepts(moved)
        else:
            is_right = _summed_axes(match.node(b.mean)) == {y.rank - 1}
            is_right &= match[b.mean].dtype.itemsize >= 4
        return is_right and _is_alike(dy, y)

    def replacements(self, context: _Context) -> dict[Value, Value] | Declined:
        """Return a new value for the result, for each gradient, and for the scores' if need be."""
        b, match = self.backward, self.match
        if isinstance(fused := forward.fused(match), Declined):
            return fused
        old = [match[forward.ATTENTION], *(m[part] for part, m in self.gradients.items())]
        first, shared = next(iter(self.gradients.values())), self._shared(context, old)
        dy, dscores = first[b.dy], first.get(b.dscores)
        if dscores is not None and list(shared) == [dscores.value]:
            if not _mask_gradient_serves(fused, shared[dscores.value], dscores.rank):
                return Declined("the gradient of the scores is also needed elsewhere")
            old.append(dscores)
        elif shared:
            return Declined("the scores, the weights or their gradients are also needed elsewhere")
        if not context.exposed.isdisjoint(x.value for x in old):
            return Declined("a comparison, a selection or the like could tell the difference")
        if not context.fused_gradients.union(self.roots).isdisjoint(nodes_behind([fused.v.value])):
            return Declined("the values are made from what would be computed from them")
        dq, dk, dv, dmask, *_ = fused.op.gradients(dy, *fused[1:], of_mask=bool(shared))
        assert dq is not None and dk is not None and dv is not None
        if not (dq.value.producer and context.keeps(dq.value.producer)):
            return Declined("the device has no kernel for it")
        grads = forward.times_run_scale(match, dq), dk.swapaxes(-1, -2), dv
        made = dict(zip(b.gradients, grads, strict=True))
        new = [fused.result(), *(made[part] for part in self.gradients)]
        if not all(map(_is_alike, new, old)):
            return Declined("an operand broadcasts the result to a larger shape")
        values = [x.value for x in (*new, dmask) if x is not None]
        self._label(values, {*context.readers, *context.graph.outputs})
        return dict(zip((x.value for x in old), values, strict=True))

    def _shared(self, context: _Context, results: list[Tensor]) -> dict[Value, list[Node | None]]:
        """Return who else reads each value inside the match. None stands for the caller."""
        nodes, found = set(self.nodes), {}
        for value in {node.outputs[0] for node in nodes} - {x.value for x in results}:
            others: list[Node | None] = [n for n in context.readers[value] if n not in nodes]
            found[value] = others + [None] * (value in context.graph.outputs)
        return {value: others for value, others in found.items() if others}

    def _label(self, values: list[Value], known: set[Value]) -> None:
        """Give the new nodes the labels of those that they replace. The first value is forward."""
        own = set(self.match.nodes)
        for node in nodes_behind(values, known):
            is_forward = node in nodes_behind(values[:1], known)
            replaced = (each for each in self.nodes if (each in own) == is_forward)
            node.origins = tuple(dict.fromkeys(label for n in replaced for label in n.labels))


def _mask_gradient_serves(fused: forward.Fused, readers: list[Node | None], rank: int) -> bool:
    """Tell whether the mask's gradient will do for those who read the gradient of the scores."""
    mask = fused.masks.mask
    if mask is None or not is_shared_by_queries(mask.shape):
        return mask is not None
    return all(node and rank - 2 in _summed_axes(node) for node in readers)


def _summed_axes(node: Node) -> set[int]:
    """Return the axes that a ReduceSum sums and keeps, and none for any other node."""
    if not (isinstance(node.op, ReduceSum) and node.op.keepdims):
        return set()
    x, *axes = (value.tensor for value in node.operands)
    return set(node.op.axes(x.rank, axes[0] if axes else None))


def _is_alike(a: Tensor, b: Tensor) -> bool:
    return (
        a.dtype == b.dtype and broadcasts_to(a.shape, b.shape) and broadcasts_to(b.shape, a.shape)
    )
