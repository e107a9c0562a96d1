"""Definitions whose inner loop runs as a kernel, for operators that are loops by nature."""

from interp.backends.cpu.machine import Machine
from interp.ops.operator import Operator


def accelerated(op: Operator, machine: Machine) -> Operator:
    return op
