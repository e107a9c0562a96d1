"""A segment: as much of a graph as can be planned before data decides a size."""

from collections.abc import Mapping
from dataclasses import dataclass

from interp.ir.conditions import Condition, collecting_conditions
from interp.ir.errors import Error
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.types import UNKNOWN, Type, without_contents
from interp.ops.semantics import infer_types
from interp.passes.order import ordered
from interp.passes.recognise import recognise
from interp.passes.simplify import Simplifier, is_fully_known
from interp.runtime.backend import Backend, Program, Sizes
from interp.shapes.infer import infer_outputs


@dataclass(frozen=True)
class Segment:
    """Its values are those of the graph as loaded, so what is left over can be planned afresh."""

    conditions: tuple[Condition, ...]
    """What sizes must meet for this segment to be right."""
    program: Program
    results: list[Value]
    """What the program computes."""
    frontier: list[Node]
    """Nodes whose outputs' shapes depend on data. They run after the program."""
    rest: Graph
    """What has to wait for the frontier."""
    types: dict[Value, Type]
    """What is known of the frontier's and the rest's inputs."""


def plan_segment(
    graph: Graph, types: Mapping[Value, Type], passed: list[Value], sizes: Sizes, backend: Backend
) -> Segment:
    """Plan `graph` for inputs of these types. Those that are not `passed` are fully known."""
    with collecting_conditions(sizes) as conditions:
        simplifier = Simplifier(backend.keeps, conditions)
        typed = {value: simplifier.value(types[value]) for value in graph.inputs}
        inputs = [typed[value] for value in passed]
        frontier, waiting = _sweep(graph, simplifier, typed)
        known = {value: made.type for value, made in typed.items()}
        for node in frontier:
            known |= _expected_types(node, known)
        needed = dict.fromkeys([*(v for node in waiting for v in node.operands), *graph.outputs])
        rest = Graph([value for value in needed if value in known], waiting, graph.outputs)
        handed_on = [v for v in rest.inputs if not (waiting and is_fully_known(known[v]))]
        read = dict.fromkeys([*handed_on, *(value for node in frontier for value in node.operands)])
        results = [value for value in read if value in typed]
        outputs = [typed[value] for value in results]
        rewritten = recognise(Graph(inputs, nodes_behind(outputs), outputs))
        program = backend.lower(ordered(rewritten), sizes)
    kept = {value: known[value] for value in (*read, *rest.inputs)}
    return Segment(tuple(conditions.found), program, results, frontier, rest, kept)


def _sweep(
    graph: Graph, simplifier: Simplifier, typed: dict[Value, Value]
) -> tuple[list[Node], list[Node]]:
    """Add to `typed` all that can be settled. Return the frontier, and the nodes behind it."""
    for value in graph.values():
        if value.constant is not None and value not in typed:
            typed[value] = simplifier.value(value.type)
    frontier, waiting = [], []
    for node in graph.nodes:
        if not all(value in typed for value in node.operands):
            waiting.append(node)
        elif results := simplifier.add(node, [value and typed[value] for value in node.inputs]):
            typed.update(zip(node.outputs, results, strict=True))
        else:
            frontier.append(node)
    return frontier, waiting


def _expected_types(node: Node, known: Mapping[Value, Type]) -> dict[Value, Type]:
    """Only a hint: the next segment checks it against the data."""
    try:
        with collecting_conditions():
            types = infer_types(
                node.op, [known[v] if v else None for v in node.inputs], infer_outputs
            )
    except Error:
        types = None
    shapes = map(without_contents, types or ())
    return dict.fromkeys(node.outputs, UNKNOWN) | dict(zip(node.outputs, shapes, strict=False))
