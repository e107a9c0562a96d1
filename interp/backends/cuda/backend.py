"""The CUDA backend."""

import time
from collections.abc import Iterator, Mapping, Sequence

from interp.backends import card_for
from interp.backends.cuda.builder import RULES, Builder
from interp.backends.cuda.card import Card, DeviceArray
from interp.backends.cuda.definitions import CudaDefinition, CudaNodeRunner
from interp.backends.cuda.launcher import StreamLauncher
from interp.backends.cuda.libraries.cudnn import Problem
from interp.backends.cuda.maps import launch_map
from interp.backends.cuda.memory import CudaMemory, allocation_of, each_array, fetched
from interp.backends.cuda.steps import CUDNN, CudaTarget
from interp.ir.dims import product
from interp.ir.dtypes import STRING, Array
from interp.ir.graph import Node, Value
from interp.ir.guards import assume_at_least
from interp.ir.types import Data, TensorType, is_fully_known
from interp.ops.nn.attention_gradient import DotProductAttentionGradient
from interp.ops.nn.attention_scores import AttentionScores
from interp.passes.results import FusedGraph
from interp.program.calls import Evaluator, Sizes
from interp.program.expressions import Expression
from interp.program.lowering import lower
from interp.program.program import Program
from interp.program.steps import DefinitionStep, KernelStep, Place
from interp.program.tables import integers
from interp.program.view import Buffer, View
from interp.runtime.backend import Backend, Definition, Launcher, Runner, Settings, owned
from interp.runtime.eager import NodeRunner
from interp.support.errors import DeviceError

_MANY_SCORES = 1 << 27


class _Builder(Builder):
    def compute(self, result: View, expression: Expression) -> View:
        return launch_map(self, result, expression)

    def output(self, value: Value) -> Place:
        """Leave on the host an output that is only shape arithmetic."""
        type_ = value.type
        if isinstance(type_, TensorType) and type_.value is None and is_fully_known(type_):
            dims = tuple(type_.as_shape())
            return self.sized(type_.dtype, type_.shape, integers, dims, type_.shape).buffer
        return super().output(value)


class CudaBackend(Backend):
    builder = _Builder
    memory: CudaMemory

    def __init__(self, card: Card, precision: str) -> None:
        with card.turn():
            target = CudaTarget(precision == "tf32", has_cudnn=card.cudnn is not None)
        super().__init__(target, RULES, CudaMemory(card))
        self._card = card

    def supports(self, node: Node) -> bool:
        return super().supports(node) or _has_many_scores(node)

    def lower(self, graph: FusedGraph, typical: Sizes) -> Program:
        """Lower the graph, and again without cuDNN for the convolutions that it declines."""
        declined: set[Problem] = set()
        while True:
            build = _Builder(self.target, graph, typical)
            build.declined = declined
            program = lower(build)
            if not (more := set(self._declined(program, Evaluator(typical)))):
                return program
            declined |= more

    def _declined(self, program: Program, evaluate: Evaluator) -> Iterator[Problem]:
        for step in program.steps:
            if (
                isinstance(step, KernelStep)
                and step.kernel == CUDNN
                and (cudnn := self._card.cudnn)
            ):
                with self._card.turn():
                    try:
                        cudnn.prepare(evaluate(step.arguments[0]))
                    except DeviceError:
                        yield step.arguments[0]

    def launcher(
        self, steps: Sequence[KernelStep], numbers: Mapping[Buffer, int], program: Program
    ) -> Launcher:
        return StreamLauncher(self._card, steps, numbers, program)

    def definition(self, step: DefinitionStep, constants: Mapping[Buffer, Array]) -> Definition:
        return CudaDefinition(self.memory, step, constants)

    def clock(self) -> float:
        self._card.mark().synchronize()
        return time.perf_counter()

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

    def entry_point(self, runner: Runner, is_self_contained: bool) -> Runner:
        run = super().entry_point(runner, is_self_contained)
        return lambda inputs: [] if any(map(self._card.is_foreign, inputs)) else run(inputs)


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


def make_backend(settings: Settings) -> Backend:
    return CudaBackend(card_for(settings.device), settings.precision)


def native_operators() -> frozenset[str]:
    return frozenset(RULES.by_operator)
