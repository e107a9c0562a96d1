"""Faults of the optimiser, planted so that the tools have something to find."""

from interp.ir.graph import Graph
from interp.ops.registry import find_operator
from interp.passes import pipeline


def spoil_fusion(monkeypatch, first, second, wrong):
    """Make plans compute `wrong` for a `second` that reads a `first` which is not an output."""
    rewrite = pipeline.apply_rewrites

    def spoiled(graph: Graph, *more):
        for node in graph.nodes:
            producers = [v.producer for v in node.operands if v not in graph.outputs]
            if node.op.name == second and any(p and p.op.name == first for p in producers):
                node.op = find_operator(wrong)()
        return rewrite(graph, *more)

    monkeypatch.setattr(pipeline, "apply_rewrites", spoiled)
