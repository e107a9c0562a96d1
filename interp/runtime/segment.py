"""A segment: as much of a graph as can be planned before data decides a size."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.guards import Guard, collecting_guards
from interp.ir.types import UNKNOWN, Type, least_bytes, without_contents
from interp.ops.control.base import known_truth
from interp.ops.control.branch import If
from interp.ops.layout.reshape import Identity
from interp.ops.semantics import blame, infer_types
from interp.passes.cache_lengths import with_cache_lengths_as_sizes
from interp.passes.dequantization import with_dequantized_products
from interp.passes.exposure import bodies_to_plan, exposed_values, is_decision
from interp.passes.journal import note_stage
from interp.passes.order import ordered
from interp.passes.recognise import recognise
from interp.passes.simplify import Simplifier, is_fully_known
from interp.passes.widening import WideningSimplifier
from interp.runtime.backend import Backend, Program, Sizes
from interp.shapes.infer import infer_outputs
from interp.support.errors import Error
from interp.support.folders import cache_folder
from interp.support.folding import credit, folding_account


@dataclass(frozen=True)
class Segment:
    """Its values are those of the graph as loaded, so what is left over can be planned afresh."""

    conditions: tuple[Guard, ...]
    """What sizes must meet for this segment to be right."""
    program: Program
    results: list[Value]
    """What the program computes."""
    frontier: list[Node]
    """Nodes whose outputs' shapes depend on data. They run after the program."""
    bodies: dict[Graph, Graph]
    """What to plan for each subgraph of the frontier."""
    rest: Graph
    """What has to wait for the frontier."""
    types: dict[Value, Type]
    """What is known of the frontier's and the rest's inputs."""


def plan_segment(
    graph: Graph, types: Mapping[Value, Type], passed: list[Value], sizes: Sizes, backend: Backend
) -> Segment:
    """Plan `graph` for inputs of these types. Those that are not `passed` are fully known."""
    with collecting_guards(sizes) as conditions, folding_account(cache_folder()):
        kind = WideningSimplifier if backend.widens_halves else Simplifier
        simplifier = kind(backend.keeps, conditions)
        typed = {value: _given(types[value], simplifier) for value in graph.inputs}
        inputs = [typed[value] for value in passed]
        exposed: set[Value] = set()
        frontier, waiting = _sweep(graph, simplifier, typed, exposed)
        known = {value: made.type for value, made in typed.items()}
        for node in frontier:
            known |= {v: t for v, t in _expected_types(node, known).items() if v not in typed}
        needed = dict.fromkeys([*(v for node in waiting for v in node.operands), *graph.outputs])
        rest = Graph([value for value in needed if value in known], waiting, graph.outputs)
        handed_on = [v for v in rest.inputs if not (waiting and is_fully_known(known[v]))]
        read = dict.fromkeys([*handed_on, *(value for node in frontier for value in node.operands)])
        results = [value for value in read if value in typed]
        outputs = [typed[value] for value in results]
        note_stage("simplified", simplified := Graph(inputs, nodes_behind(outputs), outputs))
        recognised = ordered(recognise(simplified, exposed, simplifier.keeps))
        note_stage("recognised", recognised)
        program = backend.lower(recognised, sizes)
    kept = {value: known[value] for value in (*read, *rest.inputs)}
    decided = exposed_values(graph, is_decision) if frontier else set()
    bodies = {k: v for node in frontier for k, v in bodies_to_plan(node, decided).items()}
    return Segment(tuple(conditions.found), program, results, frontier, bodies, rest, kept)


def _given(type_: Type, simplifier: Simplifier) -> Value:
    """The constants that a segment starts from set how much it may fold."""
    if is_fully_known(type_):
        credit(least_bytes(type_))
    return simplifier.value(type_)


def _sweep(
    graph: Graph, simplifier: Simplifier, typed: dict[Value, Value], exposed: set[Value]
) -> tuple[list[Node], list[Node]]:
    """Add to `typed` all that can be settled. Return the frontier, and the nodes behind it.

    `exposed` gains the typed values in which a change of rounding could decide something.
    """
    graph = with_cache_lengths_as_sizes(graph)
    for value in graph.values():
        if value.constant is not None and value not in typed:
            typed[value] = _given(value.type, simplifier)
    frontier, waiting = [], []
    for node in with_dequantized_products(graph).nodes:
        if not all(value in typed for value in node.operands):
            waiting.append(node)
        elif results := _settle(node, [v and typed[v] for v in node.inputs], simplifier, exposed):
            for value, result in zip(node.outputs, results, strict=False):
                typed.setdefault(value, result)  # An output that the run overrides stays.
        else:
            frontier.append(node)
    exposed.update(typed[value] for value in exposed_values(graph, is_decision) if value in typed)
    distinct, aliases = _without_repeats(frontier, typed)
    return distinct, aliases + waiting


def _without_repeats(
    frontier: list[Node], typed: Mapping[Value, Value]
) -> tuple[list[Node], list[Node]]:
    """The distinct nodes, and Identities for the others' results, whose users can then merge."""
    firsts: dict[Hashable, Node] = {}
    aliases = []
    for node in frontier:
        is_alone = node.op.is_random or any(value in typed for value in node.outputs)
        inputs = (value and typed[value] for value in node.inputs)
        key = node if is_alone else (node.op.key(), len(node.outputs), *inputs)
        if (first := firsts.setdefault(key, node)) is not node:
            for result, own in zip(first.outputs, node.outputs, strict=True):
                aliases.append(alias := Node(Identity(), [result], [], origins=node.labels))
                alias.outputs = [own]  # Its producer stays the node of the graph as loaded.
    return list(firsts.values()), aliases


def _settle(
    node: Node, inputs: list[Value | None], simplifier: Simplifier, exposed: set[Value]
) -> list[Value] | None:
    """An If whose condition is known becomes its branch, unless data decides a size in there."""
    if not (isinstance(node.op, If) and inputs and inputs[0]):
        return simplifier.add(node, inputs)
    try:
        if (truth := known_truth(inputs[0].type)) is None:
            return None
        branch, captured = node.op.branch(truth), [value for value in inputs[1:] if value]
        if len(captured) != len(branch.inputs) or len(branch.outputs) < len(node.outputs):
            return None
        typed = dict(zip(branch.inputs, captured, strict=True))
        frontier, _ = _sweep(branch, simplifier, typed, exposed)
    except Error as error:
        raise blame(node.label, error) from error
    return None if frontier else [typed[value] for value in branch.outputs]


def _expected_types(node: Node, known: Mapping[Value, Type]) -> dict[Value, Type]:
    """Only a hint: the next segment checks it against the data."""
    try:
        with collecting_guards():
            types = infer_types(
                node.op, [known[v] if v else None for v in node.inputs], infer_outputs
            )
    except Error:
        types = None
    shapes = map(without_contents, types or ())
    return dict.fromkeys(node.outputs, UNKNOWN) | dict(zip(node.outputs, shapes, strict=False))
