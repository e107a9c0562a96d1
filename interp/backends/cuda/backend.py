"""A GPU, as plans see it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from interp.backends import card_for
from interp.backends.cuda.binding import Binding
from interp.backends.cuda.builder import Builder
from interp.backends.cuda.card import Card, DeviceArray
from interp.backends.cuda.definitions import CudaNodeRunner
from interp.backends.cuda.memory import Store, allocation_of, each_array, fetched
from interp.backends.cuda.rule import RULES
from interp.backends.cuda.schedule import Schedule
from interp.ir.dims import evaluate, product
from interp.ir.dtypes import STRING
from interp.ir.graph import Graph, Node, Value
from interp.ir.guards import assume_at_least
from interp.ir.types import Data, TensorType
from interp.lowering.lower import lower
from interp.lowering.view import Buffer
from interp.ops.nn.attention_gradient import DotProductAttentionGradient
from interp.ops.nn.attention_scores import AttentionScores
from interp.passes.simplify import is_fully_known
from interp.runtime.backend import Backend, Program, Runner, Settings, Sizes, StepInfo
from interp.runtime.eager import NodeRunner
from interp.runtime.results import owned

_MANY_SCORES = 1 << 27


@dataclass(frozen=True)
class CudaProgram:
    schedule: Schedule
    is_self_contained = True

    @property
    def steps(self) -> Sequence[StepInfo]:
        return [self.schedule.info(number) for number in range(len(self.schedule.lowered.steps))]

    def bind(self, sizes: Sizes) -> Runner:
        return Binding(self.schedule, sizes)


class CudaBackend:
    widens_halves = False

    def __init__(self, card: Card, precision: str) -> None:
        self._card, self._store, self._tf32 = card, Store(card), precision == "tf32"

    def keeps(self, node: Node) -> bool:
        return RULES.find(node) is not None or _has_many_scores(node)

    def lower(self, graph: Graph, typical: Sizes) -> Program:
        build = Builder(self._card, self._tf32, typical, graph.outputs)
        outputs = [_left_on_host(build, value) for value in graph.outputs]
        with self._card.turn():
            lowered = lower(Graph(graph.inputs, graph.nodes, outputs), build, RULES)
            return CudaProgram(Schedule(lowered, build, self._store))

    def node_runner(self, node: Node) -> NodeRunner:
        return CudaNodeRunner(self._card, node)

    def run(self, runner: Runner, inputs: Sequence[Data]) -> list[Data]:
        card, given = self._card, list(inputs)
        taken = {allocation_of(x) for x in _arrays(given) if card.holds(x)}

        def unshared(x: DeviceArray) -> Data:
            if not card.holds(x):
                return x.copy() if x.dtype == STRING else card.upload(x)
            if allocation_of(x) in taken or not x.flags.c_contiguous:
                return card.copy(x)
            taken.add(allocation_of(x))
            return x

        with card.turn():
            results = runner(given)
            if not taken:
                return owned(fetched(card, results))
            results = owned(each_array(results, unshared))
            card.hold(given)
            return results

    def direct(self, runner: Runner) -> Runner:
        def run(inputs: Sequence[Data]) -> list[Data]:
            return [] if any(map(self._card.is_foreign, inputs)) else self.run(runner, inputs)

        return run


def _has_many_scores(node: Node) -> bool:
    """Attention's expansions are faster than its definitions, but hold all scores at once."""
    if not isinstance(node.op, AttentionScores):
        return False
    rows, keys = (
        node.outputs[0],
        node.operands[1 + isinstance(node.op, DotProductAttentionGradient)],
    )
    return assume_at_least(product(rows.tensor.shape[:-1]) * keys.tensor.shape[-2], _MANY_SCORES)


def _arrays(items: list[Data]) -> Iterator[Data]:
    for item in items:
        yield from _arrays(item) if isinstance(item, list) else [item]


def _left_on_host(build: Builder, value: Value) -> Value:
    """An output that is only shape arithmetic, as one that the device never sees."""
    type_ = value.type
    if not (isinstance(type_, TensorType) and type_.value is None and is_fully_known(type_)):
        return value
    dims, shape = type_.as_shape(), type_.static_shape
    host = Value(type=type_)
    build.places[host] = Buffer(
        "sized",
        make=lambda sizes: (
            np.array([evaluate(d, sizes) for d in dims]).astype(type_.dtype).reshape(shape)
        ),
    )
    return host


def make_backend(settings: Settings) -> Backend:
    return CudaBackend(card_for(settings.device), settings.precision)


def native_operators() -> frozenset[str]:
    return frozenset(RULES.by_operator)
