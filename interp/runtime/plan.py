"""Plans: a graph is planned over symbols, one segment at a time, as runs reach them."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from interp.ir.graph import Graph, Node, Value
from interp.ir.guards import Guard, collecting_guards
from interp.ir.types import UNKNOWN, Data, TensorType, Type, bound_symbols, join, without_contents
from interp.ops.semantics import infer_types
from interp.passes.simplify import is_fully_known
from interp.runtime.backend import Backend, Runner, Sizes, StepInfo
from interp.runtime.recording import recorded
from interp.runtime.segment import Segment, plan_segment
from interp.runtime.signature import Fitter, conditions_of, ladder, with_sizes
from interp.shapes.infer import infer_outputs
from interp.support.cache import LruCache
from interp.support.deadline import check_deadline, unwatched
from interp.support.errors import Error
from interp.support.forking import fork_safe_lock

_MAX_VARIANTS = 16
_MAX_BINDINGS = 64


class Direct(NamedTuple):
    """One runner that does all the work, for arrays of certain dtypes and shapes."""

    runner: Runner
    passed: list[Value]
    """The inputs that it takes. It was made for the contents of the others."""


class Plan:
    def __init__(self, graph: Graph, types: Sequence[Type], backend: Backend) -> None:
        self._graph, self._backend = graph, backend
        self._first = _Stage(graph, dict(zip(graph.inputs, types, strict=True)), backend)

    def __call__(self, inputs: Sequence[Data]) -> list[Data]:
        known = dict(zip(self._graph.inputs, inputs, strict=True))
        stage: _Stage | None = self._first
        sizes: Sizes = {}
        while stage:
            check_deadline()
            given = [known[value] for value in stage.passed]
            variant, runner, sizes = stage.bind(given, sizes)
            known = dict(zip(variant.segment.results, runner(given), strict=True))
            for step in variant.frontier:
                step.run(known)
            stage = variant.next
        return [known[value] for value in self._graph.outputs]

    def direct(self, inputs: Sequence[Data]) -> Direct | None:
        """What such inputs need of the plan, if that is one self-contained program."""
        known, stage = dict(zip(self._graph.inputs, inputs, strict=True)), self._first
        variant, runner, _ = stage.bind([known[value] for value in stage.passed], {})
        segment = variant.segment
        is_all = segment.results == self._graph.outputs and not segment.frontier
        if not (is_all and segment.program.is_self_contained):
            return None
        return Direct(self._backend.direct(runner), stage.passed)

    def steps(self) -> list[StepInfo]:
        """The steps of the segments that were planned last."""
        steps: list[StepInfo] = []
        stage: _Stage | None = self._first
        while stage and (variant := stage.latest):
            steps += [*variant.segment.program.steps, *(step.info for step in variant.frontier)]
            stage = variant.next
        return steps


class _FrontierStep:
    """A node that is checked and run on concrete data. Its subgraphs have plans of their own."""

    def __init__(self, node: Node, segment: Segment, backend: Backend) -> None:
        self._node, self._runner, types = node, backend.node_runner(node), segment.types
        captured = node.operands[len(node.operands) - getattr(node.op, "captured", 0) :]
        hints = [_hint(types[value]) for value in captured]
        self._bodies = {
            body: Plan(segment.bodies[body], [*own[: len(own) - len(hints)], *hints], backend)
            for body, own in _body_inputs(node, types).items()
        }

    @property
    def info(self) -> StepInfo:
        return self._runner.info

    def run(self, known: dict[Value, Data]) -> None:
        inputs = [known[value] if value else None for value in self._node.inputs]
        with recorded(self.info):
            results = self._runner(inputs, self._run_body)
        for value, result in zip(self._node.outputs, results, strict=False):
            known.setdefault(value, result)  # An output that the run overrides stays.

    def _run_body(self, body: Graph, inputs: Sequence[Data]) -> list[Data]:
        return self._bodies[body](inputs)


def _hint(type_: Type) -> Type:
    """A constant's contents hold in every run. Shapes are checked against the data."""
    if not isinstance(type_, TensorType):
        return UNKNOWN
    return type_.without_contents() if type_.value is None else type_


