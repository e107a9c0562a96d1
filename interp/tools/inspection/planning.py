"""The plan that a run would make, as far as it can be made without data. Nothing is linked."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from interp.ir.graph import Graph, Node, Value, with_subgraphs
from interp.ir.types import Type, bound_symbols, is_fully_known, is_known, without_contents
from interp.model.file_nodes import subgraphs_of
from interp.model.model import Model
from interp.model.shape_analysis import ShapeAnalysis
from interp.passes.log import Fusion, PassLog, logging_passes
from interp.passes.results import Rest
from interp.passes.window import without_window
from interp.program.calls import Sizes
from interp.program.printer import show_program, show_step
from interp.program.steps import DefinitionStep, StepInfo
from interp.runtime.segment import Segment, plan_segment
from interp.runtime.specialisation import fixed_sizes, with_sizes
from interp.support.errors import Error
from interp.support.printable import one_line

TYPICAL_SIZE = 64
"""The size to plan for where none is given."""


class DryPlan:
    """A model's segments and subgraphs, lowered. Parts that a problem reaches are left out."""

    def __init__(
        self, analysis: ShapeAnalysis, dims: Sizes, model: Model, stage: str | None
    ) -> None:
        self._analysis, self._dims, self._stage = analysis, dims, stage
        self._backend, self._stored = model.backend, model.stored.for_other_graphs()
        self.graphs: list[str] = []
        """Each segment after `stage`, and remarks on what runs between them."""
        self.steps: list[StepInfo] = []
        self.lines: list[str] = []
        """The programs as text, with a line for each graph break."""
        self.unplanned: list[str] = []
        """The nodes behind a problem, or behind a rank that only a run can tell."""
        self._fusions: list[Fusion] = []
        self._plan(analysis.graph, {value: value.type for value in analysis.graph.inputs})

    @property
    def fusions(self) -> list[Fusion]:
        """The fusions made, and those declined whose nodes were not fused otherwise."""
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

    def _plan(self, whole: Graph, types: Mapping[Value, Type]) -> None:
        graph: Graph | Rest = self._plannable(whole, types)
        while graph.nodes:
            (program, _, remainder), log = self._segment(graph, types)
            self.graphs += log.graphs
            self._fusions += log.fusions
            infos = [
                self._backend.definition(s, {}).info if isinstance(s, DefinitionStep) else s.info
                for s in program.steps
            ]
            self.steps += infos
            self.lines += show_program(program, log.input_names, infos).splitlines()
            for node in remainder.breaks:
                self._plan_break(node)
            graph, types = remainder.rest, remainder.types
            if not all(is_known(types[value]) for value in graph.inputs):
                whole, types = without_window(graph, types)
                graph = self._plannable(whole, types)

    def _plan_break(self, node: Node) -> None:
        self.steps.append(self._backend.node_runner(self._typed(node)).info)
        self.lines.append(show_step(self.steps[-1]))
        self.graphs.append(one_line(f"# {node.label} runs on concrete data."))
        for name, body in subgraphs_of(node).items():
            self.graphs.append(one_line(f"# The {name} of {node.label}:"))
            inputs = {v: without_contents(self._analysis.type_of(v)) for v in body.inputs}
            try:
                self._plan(body, inputs)
            except Error:  # A branch that is not taken may be ill-shaped.
                self._give_up(body.nodes)

    def _typed(self, node: Node) -> Node:
        """Return the node with its types, since dtypes decide where it runs."""
        inputs = [value and Value(type=self._analysis.type_of(value)) for value in node.inputs]
        outputs = [Value(type=self._analysis.type_of(value)) for value in node.outputs]
        return Node(node.op, inputs, outputs, origins=node.labels)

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

    def _segment(self, graph: Graph | Rest, types: Mapping[Value, Type]) -> tuple[Segment, PassLog]:
        """Plan a segment. As in a run, ever more sizes are fixed until that succeeds."""
        symbols = frozenset().union(*(bound_symbols(types[value]) for value in graph.inputs))
        sizes = {name: self._dims.get(name, TYPICAL_SIZE) for name in symbols}
        names = [value.name for value in graph.inputs if not is_fully_known(types[value])]

        def attempt(fixed: Sizes) -> tuple[Segment, PassLog]:
            special = {value: with_sizes(types[value], fixed) for value in graph.inputs}
            with logging_passes(self._stage, names) as log, self._stored.planning():
                return plan_segment(graph, special, sizes, self._backend), log

        *general, exact = fixed_sizes(sizes)
        for fixed in general:
            with suppress(Error):
                return attempt(fixed)
        return attempt(exact)
