"""Replacing a model's weights."""

from collections.abc import Mapping
from dataclasses import replace

from interp.ir.dtypes import Array
from interp.ir.graph import Graph, Value
from interp.model.model import Model
from interp.ops.control.subgraphs import with_captured
from interp.shapes.tracing import copy_nodes, frozen_copy


def with_weights(model: Model, arrays: Mapping[Value, Array]) -> Model:
    source = model.source
    graph = with_captured(source.graph, arrays)
    copies = {weight: Value.of(frozen_copy(array), weight.name) for weight, array in arrays.items()}
    nodes = copy_nodes(graph.nodes, copies)
    outputs, weights = ([copies.get(v, v) for v in vs] for vs in (graph.outputs, source.weights))
    graph = Graph(graph.inputs, nodes, outputs)
    return model.derived(replace(source, graph=graph, weights=weights))
