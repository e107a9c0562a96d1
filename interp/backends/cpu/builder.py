"""The CPU's builder and table of rules."""

from typing import Any

from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.target import CpuTarget, Processor
from interp.program import builder
from interp.program.layout import LAYOUT
from interp.program.rules import Rules

_FAMILIES = "attention conv elementwise gemm indexing quantized reduce rnn vision"
RULES = Rules(*(f"{__package__}.{family}" for family in _FAMILIES.split()), base=LAYOUT)
rule = RULES.rule


class Builder(builder.Builder):
    """What the CPU's rules see of the builder. `backend.py` completes it."""

    target: CpuTarget

    @property
    def processor(self) -> Processor:
        return self.target.processor

    @property
    def lanes(self) -> int:
        return self.target.processor.lanes

    def launch(
        self, kernel: Kernel, arguments: Any, tasks: Any, *, name: str = "", **fields: Any
    ) -> None:
        """Add a step that calls `kernel` for each task. `fields` go to `add_step`."""
        self.add_step(name or kernel.name, kernel, arguments, tasks=tasks, **fields)
