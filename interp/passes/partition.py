"""Cut a graph at its graph breaks, and simplify the segment before them.

A *graph break* has subgraphs, or output shapes that depend on data. It runs on concrete arrays,
and what follows it is planned when a run gets there.
"""

from collections.abc import Callable, Hashable, Mapping
from itertools import chain

from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.guards import collecting_guards
from interp.ir.types import UNKNOWN, Type, is_fully_known, least_bytes, without_contents
from interp.ops.control.base import known_truth
from interp.ops.control.branch import If
from interp.ops.layout.reshape import Identity
from interp.ops.semantics import infer_types, with_label
from interp.passes.results import Remainder, Rest
from interp.passes.sensitivity import bodies_to_plan, is_decision, sensitive_values
from interp.passes.simplify import Simplifier
from interp.passes.window import next_window
from interp.shapes.infer import infer_outputs
from interp.support.errors import Error
from interp.support.folding import count_stored


def partition(
    graph: Graph | Rest,
    types: Mapping[Value, Type],
    prepare: Callable[[Graph], Graph],
    simplifier: Simplifier,
) -> tuple[Graph, set[Value], Remainder]:
    """Return the typed segment, its sensitive values, and the remainder.

    The segment's inputs are those of `graph` whose types do not give their contents. `prepare` runs
    first, on a whole graph and on each branch that is inlined.
    """
    builder = _SegmentBuilder(prepare, simplifier)
    typed = {value: builder.given(types[value]) for value in graph.inputs}
    inputs = [typed[value] for value in graph.inputs if not is_fully_known(types[value])]
    if isinstance(graph, Rest):
        nodes, sensitive = graph.nodes, graph.sensitive
    else:
        nodes, sensitive = builder.begin(graph, typed)
    breaks, waiting = builder.add_nodes(nodes, typed, sensitive)
    known = {value: made.type for value, made in typed.items()}
    for node in breaks:
        known |= {v: t for v, t in _expected_types(node, known).items() if v not in typed}
    needed = dict.fromkeys(chain(*(node.inputs for node in waiting), graph.outputs))
    live = {value: known[value] for value in needed if value and value in known}
    rest, expected = next_window(graph, breaks, waiting, live, sensitive)
    handed_on = [v for v, type_ in live.items() if not (rest.nodes and is_fully_known(type_))]
    read = dict.fromkeys([*handed_on, *(value for node in breaks for value in node.operands)])
    results = [value for value in read if value in typed]
    outputs = [typed[value] for value in results]
    bodies = {k: v for node in breaks for k, v in bodies_to_plan(node, sensitive).items()}
    kept = {value: known[value] for value in read} | expected
    parked = [value for value in handed_on if value not in expected]
    resumed = [v for v, type_ in expected.items() if not (v in live or is_fully_known(type_))]
    segment = Graph(inputs, nodes_behind(outputs), outputs)
    remainder = Remainder(results, breaks, bodies, rest, kept, parked, resumed)
    return segment, builder.sensitive, remainder


class _SegmentBuilder:
    """Feeds the simplifier each node whose operands have types."""

    def __init__(self, prepare: Callable[[Graph], Graph], simplifier: Simplifier) -> None:
        self._prepare, self._simplifier = prepare, simplifier
        self.sensitive: set[Value] = set()

    def given(self, type_: Type) -> Value:
        """Return a value that the segment starts from. Such constants set how much it may fold."""
        if is_fully_known(type_):
            count_stored(least_bytes(type_))
        return self._simplifier.value(type_)

    def begin(self, graph: Graph, typed: dict[Value, Value]) -> tuple[list[Node], frozenset[Value]]:
        """Prepare a graph, and add its constants to `typed`. Return its nodes and sensitive values.

        A rest needs none of that: it is part of a prepared graph, and its constants are inputs.
        """
        prepared = self._prepare(graph)
        for value in prepared.values():
            if value.constant is not None and value not in typed:
                typed[value] = self.given(value.type)
        return prepared.nodes, frozenset(sensitive_values(graph, is_decision))

    def add_nodes(
        self, nodes: list[Node], typed: dict[Value, Value], sensitive: frozenset[Value]
    ) -> tuple[list[Node], list[Node]]:
        """Add to `typed` all that can be typed. Return the breaks, and the nodes behind them."""
        breaks, waiting, is_typed = [], [], typed.__contains__
        for node in nodes:
            if not all(map(is_typed, filter(None, node.inputs))):
                waiting.append(node)
            elif results := self._add_node(node, [v and typed[v] for v in node.inputs]):
                for value, result in zip(node.outputs, results, strict=False):
                    typed.setdefault(value, result)  # An output that the run overrides stays.
            else:
                breaks.append(node)
        self.sensitive.update(made for value, made in typed.items() if value in sensitive)
        distinct, aliases = _deduplicated(breaks, typed)
        return distinct, aliases + waiting

    def _add_node(self, node: Node, inputs: list[Value | None]) -> list[Value] | None:
        """Return a node's typed results, or None for a break. A known If becomes its branch."""
        if not (isinstance(node.op, If) and inputs and inputs[0]):
            return self._simplifier.add(node, inputs)
        try:
            if (truth := known_truth(inputs[0].type)) is None:
                return None
            branch, captured = node.op.branch(truth), [value for value in inputs[1:] if value]
            if len(captured) != len(branch.inputs) or len(branch.outputs) < len(node.outputs):
                return None
            typed = dict(zip(branch.inputs, captured, strict=True))
            nodes, sensitive = self.begin(branch, typed)
            breaks, _ = self.add_nodes(nodes, typed, sensitive)
        except Error as error:
            raise with_label(node.label, error) from error
        return None if breaks else [typed[value] for value in branch.outputs]


def _deduplicated(
    breaks: list[Node], typed: Mapping[Value, Value]
) -> tuple[list[Node], list[Node]]:
    """Return the distinct nodes, and Identities for the others' results, so their users merge."""
    firsts: dict[Hashable, Node] = {}
    aliases = []
    for node in breaks:
        is_alone = node.op.is_random or any(value in typed for value in node.outputs)
        inputs = (value and typed[value] for value in node.inputs)
        key = node if is_alone else (node.op.key(), len(node.outputs), *inputs)
        if (first := firsts.setdefault(key, node)) is not node:
            for result, own in zip(first.outputs, node.outputs, strict=True):
                aliases.append(alias := Node(Identity(), [result], [], origins=node.labels))
                alias.outputs = [own]  # Its producer stays the node of the graph as loaded.
    return list(firsts.values()), aliases


def _expected_types(node: Node, known: Mapping[Value, Type]) -> dict[Value, Type]:
    """Guess the types of a break's results. The next segment checks them against the data."""
    try:
        with collecting_guards():
            given = [known[value] if value else None for value in node.inputs]
            types = infer_types(node.op, given, infer_outputs)
    except Error:
        types = None
    shapes = map(without_contents, types or ())
    return dict.fromkeys(node.outputs, UNKNOWN) | dict(zip(node.outputs, shapes, strict=False))
