"""The plan that a run would make, as far as it can be made without data."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from interp.ir.graph import Graph, Node, Value, with_subgraphs
from interp.ir.types import Type, bound_symbols, is_known, without_contents
from interp.model.file_nodes import subgraphs_of
from interp.model.shape_analysis import ShapeAnalysis
from interp.passes.journal import Fusion, Journal, keeping_journal
from interp.passes.simplify import is_fully_known
from interp.runtime.backend import Backend, Sizes, StepInfo
from interp.runtime.segment import Segment, plan_segment
from interp.runtime.signature import ladder, with_sizes
from interp.support.errors import Error
from interp.support.printable import one_line

TYPICAL_SIZE = 64
"""What a plan's choices are made for, where a size is not given."""


class DryPlan:
    """It covers subgraphs, and of a model with problems the part that they do not reach."""

    def __init__(
        self, analysis: ShapeAnalysis, dims: Sizes, backend: Backend, stage: str | None
    ) -> None:
        self._analysis, self._dims, self._backend, self._stage = analysis, dims, backend, stage
        self.graphs: list[str] = []
        """Each segment after `stage`, and remarks on what runs between them."""
        self.steps: list[StepInfo] = []
        self.unplanned: list[str] = []
        """The nodes behind a problem, or behind a rank that only a run can tell."""
        self._fusions: list[Fusion] = []
        self._plan(analysis.graph, {value: value.type for value in analysis.graph.inputs})

    @property
    def fusions(self) -> list[Fusion]:
        """A rule that declines nodes is of no interest if they are fused all the same."""
        made = [fusion for fusion in self._fusions if fusion.objection is None]
        together: dict[str, set[str]] = {}
        for fusion in made:
            for label in fusion.labels:
                together.setdefault(label, set()).update(fusion.labels)
        declined: dict[tuple[str, str], Fusion] = {}
        for fusion in self._fusions:
            last = fusion.labels[-1]
            if fusion.objection and not together.get(last, {last}).issuperset(fusion.labels):
                declined.setdefault((fusion.rule, last), fusion)
        return [*dict.fromkeys(f for f in made if len(f.labels) > 1), *declined.values()]

    def _plan(self, graph: Graph, types: Mapping[Value, Type]) -> None:
        while (graph := self._plannable(graph, types)).nodes:
            segment, journal = self._segment(graph, types)
            self.graphs += journal.graphs
            self._fusions += journal.fusions
            self.steps += segment.program.steps
            for node in segment.frontier:
                self._plan_frontier(node)
            graph, types = segment.rest, segment.types

    def _plan_frontier(self, node: Node) -> None:
        self.steps.append(self._backend.node_runner(self._typed(node)).info)
        self._note(f"# {node.label} runs on concrete data.")
        for name, body in subgraphs_of(node).items():
            self._note(f"# The {name} of {node.label}:")
            inputs = {v: without_contents(self._analysis.type_of(v)) for v in body.inputs}
            try:
                self._plan(body, inputs)
            except Error:  # A branch that is not taken may be ill-shaped.
                self._give_up(body.nodes)

    def _typed(self, node: Node) -> Node:
        """Its dtypes decide where it runs."""
        inputs = [value and Value(type=self._analysis.type_of(value)) for value in node.inputs]
        outputs = [Value(type=self._analysis.type_of(value)) for value in node.outputs]
        return Node(node.op, inputs, outputs, origins=node.labels)

    def _note(self, text: str) -> None:
        self.graphs.append(one_line(text))

    def _plannable(self, graph: Graph, types: Mapping[Value, Type]) -> Graph:
        lost = {value for value in graph.inputs if not is_known(types[value])}
        kept, dropped = [], []
        for node in graph.nodes:
            if node in self._analysis.refused or not lost.isdisjoint(node.operands):
                dropped.append(node)
                lost.update(node.outputs)
            else:
                kept.append(node)
        self._give_up(dropped)
        wanted = dict.fromkeys([*(v for node in dropped for v in node.operands), *graph.outputs])
        inputs = [value for value in graph.inputs if value not in lost]
        return Graph(inputs, kept, []).cut(inputs, [v for v in wanted if v not in lost])

    def _give_up(self, nodes: Iterable[Node]) -> None:
        graphs = with_subgraphs(Graph([], [*nodes], []))
        self.unplanned += dict.fromkeys(node.label for graph in graphs for node in graph.nodes)

    def _segment(self, graph: Graph, types: Mapping[Value, Type]) -> tuple[Segment, Journal]:
        """As a run does, this fixes ever more of the sizes until planning succeeds."""
        symbols = frozenset().union(*(bound_symbols(types[value]) for value in graph.inputs))
        sizes = {name: self._dims.get(name, TYPICAL_SIZE) for name in symbols}
        passed = [value for value in graph.inputs if not is_fully_known(types[value])]

        def attempt(fixed: Sizes) -> tuple[Segment, Journal]:
            special = {value: with_sizes(types[value], fixed) for value in graph.inputs}
            with keeping_journal(self._stage, [value.name for value in passed]) as journal:
                return plan_segment(graph, special, passed, sizes, self._backend), journal

        *general, exact = ladder(sizes)
        for fixed in general:
            with suppress(Error):
                return attempt(fixed)
        return attempt(exact)


def kernel_name(step: StepInfo) -> str:
    return (step.kernel or "definition") + " (on the host)" * step.on_host
