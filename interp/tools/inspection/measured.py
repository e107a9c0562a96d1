"""The arithmetic of one run, for its data."""

from collections import Counter
from collections.abc import Sequence

from interp.ir.graph import Graph
from interp.ir.types import Data, type_of
from interp.model.stepping import Execution, Walker
from interp.model.survey import Survey
from interp.tools.inspection.costs import count_flops


def flops_of_run(graph: Graph, inputs: Sequence[Data]) -> Counter[str]:
    """By node. If the inputs' types do not settle it, the graph is run on the definitions."""
    arithmetic = count_flops(Survey(graph, [*map(type_of, inputs)]))
    if not arithmetic.uncounted:
        return Counter(arithmetic.known())
    flops = Counter[str]()

    def visit(done: Execution) -> None:
        if not (node := done.node).subgraphs:
            alone = Graph(node.inputs, node.nodes, node.outputs)
            flops.update(count_flops(Survey(alone, [*map(type_of, done.inputs)])).known())

    Walker(visit).run(graph, inputs)
    return flops
