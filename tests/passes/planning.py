"""Plan a model without a device, to see what the passes make of it."""

import numpy as np

import interp
from interp.backends.cpu.backend import CpuBackend
from interp.backends.cpu.codegen.host import host_processor
from interp.backends.cpu.target import CpuTarget
from interp.ops.semantics import has_inferred_shapes, infer_types
from interp.program.layout import LAYOUT
from interp.runtime.dispatch import DispatchCache
from interp.runtime.plan import Plan
from tests.helpers import assert_close, normal, parse_model


class Definitions(CpuBackend):
    """A backend that keeps the graphs it is given, and runs them on the NumPy definitions."""

    upcasts_halves = False

    def __init__(self):
        super().__init__(CpuTarget(host_processor(), threads=1))
        self.graphs = []

    def supports(self, node):
        return False

    def find_rule(self, node):
        return LAYOUT.find(node) if node.op.name == "Dims" else None

    def lower(self, graph, typical, state=()):
        for node in graph.nodes:
            assert has_inferred_shapes(node), node
            if node.inputs:
                inferred = infer_types(node.op, [value and value.type for value in node.inputs])
                assert inferred[0].dtype == node.outputs[0].type.dtype, node
        self.graphs.append(graph)
        return super().lower(graph, typical)


def planned(model, backend):
    """Return a function from feeds to the list of outputs, that goes through all passes."""
    graph, cache = model.source.graph, DispatchCache()
    plan = Plan(graph, [value.type for value in graph.inputs], backend)
    return lambda feeds: plan.run([feeds[value.name] for value in graph.inputs], cache)


def recognised(body, inputs, outputs="y", *, tolerance=2e-5, **constants):
    """Return the graph that a backend gets, after checking it against the model as written.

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
    """Return the names of a graph's operators in running order, without the Dims nodes."""
    return " ".join(node.op.name for node in graph.nodes if node.op.name != "Dims")


def count(graph, name):
    return operators(graph).split().count(name)
