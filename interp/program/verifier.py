"""The verifier, which checks a program against what its steps say that they read and write.

Native code checks no bounds, so a fault in lowering would otherwise corrupt memory in silence.
`INTERP_VERIFY=1` has every program checked, as the tests and the fuzzers do.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import numpy as np

from interp.ir.dtypes import BOOL, Array
from interp.ops.custom import CustomOperator
from interp.program.calls import Evaluator, Sizes
from interp.program.encoding import Encoding
from interp.program.expressions import linearised
from interp.program.printer import show_step
from interp.program.program import Program
from interp.program.steps import KernelStep, Place, Step, buffer_of, buffers_of, leaves_of
from interp.program.view import Buffer, View

_MAX_TRACKED = 1 << 24
"""The largest buffer, in bytes, of which the verifier tracks each element."""


class VerificationError(AssertionError):
    """A fault in interp. It is no `interp.Error`, so that no fallback hides it."""


def verify(program: Program) -> None:
    """Check all that holds for any sizes: plain data, dtypes, order and the memory plan."""
    # Users may give their own operators any attributes.
    own = (s for s in program.steps if not isinstance(getattr(s, "op", None), CustomOperator))
    try:
        Encoding(replace(program, steps=tuple(own)))
    except TypeError as error:
        raise VerificationError(error) from error
    written = {*program.inputs, *program.contents}
    for step in program.steps:
        with _blaming(step):
            _require(written.issuperset(map(buffer_of, step.reads)), "reads what nothing wrote")
            if isinstance(step, KernelStep):
                _verify_kernel(step)
        written.update(map(buffer_of, step.writes))
    outputs = set(map(buffer_of, program.outputs))
    _require(written >= outputs, "an output is never written")
    for buffer in program.buffers:
        is_temporary = buffer.kind == "computed" and buffer not in outputs
        _require(is_temporary == (buffer in program.slots), "the arena is for the temporaries")
    _verify_slots(program)


def verify_extents(program: Program, sizes: Sizes) -> None:
    """Check, for one set of sizes, that views stay in their buffers and read written elements."""
    memory = _ShadowMemory(Evaluator(sizes))
    last_use = {buffer: step for step in program.steps for buffer in buffers_of(step)}
    for step in program.steps:
        with _blaming(step):
            for place in step.reads:
                memory.read(place)
            for place in step.writes:
                memory.write(place)
        memory.free([b for b in buffers_of(step) if last_use[b] is step and b in program.slots])
    for place in program.outputs:
        memory.read(place)


def _verify_kernel(step: KernelStep) -> None:
    declared = buffers_of(step)
    for item in leaves_of(step.arguments):
        _require(not isinstance(item, View) or item.buffer in declared, "has an unlisted operand")
    for view in step.writes:
        kind = view.buffer.kind
        _require(kind in ("computed", "state"), f"writes to a {kind} buffer")
        _require_dtype(view)
    for view in step.reads:
        stored = view.buffer.dtype
        # A GEMM of narrow numbers moves several of them as one word.
        if stored in (None, BOOL) or view.dtype.itemsize <= np.dtype(stored).itemsize:
            _require_dtype(view)
    for view, expression in zip(step.writes, step.expressions, strict=False):
        _require(view.dtype == expression.dtype, f"stores {expression.dtype} as {view.dtype}")
        operands = {operand.buffer for operand in linearised(expression).views}
        _require(operands <= {read.buffer for read in step.reads}, "has an unlisted operand")


def _require_dtype(view: View) -> None:
    stored = view.buffer.dtype
    _require(stored is not None and view.dtype == stored, f"takes {stored} for {view.dtype}")


def _verify_slots(program: Program) -> None:
    """Check that the buffers of a slot follow each other, but for an update in place."""
    lives: dict[Buffer, list[int]] = {}
    for number, step in enumerate(program.steps):
        for buffer in buffers_of(step):
            lives.setdefault(buffer, []).append(number)
    by_slot = sorted(program.slots, key=lambda buffer: (program.slots[buffer], lives[buffer]))
    for old, new in pairwise(by_slot):
        if program.slots[old] == program.slots[new] and lives[old][-1] >= lives[new][0]:
            step = program.steps[lives[new][0]]
            with _blaming(step):
                is_handed_on = lives[old][-1] == lives[new][0] and _is_in_place(step, old, new)
                _require(is_handed_on, "overwrites a buffer that is still needed")


def _is_in_place(step: Step, old: Buffer, new: Buffer) -> bool:
    """Return whether the step reads each element of `old` where it writes that of `new`."""
    if not (isinstance(step, KernelStep) and old in step.in_place):
        return False
    views = [view for view in (*step.writes, *step.reads) if view.buffer in (old, new)]
    layouts = {(v.dtype.itemsize, v.shape, v.strides, v.offset) for v in views}
    return step.writes[0].buffer is new and len(layouts) == 1


class _ShadowMemory:
    """For each byte of the live computed buffers, whether it was written."""

    def __init__(self, evaluate: Evaluator) -> None:
        self._evaluate = evaluate
        self._flags: dict[Buffer, Array] = {}

    def read(self, place: Place) -> None:
        flags = self._flags_of(place)
        _require(flags is None or flags.all(), "reads elements that nothing wrote")

    def write(self, place: Place) -> None:
        if (flags := self._flags_of(place)) is not None:
            flags[...] = True

    def free(self, buffers: list[Buffer]) -> None:
        for buffer in buffers:
            self._flags.pop(buffer, None)

    def _flags_of(self, place: Place) -> Array | None:
        """Check a view's extent, and return its flags if they are tracked."""
        if not isinstance(place, View):
            return None
        buffer, item = place.buffer, place.dtype.itemsize
        size, offset, shape, strides = self._evaluate(
            (buffer.size, place.offset, place.shape, place.strides)
        )
        _require(min(shape, default=0) >= 0, f"has a view of the shape {shape}")
        if 0 in shape:
            return None
        axes = sorted((abs(s), n) for n, s in zip(shape, strides, strict=True) if s and n > 1)
        low = offset + sum((n - 1) * s for n, s in zip(shape, strides, strict=True) if s < 0)
        high = low + sum((n - 1) * s for s, n in axes) + item
        _require(low >= 0 and high <= size, f"takes bytes {low} to {high} of a buffer of {size}")
        if buffer.kind != "computed" or size > _MAX_TRACKED:
            return None
        if buffer not in self._flags:
            self._flags[buffer] = np.zeros(size, BOOL)
        steps, lengths = zip(*axes[::-1], (1, item), strict=True)
        return np.ndarray(lengths, BOOL, self._flags[buffer], low, steps)


def is_verifying() -> bool:
    return os.environ.get("INTERP_VERIFY", "0") not in ("", "0")


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise VerificationError(fault)


@contextmanager
def _blaming(step: Step) -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        raise VerificationError(f"the step `{show_step(step.info)}` {error}") from None
