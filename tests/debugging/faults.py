"""Faults of the optimiser, planted so that the tools have something to find."""

from interp.ir.graph import Graph
from interp.ops.registry import find_operator
from interp.passes import pipeline


def spoil_fusion(monkeypatch, first, second, wrong):
    """Plans compute `wrong` for `second`, unless what `first` gives it is asked for."""
    rewrite = pipeline.rewrite

    def spoiled(graph: Graph, *more):
        for node in graph.nodes:
            makers = [v.producer for v in node.operands if v not in graph.outputs]
            if node.op.name == second and any(m and m.op.name == first for m in makers):
                node.op = find_operator(wrong)()
        return rewrite(graph, *more)

    monkeypatch.setattr(pipeline, "rewrite", spoiled)
