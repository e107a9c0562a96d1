"""Requests: the part of a model that a call asks for, and the plan that runs it."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from interp.ir.dims import Dim, substitute, symbol_name
from interp.ir.dtypes import INT64
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import Type, known_dims, map_dims
from interp.program.state import State
from interp.runtime.backend import Backend
from interp.runtime.plan import Plan
from interp.runtime.plan_cache import PlanCache
from interp.runtime.specialisation import switches_of

Axes = tuple[tuple[str, int], ...]
"""Some axes, each with the name of its value."""


class Request(NamedTuple):
    graph: Graph
    types: list[Type]
    """What the inputs are converted to."""
    plan: Plan | None


class Streaming(NamedTuple):
    """What a stream adds to a request."""

    state: tuple[tuple[str, str], ...] = ()
    """Each input that may be updated in place, with the output that replaces it."""
    may_grow: bool = True
    empty: Axes = ()
    """The axes of inputs that start at 0. One program serves them then and later."""
    last: Axes = ()
    """The axes of outputs along which only the last position is wanted."""


NO_STREAMING = Streaming()


def with_last_positions(graph: Graph, axes: Axes) -> Graph:
    """Return a graph in which some outputs are cut to their last position along an axis."""
    from interp.ops.layout.slicing import Slice

    wanted, nodes, outputs = dict(axes), list(graph.nodes), list(graph.outputs)
    for index, value in enumerate(graph.outputs):
        if value.name in wanted:
            numbers = -1, np.iinfo(INT64).max, wanted[value.name]
            bounds = (Value.of(np.array([number], INT64)) for number in numbers)
            outputs[index] = Value(value.name)
            nodes.append(Node(Slice(), [value, *bounds], [outputs[index]]))
    return Graph(graph.inputs, nodes, outputs)


def plan_for(
    graph: Graph, types: list[Type], streaming: Streaming, backend: Backend, stored: PlanCache
) -> Plan:
    inputs, outputs = ({v.name: v for v in values} for values in (graph.inputs, graph.outputs))
    state = [State(inputs[old], outputs[new], streaming.may_grow) for old, new in streaming.state]
    empty = _maybe_empty(dict(zip(inputs, types, strict=True)), streaming.empty)
    if empty:
        types = [map_dims(type_, partial(substitute, dims=empty)) for type_ in types]
    stored = stored.within(backend.target, (*graph.inputs,), (*graph.outputs,), *state)
    return Plan(graph, types, backend, switches_of(graph), stored, state)


def _maybe_empty(types: Mapping[str, Type], axes: Axes) -> dict[str, Dim]:
    """Return what replaces the symbols of these axes: one of them less 1, so that it may be 0."""
    declared = (known_dims(types[name])[axis : axis + 1] for name, axis in axes)
    symbols = {name: dim for each in declared for dim in each if (name := symbol_name(dim))}
    return {name: next(iter(symbols.values())) - 1 for name in symbols}
