"""What rules write a program of CPU kernels with."""

from collections.abc import Callable, Sequence
from typing import Any

from interp.backends.cpu.codegen.emit import Routine
from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.codegen.objects import address_of
from interp.backends.cpu.launches.sweeps import launch_formula
from interp.backends.cpu.running.evaluators import accelerated
from interp.backends.cpu.running.machine import Machine
from interp.backends.cpu.steps import Derived, KernelStep
from interp.ir.dims import Dim
from interp.ir.graph import Value
from interp.lowering import builder
from interp.lowering.expressions import Expression
from interp.lowering.view import View
from interp.ops.operator import Operator
from interp.runtime.backend import Sizes, StepInfo


class Builder(builder.Builder):
    joins_in_place = True

    def __init__(self, machine: Machine, typical: Sizes, outputs: Sequence[Value]) -> None:
        super().__init__(typical, outputs)
        self.machine = machine

    def compute(self, result: View, expression: Expression) -> View:
        assert result.dtype == expression.dtype, f"{expression.dtype} stored as {result.dtype}"
        return launch_formula(self, result, expression)

    def accelerated(self, op: Operator) -> Operator:
        return accelerated(op, self.machine)

    def routine(self, routine: Routine) -> int:
        return address_of(routine, self.machine.target)

    def launch(
        self,
        kernel: Kernel,
        arguments: tuple[Any, ...],
        tasks: Dim | Derived,
        *,
        scratch: Dim | Derived = 0,
        name: str | None = None,
        explain: Callable[[int, Sizes], str] | None = None,
        round: Dim | Derived = 0,
    ) -> None:
        info = StepInfo(name or kernel.name, self.labels)
        address = address_of(kernel, self.machine.target)
        self.steps.append(KernelStep(info, address, arguments, tasks, scratch, explain, round))
