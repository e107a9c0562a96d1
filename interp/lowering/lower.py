"""From a typed graph to steps and buffers."""

from collections import Counter
from typing import NamedTuple

from interp.ir.graph import Graph, Node, Value
from interp.ir.types import TensorType, least_bytes
from interp.lowering.builder import Builder
from interp.lowering.copies import dense_copy
from interp.lowering.expressions import Expression, linearised
from interp.lowering.fusion import Group, fuse
from interp.lowering.joins import Joins
from interp.lowering.rules import Rules
from interp.lowering.slots import assign_slots
from interp.lowering.steps import DefinitionStep, Place, Step, buffer_of
from interp.lowering.view import Buffer, View
from interp.runtime.backend import StepInfo
from interp.support.limits import RUN_MEMORY


class Lowered(NamedTuple):
    steps: list[Step]
    inputs: list[Buffer]
    outputs: list[Place]
    slots: dict[Buffer, int]
    """Buffers of the arena that have the same slot share their memory."""


def lower(graph: Graph, build: Builder, rules: Rules) -> Lowered:
    inputs = [Buffer("given") for _ in graph.inputs]
    build.places.update(zip(graph.inputs, inputs, strict=True))
    build.joins = Joins(graph.nodes if build.joins_in_place else (), graph.outputs)
    build.operators = {type(node.op) for node in graph.nodes}
    build.read = {*graph.outputs, *(value for node in graph.nodes for value in node.operands)}
    formulas: dict[int, Buffer] = {}
    for group in fuse(graph, rules):
        labels = (label for node, _ in reversed(group.members) for label in node.labels)
        build.labels, build.result = tuple(dict.fromkeys(labels)), group.result
        _lower_group(build, group)
        if group.is_open and not group.anchor:
            formulas[id(build.steps[-1])] = buffer_of(build.places[group.result])
    handed_over = {value: _hand_over(build, value) for value in dict.fromkeys(graph.outputs)}
    build.steps = _without_unread(build.steps, formulas)
    uses = [[b for b in step.buffers if b.home == "arena"] for step in build.steps]
    donors = {buffer: buffer.donors for used in uses for buffer in used}
    slots = assign_slots(uses, donors, lambda buffer: build.estimate(buffer.size))
    return Lowered(build.steps, inputs, [handed_over[value] for value in graph.outputs], slots)


def _without_unread(steps: list[Step], results: dict[int, Buffer]) -> list[Step]:
    """A rule may compute an operand by itself. `results` go by the identity of their steps."""
    users = Counter(b for step in steps for b in set(step.buffers) if b.home == "arena")
    return [step for step in steps if id(step) not in results or users[results[id(step)]] != 1]


def _lower_group(build: Builder, group: Group) -> None:
    node, rule = group.members[0]
    # A rule may fill tables that are as long as an axis of its result.
    RUN_MEMORY.require(least_bytes(node.outputs[0].type))
    if rule is None:
        _lower_to_definition(build, node)
    elif rule.several_outputs:
        build.places.update(zip(node.outputs, rule.lower(build, node), strict=False))
    elif rule.kind == "plain":
        build.places[group.result] = rule.lower(build, node)
    elif group.anchor:
        anchor, lower_anchor = next(
            (n, r.lower) for n, r in group.members if r and n is group.anchor
        )
        build.places[group.result] = lower_anchor(
            build, anchor, lambda sums: _expression(build, group, {anchor.outputs[0]: sums})
        )
    else:
        expression = _expression(build, group, {})
        result = build.result_like(linearised(expression)[0])
        build.places[group.result] = build.compute(result, expression)


def _expression(build: Builder, group: Group, known: dict[Value, Expression]) -> Expression:
    for node, rule in reversed(group.members):
        if rule and node is not group.anchor:
            operands = [known.get(value) or build.view(value) for value in node.operands]
            known[node.outputs[0]] = rule.lower(build, node, *operands)
    return known[group.result]


def _lower_to_definition(build: Builder, node: Node) -> None:
    outputs: list[Place] = []
    for value in node.outputs:
        build.places[value] = buffer = Buffer("given")
        outputs.append(build.view(value) if isinstance(value.type, TensorType) else buffer)
    op = build.accelerated(node.op)
    info = StepInfo(None if op is node.op else op.name, build.labels)
    inputs = [build.place(value) if value else None for value in node.inputs]
    build.steps.append(DefinitionStep(info, op, inputs, outputs))


def _hand_over(build: Builder, value: Value) -> Place:
    """A place that holds the value as an array of its own. The arena's are moved out of it."""
    place = build.place(value)
    if not isinstance(place, View):
        return place
    buffer = place.buffer
    is_whole = place.is_dense and buffer.size == place.size * place.dtype.itemsize
    if not (buffer.home == "arena" and is_whole and place.offset == 0):
        build.labels = value.producer.labels if value.producer else ()
        place = dense_copy(build, place)
    place.buffer.home = "result"
    return place
