"""Run a graph as written, node by node, on the NumPy definitions."""

from collections.abc import Sequence

from interp.ir.errors import Error
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import Data
from interp.ops.semantics import blame, check_inputs, evaluate, require_results


def run_eagerly(graph: Graph, inputs: Sequence[Data]) -> list[Data]:
    known: dict[Value, Data] = dict(zip(graph.inputs, inputs, strict=True))
    last_use = {value: node for node in graph.nodes for value in (*node.outputs, *node.operands)}
    kept = set(graph.outputs)
    for node in graph.nodes:
        results = _run_node(node, [v and known.get(v, v.constant) for v in node.inputs])
        for value, result in zip(node.outputs, results, strict=False):
            known.setdefault(value, result)
        for value in (*node.operands, *node.outputs):
            if last_use[value] is node and value not in kept:
                known.pop(value, None)
    return [known.get(value, value.constant) for value in graph.outputs]


def _run_node(node: Node, inputs: list[Data]) -> list[Data]:
    try:
        check_inputs(node, inputs)
        results = evaluate(node.op, inputs, run_eagerly)
        require_results(node, len(results))
    except Error as error:
        raise blame(node.label, error) from error
    return results
