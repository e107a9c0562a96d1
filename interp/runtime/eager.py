"""Run a graph as written, node by node, on the NumPy definitions."""

from collections.abc import Sequence

from interp.ir.errors import Error
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import Data
from interp.ops.operator import Operator, RunBody
from interp.ops.semantics import blame, check_inputs, evaluate, require_results


def run_eagerly(graph: Graph, inputs: Sequence[Data]) -> list[Data]:
    known: dict[Value, Data] = dict(zip(graph.inputs, inputs, strict=True))
    last_use = {value: node for node in graph.nodes for value in (*node.outputs, *node.operands)}
    kept = set(graph.outputs)
    for node in graph.nodes:
        data = [value and known.get(value, value.constant) for value in node.inputs]
        results = run_node(node, data, run_eagerly, node.op)
        for value, result in zip(node.outputs, results, strict=False):
            known.setdefault(value, result)
        for value in (*node.operands, *node.outputs):
            if last_use[value] is node and value not in kept:
                known.pop(value, None)
    return [known.get(value, value.constant) for value in graph.outputs]


def run_node(node: Node, inputs: list[Data], run_body: RunBody, op: Operator) -> list[Data]:
    """Check the inputs by the node's shape rule, and compute its results by `op`'s definition."""
    try:
        check_inputs(node, inputs)
        results = evaluate(op, inputs, run_body)
        require_results(node, len(results))
    except Error as error:
        raise blame(node.label, error) from error
    return results