def _body_inputs(node: Node, types: Mapping[Value, Type]) -> dict[Graph, list[Type]]:
    """The shapes that inference expects each subgraph to be run on."""
    expected: dict[Graph, list[Type]] = {}

    def infer(body: Graph, inputs: Sequence[Type]) -> list[Type]:
        shapes = [_hint(without_contents(type_)) for type_ in inputs]
        expected[body] = list(map(join, expected.get(body, shapes), shapes))
        return infer_outputs(body, inputs)

    if node.op.bodies:
        with suppress(Error), collecting_guards():
            infer_types(node.op, [types[v] if v else None for v in node.inputs], infer)
    return {body: expected.get(body, [UNKNOWN] * len(body.inputs)) for body in node.op.bodies}


class _Variant(NamedTuple):
    """A segment, and the inputs that it serves."""

    types: list[Type]
    conditions: list[Guard]
    segment: Segment
    frontier: list[_FrontierStep]
    next: _Stage | None

    def serves(self, types: list[Type], sizes: Sizes) -> bool:
        return types == self.types and all(each.holds(sizes) for each in self.conditions)


class _Binding(NamedTuple):
    variant: _Variant
    runner: Runner
    sizes: Sizes


class _Stage:
    """What is left of a graph at some point of a run, and the segments planned for it so far."""

    def __init__(self, graph: Graph, types: Mapping[Value, Type], backend: Backend) -> None:
        self._graph, self._backend = graph, backend
        self._types = {value: types[value] for value in graph.inputs}
        self.passed = [value for value in graph.inputs if not is_fully_known(types[value])]
        self._symbols = sorted(frozenset().union(*map(bound_symbols, self._types.values())))
        self._fitter = Fitter()
        self._variants: deque[_Variant] = deque(maxlen=_MAX_VARIANTS)
        self._bindings: LruCache[_Binding] = LruCache(_MAX_BINDINGS)
        self._planning = fork_safe_lock()

    def bind(self, given: list[Data], earlier: Sizes) -> _Binding:
        key: Hashable = (
            *[(x.dtype, x.shape) if hasattr(x, "shape") else None for x in given],
            *map(earlier.get, self._symbols),
        )
        return self._bindings.get(key, lambda: self._bind(given, earlier))

    @property
    def latest(self) -> _Variant | None:
        return self._variants[0] if self._variants else None

    def _bind(self, given: list[Data], earlier: Sizes) -> _Binding:
        sizes = {name: earlier[name] for name in self._symbols if name in earlier}
        with self._planning:
            pairs = zip(self.passed, given, strict=True)
            types = [self._fitter.fit(v, self._types[v], data, sizes) for v, data in pairs]
            variant = next((each for each in self._variants if each.serves(types, sizes)), None)
            if variant is None:
                with unwatched():  # Else runs with a short timeout would never get a plan.
                    variant = self._plan(types, sizes)
                self._variants.appendleft(variant)
        return _Binding(variant, variant.segment.program.bind(sizes), sizes)

    def _plan(self, types: list[Type], sizes: Sizes) -> _Variant:
        """The most general variant that serves. Only an error for exact sizes is the user's."""
        *general, exact = ladder(sizes)
        for fixed in general:
            try:
                variant = self._variant(types, sizes, fixed)
            except Error:
                continue
            if variant.serves(types, sizes):
                return variant
        return self._variant(types, sizes, exact)

    def _variant(self, types: list[Type], sizes: Sizes, fixed: Sizes) -> _Variant:
        fitted = self._types | dict(zip(self.passed, types, strict=True))
        special = {value: with_sizes(type_, fixed) for value, type_ in fitted.items()}
        segment = plan_segment(self._graph, special, self.passed, sizes, self._backend)
        return _Variant(
            types,
            [*conditions_of(fixed, sizes), *segment.conditions],
            segment,
            [_FrontierStep(node, segment, self._backend) for node in segment.frontier],
            _Stage(segment.rest, segment.types, self._backend) if segment.rest.nodes else None,
        )
