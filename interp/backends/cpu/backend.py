"""The CPU, as plans see it."""

import os
from collections.abc import Sequence

from interp.backends.cpu.bfloat16 import rules_for
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.kernels.team import MAX_THREADS
from interp.backends.cpu.rule import RULES
from interp.backends.cpu.running.evaluators import EVALUATORS, accelerated
from interp.backends.cpu.running.machine import Machine
from interp.backends.cpu.running.program import CpuProgram
from interp.backends.cpu.running.schedule import Schedule
from interp.backends.cpu.target import host_target, usable_cores
from interp.ir.dtypes import FLOAT64
from interp.ir.graph import Graph, Node
from interp.ir.types import Data
from interp.lowering.lower import lower
from interp.ops.nn.attention_scores import AttentionScores
from interp.passes.widening import widened
from interp.runtime.backend import Backend, Program, Runner, Settings, Sizes
from interp.runtime.eager import NodeRunner
from interp.runtime.results import owned


class CpuBackend:
    widens_halves = True

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def keeps(self, node: Node) -> bool:
        """The definition of attention goes by blocks, where its expansion would hold all scores."""
        if isinstance(node.op, AttentionScores) and node.outputs[0].tensor.dtype == FLOAT64:
            return True
        return RULES.find(node) is not None

    def lower(self, graph: Graph, typical: Sizes) -> Program:
        graph = widened(graph, self.keeps)
        build = Builder(self._machine, typical, graph.outputs)
        lowered = lower(graph, build, rules_for(self._machine))
        return CpuProgram(Schedule(*lowered, self._machine), self._machine)

    def node_runner(self, node: Node) -> NodeRunner:
        return NodeRunner(node, accelerated(node.op, self._machine))

    def run(self, runner: Runner, inputs: Sequence[Data]) -> list[Data]:
        return owned(runner(inputs))

    def direct(self, runner: Runner) -> Runner:
        return runner


def make_backend(settings: Settings) -> Backend:
    threads = min(settings.threads or usable_cores(), MAX_THREADS)
    return CpuBackend(_machine_class()(host_target(), threads, settings.precision))


def _machine_class() -> type[Machine]:
    if os.environ.get("INTERP_GUARD", "0") in ("", "0"):
        return Machine
    from interp.backends.cpu.running.guards import GuardedMachine

    return GuardedMachine


def native_operators() -> frozenset[str]:
    return frozenset({*RULES.by_operator, *EVALUATORS})
