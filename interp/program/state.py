"""State: inputs that the caller replaces by outputs, and that a program may so update in place.

A state that grows is laid out with its growing axis as the slowest. Its strides then depend on
neither its length nor the room that it has, and the old value is the start of the new one.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from interp.ir.dims import product
from interp.ir.graph import Value
from interp.ir.guards import assume_equal
from interp.program.builder import Builder
from interp.program.program import InPlace
from interp.program.rules import Update
from interp.program.view import Buffer, View


class State(NamedTuple):
    input: Value
    output: Value
    may_grow: bool
    """Whether its memory is interp's. Otherwise it is the caller's array, in row-major order."""


def place_state(build: Builder, state: Sequence[State]) -> tuple[InPlace, ...]:
    """Put the input and the output of each state in one buffer, where the graph allows."""
    if not state:
        return ()
    graph = build.graph
    rules = {node: rule for group in graph.groups for node, rule in group.members}
    listed = Counter(graph.outputs)
    reads = listed + Counter(value for node in graph.nodes for value in node.operands)
    inputs, outputs = ({v: i for i, v in enumerate(vs)} for vs in (graph.inputs, graph.outputs))
    placed = []
    for each in state:
        old, new, node = each.input, each.output, each.output.producer
        if not (node and (rule := rules[node]) and rule.updates and node.inputs[0] is old):
            continue
        update = rule.updates(node)
        is_still_needed = update.overwrites and reads[old] > 1
        if listed[new] == 1 and not is_still_needed and (view := _new_view(each, update)):
            build.in_place[new] = view
            build.places[old] = view.restrided(old.tensor.shape, view.strides)
            placed.append(InPlace(inputs[old], outputs[new], view, update.shifts))
    return tuple(placed)


def _new_view(state: State, update: Update) -> View | None:
    """Return the place of a state's new value, unless that would outgrow the caller's array."""
    old, new = state.input.tensor, state.output.tensor
    axis, order = update.axis % new.rank, list(range(new.rank))
    if state.may_grow:
        order.insert(0, order.pop(axis))
    elif assume_equal(old.shape[axis], new.shape[axis]) is None:
        return None
    buffer = Buffer("state", new.dtype, product(new.shape) * new.dtype.itemsize)
    return View.dense(buffer, new.dtype, new.shape, order)
