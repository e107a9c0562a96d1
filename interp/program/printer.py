"""Programs as text, a line for each step.

    t0@1: float32[n, 8] = matmul(x: float32[n, 4], panels(float32[4, 8], …)) -> Relu(acc)  # MatMul

A line gives what the step writes, its kernel, what it reads, the expression that it stores, and
the user's nodes. `t` is a buffer that kernels compute, with its slot in the arena after the `@`;
`g` is one that a definition gives. Constants appear as their values, types or recipes. A view that
is not dense shows its strides and its offset, in bytes.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from interp.ir.dtypes import dtype_name
from interp.ir.printer import show_attribute
from interp.ir.types import show_shape
from interp.program.calls import Call
from interp.program.expressions import Apply, Expression, linearised
from interp.program.program import Program
from interp.program.steps import KernelStep, Place, Step, StepInfo
from interp.program.view import Buffer, View
from interp.support.printable import one_line


def show_program(
    program: Program, input_names: Sequence[str] = (), infos: Sequence[StepInfo] = ()
) -> str:
    """Return a program's text. `infos` may replace those of its steps."""
    printer, infos = _Printer(program, input_names), infos or [s.info for s in program.steps]
    return "\n".join(map(one_line, map(printer.line, program.steps, infos)))


def show_step(info: StepInfo) -> str:
    """Return the line of a step of which only `info` is known, such as a graph break."""
    return one_line(f"{info.title}  # {' + '.join(info.labels)}")


class _Printer:
    def __init__(self, program: Program, input_names: Sequence[str]) -> None:
        self._names = {buffer: _argument(each) for buffer, each in program.contents.items()}
        self._names.update(zip(program.inputs, input_names, strict=False))
        counts: Counter[str] = Counter()
        for buffer in program.buffers:
            if not self._names.get(buffer):
                prefix = "g" if buffer.kind == "given" else "t"
                slot = f"@{program.slots[buffer]}" if buffer in program.slots else ""
                self._names[buffer] = f"{prefix}{counts[prefix]}{slot}"
                counts[prefix] += 1

    def line(self, step: Step, info: StepInfo) -> str:
        writes, reads = (", ".join(map(self._place, each)) for each in (step.writes, step.reads))
        expressions = step.expressions if isinstance(step, KernelStep) else ()
        stored = "".join(
            f" -> {self._expression(each)}" for each in expressions if isinstance(each, Apply)
        )
        name = info.title if isinstance(step, KernelStep) else f"{info.title} {step.op.name}"
        return f"{writes or '_'} = {name}({reads}){stored}  # {' + '.join(info.labels)}"

    def _place(self, place: Place) -> str:
        if isinstance(place, Buffer):
            return self._names[place]
        name = self._names[place.buffer]
        if place.buffer.kind in ("constant", "sized"):
            return name
        text = f"{name}: {dtype_name(place.dtype)}{show_shape(place.shape)}"
        strides = "" if place.is_dense else f" by {show_shape(place.strides)}"
        return text + strides + ("" if place.offset == 0 else f" at {place.offset}")

    def _expression(self, expression: Expression) -> str:
        """Spell out an expression. A term that is used twice gets a name, such as `v1`."""
        leaves, terms = linearised(expression)
        texts = [self._names[x.buffer] if isinstance(x, View) else "acc" for x in leaves]
        uses = Counter(i for term in terms for i in term.arguments)
        shared: list[str] = []
        for function, _, arguments in terms:
            texts.append(f"{function}({', '.join(texts[i] for i in arguments)})")
            if uses[len(texts) - 1] > 1:
                shared.append(f"v{len(shared) + 1} = {texts[-1]}")
                texts[-1] = f"v{len(shared)}"
        return texts[-1] + (f" where {', '.join(shared)}" if shared else "")


def _argument(item: Any) -> str:
    if isinstance(item, Call):
        name = item.function.rpartition(":")[2].lstrip("_")
        return f"{name}({', '.join(map(_argument, item.arguments))})"
    if type(item) is tuple:
        return f"({', '.join(map(_argument, item))})"
    return type(item).__name__ if isinstance(item, tuple) else show_attribute(item)
