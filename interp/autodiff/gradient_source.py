"""A model's gradient, as the `Source` of another model. A seed is an output's given gradient."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from interp.autodiff.reverse import backpropagate, may_be_float
from interp.formats.source import Source
from interp.ir.dims import Dim, is_data_dependent, symbol, symbol_name, unknown_dim
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.types import (
    UNKNOWN,
    SequenceType,
    TensorType,
    Type,
    known_dims,
    map_dims,
    without_contents,
    without_shape,
)
from interp.ops.control.subgraphs import with_captured
from interp.ops.layout.reshape import Identity
from interp.ops.training.accumulation import Seed
from interp.shapes.infer import infer_graph, infer_graph_maybe_empty
from interp.support.errors import InputError, ShapeError


class GradientSource(NamedTuple):
    source: Source
    """A graph from the model's inputs and the seeds to `of` and the gradients."""
    seeds: list[str]
    gradients: list[str]


def gradient_source(source: Source, of: Sequence[Value], wrt: Sequence[Value]) -> GradientSource:
    graph = with_captured(source.graph, wrt)
    declared = [value.type for value in graph.inputs]
    certain = infer_graph_maybe_empty(graph, declared)
    try:
        types = infer_graph(graph, declared)
    except ShapeError:  # It may yet run where a symbol is 0. If not, the run says why.
        types = {value: map_dims(type_, _number_or_unknown) for value, type_ in certain.items()}
    hints = dict(zip(graph.outputs, source.output_hints, strict=True))

    def type_of(value: Value) -> Type:
        inferred = without_contents(types.get(value, value.type))
        return hints.get(value, UNKNOWN) if inferred == UNKNOWN else inferred

    for value in (*of, *wrt):
        if not may_be_float(type_of(value)):
            raise InputError(f'"{value.name}" is {type_of(value)}, and only floats have gradients')
    taken = {value.name for value in graph.values()}
    given = [
        Value(
            name := _gradient_name(v, taken), _seed_type(type_of(v), certain.get(v, v.type), name)
        )
        for v in of
    ]
    seeds = [(value, _checked_seed(seed, value)) for value, seed in zip(of, given, strict=True)]
    grads = backpropagate(graph.cut([], of).nodes, seeds, wrt, types)
    named = [
        Node(Identity(), [grad], [Value(_gradient_name(value, taken))]).outputs[0]
        for value, grad in zip(wrt, grads, strict=True)
    ]
    forward = graph.cut([], [*of, *wrt]).nodes
    backward = nodes_behind(named, {value for node in forward for value in node.outputs})
    result = Graph([*graph.inputs, *given], [*forward, *backward], [*of, *named])
    pairs = zip(named, wrt, strict=True)
    lods = {grad.name: source.lods[x.name] for grad, x in pairs if x.name in source.lods}
    derived = replace(
        source,
        graph=result,
        output_hints=[type_of(value) for value in (*of, *wrt)],
        lods=source.lods | lods,
        operator_counts=Counter(node.op.name for node in result.nodes),
    )
    return GradientSource(derived, [v.name for v in given], [v.name for v in named])


def _number_or_unknown(dim: Dim) -> Dim:
    return dim if isinstance(dim, int) else unknown_dim()


def _gradient_name(value: Value, taken: set[str]) -> str:
    """Return `x@grad`, or `x@grad2` and so on where the graph has that name already."""
    names = (f"{value.name}@grad{number if number > 1 else ''}" for number in count(1))
    taken.add(name := next(name for name in names if name not in taken))
    return name


def _seed_type(type_: Type, certain: Type, name: str) -> Type:
    """Return the type of a seed, whose dims are numbers and names.

    A number stays only if it is `certain`: true for empty inputs too. Nothing relies on the dims
    of a sequence's items.
    """
    if isinstance(type_, SequenceType):
        return SequenceType(without_shape(type_.element))
    if not isinstance(type_, TensorType) or type_.dims is None:
        return type_
    proven = dict(enumerate(known_dims(certain)))
    return type_.with_shape(
        dim if _is_declarable(dim, proven.get(axis)) else symbol(f"{name}_{axis}")
        for axis, dim in enumerate(type_.dims)
    )


def _is_declarable(dim: Dim, proven: Dim | None) -> bool:
    return dim == proven if isinstance(dim, int) else not is_data_dependent(symbol_name(dim) or "?")


def _checked_seed(seed: Value, value: Value) -> Value:
    if not isinstance(seed.type, TensorType | SequenceType):
        return seed
    origins = (f'the gradient of "{value.name}"',)
    return Node(Seed(), [seed, value], [Value()], origins=origins).outputs[0]
