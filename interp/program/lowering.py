"""Lowering: the pure function from a fused graph to a program. It compiles and packs nothing."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from interp.ir.graph import Node, Value
from interp.ir.types import TensorType, least_bytes
from interp.passes.results import Group
from interp.program.builder import Builder
from interp.program.copies import dense_copy
from interp.program.expressions import Accumulator, Epilogue, Expression, linearised
from interp.program.memory_plan import assign_slots
from interp.program.program import Program
from interp.program.state import State, place_state
from interp.program.steps import (
    DefinitionStep,
    KernelStep,
    Place,
    Step,
    StepInfo,
    buffer_of,
    buffers_of,
)
from interp.program.view import Buffer, View
from interp.support.limits import RUN_MEMORY


def lower(build: Builder, state: Sequence[State] = ()) -> Program:
    """Lower each group by its rules, tidy the steps and plan the memory."""
    graph = build.graph
    for value in graph.inputs:
        build.given(value)
    in_place = place_state(build, state)
    inputs = tuple(buffer_of(build.places[value]) for value in graph.inputs)
    for group in graph.groups:
        build.group, build.labels = group, group.labels
        _lower_group(build, group)
    kept: set[Buffer] = set()
    places = {value: _output(build, value, kept) for value in dict.fromkeys(graph.outputs)}
    outputs = tuple(places[value] for value in graph.outputs)
    build.rewrite_steps()
    steps, uses = _without_dead_steps(build.steps, kept)
    used = kept.union(*uses)
    contents = {buffer: each for buffer, each in build.contents.items() if buffer in used}
    temporaries = [[b for b in each if b.kind == "computed" and b not in kept] for each in uses]
    kernels = (step for step in reversed(steps) if isinstance(step, KernelStep) and step.writes)
    donors = {step.writes[0].buffer: step.in_place for step in kernels}
    slots = assign_slots(temporaries, donors, lambda buffer: build.estimate(buffer.size))
    expected = tuple(build.expected)
    return Program(build.target, inputs, tuple(steps), outputs, contents, slots, expected, in_place)


def _without_dead_steps(
    steps: list[Step], outputs: set[Buffer]
) -> tuple[list[Step], list[list[Buffer]]]:
    """Drop the elementwise steps that nothing reads, as a kernel took over their work.

    Return the other steps, and the buffers of each.
    """
    uses = [*map(buffers_of, steps)]
    users = Counter(chain(*uses, outputs))
    live = [
        index
        for index, step in enumerate(steps)
        if not (isinstance(step, KernelStep) and step.expressions and not step.errors)
        or any(users[view.buffer] > 1 for view in step.writes)
    ]
    return [steps[index] for index in live], [uses[index] for index in live]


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
    elif anchor := group.anchor:
        value, rule = anchor.outputs[0], dict(group.members)[anchor]
        epilogue = Epilogue(_expression(build, group, {value: Accumulator(value.tensor.dtype)}))
        build.places[group.result] = rule.lower(build, anchor, epilogue)
    else:
        expression = _expression(build, group, {})
        result = build.result_like(linearised(expression).views)
        build.places[group.result] = build.compute(result, expression)


def _expression(build: Builder, group: Group, known: dict[Value, Expression]) -> Expression:
    for node, rule in reversed(group.members):
        if node is not group.anchor:
            operands = [known.get(value) or build.view(value) for value in node.operands]
            known[node.outputs[0]] = rule.lower(build, node, *operands)
    return known[group.result]


def _lower_to_definition(build: Builder, node: Node) -> None:
    inputs = tuple(build.place(value) if value else None for value in node.inputs)
    outputs: list[Place] = []
    for value in node.outputs:
        buffer = build.given(value)
        outputs.append(build.view(value) if isinstance(value.type, TensorType) else buffer)
    info = StepInfo(build.kernel_within(node.op), build.labels)
    build.steps.append(DefinitionStep(info, node.op, inputs, tuple(outputs)))


def _output(build: Builder, value: Value, taken: set[Buffer]) -> Place:
    """Return a place that holds the value as an array of its own, and add it to `taken`."""
    place = build.output(value)
    if value in build.in_place:
        place = buffer_of(place)
    elif isinstance(place, View):
        buffer = place.buffer
        is_whole = place.is_dense and buffer.size == place.size * place.dtype.itemsize
        if not (buffer.kind == "computed" and is_whole and place.offset == 0) or buffer in taken:
            build.labels = value.producer.labels if value.producer else ()
            place = dense_copy(build, place)
    taken.add(buffer_of(place))
    return place
