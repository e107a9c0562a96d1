"""What rules write a program of device steps with."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from interp.backends.cuda.card import Card
from interp.backends.cuda.compiler import source_of
from interp.backends.cuda.maps import launch_map
from interp.backends.cuda.steps import Call, Check, DeviceStep, Size, kernel_call
from interp.backends.cuda.structs import Struct
from interp.ir.dims import Dim
from interp.ir.dtypes import INT64, Array
from interp.ir.graph import Value
from interp.lowering import builder
from interp.lowering.expressions import Expression
from interp.lowering.view import Buffer, View
from interp.runtime.backend import Sizes, StepInfo
from interp.support.properties import cached_property


class Builder(builder.Builder):
    def __init__(self, card: Card, tf32: bool, typical: Sizes, outputs: Sequence[Value]) -> None:
        super().__init__(typical, outputs)
        self.card, self.tf32 = card, tf32
        self.checks: list[Check] = []

    def compute(self, result: View, expression: Expression) -> View:
        return launch_map(self, result, expression)

    def constant(self, array: Array) -> View:
        """The upload makes it dense. Until then it keeps its address, by which plans share it."""
        distinct = array[(*(slice(1 if step == 0 else None) for step in array.strides), ...)]
        view = View.dense(Buffer("constant", array=distinct), array.dtype, distinct.shape)
        return view if distinct.shape == array.shape else view.broadcast(array.shape)

    def add_step(self, name: str, views: list[View], bind: Callable[[Size], Call]) -> None:
        self.steps.append(DeviceStep(StepInfo(name, self.labels), views, bind))

    def launch(
        self, name: str, kernel: Struct, blocks: Dim, threads: int, shared_bytes: int = 0
    ) -> None:
        function = self.card.function(source_of(kernel, threads))
        views = [word for word in kernel.words if isinstance(word, View)]
        bind = partial(kernel_call, function, kernel.words, blocks, threads, shared_bytes)
        self.add_step(name, views, bind)

    @cached_property
    def status_words(self) -> View:
        """The number of the first check that failed, counted from 1, and what it blames."""
        return self.sized(INT64, [2], lambda sizes: np.zeros(2, INT64))

    def status(self, *explanations: Callable[[int, Size], str]) -> Struct:
        """Where a kernel reports. It numbers several checks from the first."""
        first = len(self.checks) + 1
        self.checks += [Check(self.labels, explain) for explain in explanations]
        return Struct("Status", [], self.status_words, first)
