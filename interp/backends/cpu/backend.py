"""The CPU backend."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from interp.backends.cpu.builder import RULES, Builder
from interp.backends.cpu.codegen.host import host_processor
from interp.backends.cpu.codegen.loader import loading
from interp.backends.cpu.definitions import ACCELERATORS, accelerated
from interp.backends.cpu.elementwise.tiling import launch_formula, merge_copies
from interp.backends.cpu.guard_pages import GuardedMemory
from interp.backends.cpu.launch.native_run import Workers
from interp.backends.cpu.launch.step_loop import MAX_THREADS
from interp.backends.cpu.launch.table import StepTable, keys_of
from interp.backends.cpu.memory import CpuMemory
from interp.backends.cpu.target import CpuTarget, usable_cores
from interp.ir.dtypes import FLOAT64, Array
from interp.ir.graph import Node
from interp.ir.types import Data
from interp.ops.operator import Operator
from interp.ops.semantics import evaluate
from interp.program.expressions import Expression
from interp.program.program import Program
from interp.program.rules import Rules, key_of
from interp.program.steps import DefinitionStep, KernelStep, StepInfo
from interp.program.view import Buffer, View
from interp.runtime.backend import Backend, Definition, Launcher, Runner, Settings
from interp.runtime.eager import NodeRunner


class _Builder(Builder):
    def compute(self, result: View, expression: Expression) -> View:
        return launch_formula(self, result, expression)

    def kernel_within(self, op: Operator) -> str | None:
        return op.name if key_of(op) in ACCELERATORS else None

    def rewrite_steps(self) -> None:
        merge_copies(self)


class _Definition(NamedTuple):
    info: StepInfo
    op: Operator

    def __call__(self, inputs: list[Data]) -> list[Data]:
        return evaluate(self.op, inputs)


class CpuBackend(Backend):
    upcasts_halves = concats_in_place = True
    builder = _Builder

    def __init__(self, target: CpuTarget, memory: CpuMemory | None = None) -> None:
        super().__init__(target, _rules_for(target), memory := memory or CpuMemory())
        self._workers = Workers(target, memory)

    def supports(self, node: Node) -> bool:
        from interp.ops.nn.attention_scores import AttentionScores

        # The definition of attention goes by blocks, where its expansion would hold all scores.
        if isinstance(node.op, AttentionScores) and node.outputs[0].tensor.dtype == FLOAT64:
            return True
        return RULES.find(node) is not None

    def compiling(self, program: Program) -> AbstractContextManager[object]:
        return loading(keys_of(program), self.target.processor, self.target.threads)

    def launcher(
        self, steps: Sequence[KernelStep], numbers: Mapping[Buffer, int], program: Program
    ) -> Launcher:
        return StepTable(steps, numbers, program)

    def definition(self, step: DefinitionStep, constants: Mapping[Buffer, Array]) -> Definition:
        return _Definition(step.info, accelerated(step.op, self._workers))

    def node_runner(self, node: Node) -> NodeRunner:
        return NodeRunner(node, accelerated(node.op, self._workers))

    def clock(self) -> float:
        return time.perf_counter()

    def entry_point(self, runner: Runner, is_self_contained: bool) -> Runner:
        return runner if is_self_contained else super().entry_point(runner, is_self_contained)


def _rules_for(target: CpuTarget) -> Rules:
    if target.precision != "bfloat16":
        return RULES
    from interp.backends.cpu.quantized.bfloat16 import bfloat16_rules

    return bfloat16_rules(target.processor)


def make_backend(settings: Settings) -> Backend:
    threads = min(settings.threads or usable_cores(), MAX_THREADS)
    is_guarded = os.environ.get("INTERP_GUARD", "0") not in ("", "0")
    target = CpuTarget(host_processor(), threads, settings.precision)
    return CpuBackend(target, GuardedMemory() if is_guarded else None)


def native_operators() -> frozenset[str]:
    return frozenset({*RULES.by_operator, *ACCELERATORS})
