"""Plan a model without a device, to see what the passes make of it."""

from collections import Counter

import numpy as np

import interp
from interp.ir.dims import evaluate
from interp.ir.graph import Graph
from interp.ops.semantics import infer_types, is_settled
from interp.runtime.eager import NodeRunner, run_eagerly
from interp.runtime.plan import Plan
from tests.helpers import assert_close, normal, parse_model


class Definitions:
    """A backend that keeps the graphs it is given, and runs them on the NumPy definitions."""

    widens_halves = False

    def __init__(self):
        self.graphs = []

    def keeps(self, node):
        return False

    def lower(self, graph, typical):
        for node in graph.nodes:
            assert is_settled(node), node
            if node.inputs:
                inferred = infer_types(node.op, [value and value.type for value in node.inputs])
                assert inferred[0].dtype == node.outputs[0].type.dtype, node
        self.graphs.append(graph)
        return _Program(graph)

    def node_runner(self, node):
        return NodeRunner(node)


class _Program:
    steps = ()

    def __init__(self, graph):
        self._dims = [node.outputs[0] for node in graph.nodes if node.op.name == "Dims"]
        nodes = [node for node in graph.nodes if node.op.name != "Dims"]
        self._graph = Graph([*graph.inputs, *self._dims], nodes, graph.outputs)

    def bind(self, sizes):
        dims = [_filled_in(value.type, sizes) for value in self._dims]
        return lambda inputs: run_eagerly(self._graph, [*inputs, *dims])


def _filled_in(type_, sizes):
    entries = [evaluate(dim, sizes) for dim in type_.symbolic.flat]
    return np.array(entries, type_.dtype).reshape(type_.dims)


def planned(model, backend):
    """A function from feeds to the list of outputs, that goes through all passes."""
    graph = model.source.graph
    plan = Plan(graph, [value.type for value in graph.inputs], backend)
    return lambda feeds: plan([feeds[value.name] for value in graph.inputs])


def recognised(body, inputs, outputs="y", *, tolerance=2e-5, **constants):
    """The graph that a backend gets, once it is shown to give the answers of the model as written.

    Each input is given as its declaration, in which a name stands for a size of 5. The answers are
    compared on ordinary data, and again with an infinity or a NaN in each input in turn.
    """
    returned = ", ".join(f"float {name}" for name in outputs.split())
    constants = {k: np.float32(v) if isinstance(v, float) else v for k, v in constants.items()}
    text = f"g ({inputs}) => ({returned}) {{ {body.replace(';', chr(10))} }}"
    proto = parse_model(text, **{k: np.asarray(v) for k, v in constants.items()})
    for output in proto.graph.output:
        output.ClearField("type")
    model, backend = interp.load(proto, optimize=False), Definitions()
    run = planned(model, backend)
    for feeds in _feeds(model):
        assert_close(run(feeds), list(model.run(feeds).values()), rtol=tolerance, atol=tolerance)
    (graph,) = backend.graphs
    return graph


def _feeds(model):
    feeds = {}
    for seed, info in enumerate(model.inputs):
        x = np.asarray(normal(*(d if isinstance(d, int) else 5 for d in info.shape), seed=seed))
        feeds[info.name] = np.asarray(x > 0) if info.dtype == bool else x.astype(info.dtype)
    yield feeds
    for name, x in feeds.items():
        for special in (np.inf, -np.inf, np.nan) if x.dtype.kind == "f" else ():
            spoilt = x.copy()
            spoilt.flat[x.size // 2] = special
            yield feeds | {name: spoilt}


def operators(graph):
    """The names of a graph's operators in running order, without those that only hold sizes."""
    return " ".join(node.op.name for node in graph.nodes if node.op.name != "Dims")


def count(graph, name):
    return Counter(operators(graph).split())[name]
