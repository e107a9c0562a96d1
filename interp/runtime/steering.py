"""Inputs that only choose a branch, such as a sample rate or whether to use a cache."""

from collections.abc import Sequence

import numpy as np

from interp.ir.graph import Graph, Value, nodes_behind
from interp.ir.types import Data, TensorType, Type
from interp.ops.control.branch import If
from interp.runtime.backend import Backend
from interp.runtime.plan import Plan

_MAX_CHOICES = 4
"""An input with more values than this is data, and is not worth a plan for each."""


class SteeredPlans:
    """A plan for each value of the steering inputs, in which their branches are ordinary nodes."""

    def __init__(self, graph: Graph, types: Sequence[Type], backend: Backend) -> None:
        self._graph, self._types, self._backend = graph, types, backend
        steering = _steering_inputs(graph)
        self._steering = [i for i, value in enumerate(graph.inputs) if value in steering]
        self._general = Plan(graph, types, backend)
        self._special: dict[tuple[object, ...], Plan] = {}

    def plan_for(self, inputs: Sequence[Data]) -> Plan:
        if not (self._steering and all(isinstance(inputs[i], np.ndarray) for i in self._steering)):
            return self._general
        choice = tuple([inputs[i].item() for i in self._steering])
        if choice not in self._special and len(self._special) < _MAX_CHOICES:
            types = list(self._types)
            for i in self._steering:
                types[i] = TensorType.of(np.broadcast_to(inputs[i].copy(), inputs[i].shape))
            self._special.setdefault(choice, Plan(self._graph, types, self._backend))
        return self._special.get(choice, self._general)


def _steering_inputs(graph: Graph) -> set[Value]:
    """The single integers and booleans that are all that some If's condition depends on."""
    conditions = [n.operands[0] for n in graph.nodes if isinstance(n.op, If) and n.operands]
    given = set(graph.inputs)
    derived = {value for value in given if _is_switch(value.type)}
    for node in graph.nodes if conditions and derived else ():
        if all(value in derived or value.constant is not None for value in node.operands):
            derived.update(node.outputs)
    decided = [value for value in conditions if value in derived]
    read = (value for node in nodes_behind(decided, given) for value in node.operands)
    return given.intersection([*decided, *read])


def _is_switch(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.dtype.kind in "iub" and type_.dims in ((), (1,))
