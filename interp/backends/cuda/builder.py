"""The GPU's builder, and the table that its families of rules fill."""

from collections.abc import Collection
from typing import Any

from interp.backends.cuda.compiler import source_of
from interp.backends.cuda.libraries.cudnn import Problem
from interp.backends.cuda.steps import Check, CudaTarget, KernelSource
from interp.backends.cuda.structs import Struct, is_computable, is_computable_float
from interp.ir.dims import Dim
from interp.ir.graph import Node
from interp.program import builder
from interp.program.layout import LAYOUT
from interp.program.rules import Rules

RULES = Rules(f"{__package__}.rules", base=LAYOUT)
rule = RULES.rule


def on_numbers(node: Node) -> bool:
    return all(is_computable(value.tensor.dtype) for value in (*node.operands, *node.outputs))


def on_floats(node: Node) -> bool:
    return on_numbers(node) and is_computable_float(node.operands[0].tensor.dtype)


class Builder(builder.Builder):
    """What the GPU's rules see of the builder. `backend.py` completes it."""

    target: CudaTarget
    declined: Collection[Problem] = ()
    """The convolutions for which cuDNN has no algorithm."""

    def launch(self, name: str, kernel: Struct, blocks: Dim, threads: int, **fields: Any) -> None:
        """Add a step that launches a kernel. `fields` are as `add_step` takes them."""
        key = KernelSource(source_of(kernel, threads), threads)
        errors = tuple(e for word in kernel.words if isinstance(word, Check) for e in word.errors)
        self.add_step(name, key, tuple(kernel.words), tasks=blocks, errors=errors, **fields)
