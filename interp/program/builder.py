"""The builder, with which rules add steps and buffers to a program. Backends subclass it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from interp.ir.dims import Dim, Shape, evaluate, product
from interp.ir.dtypes import Array, DType
from interp.ir.graph import Value
from interp.ir.guards import Guard
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.passes.results import FusedGraph, Group
from interp.program.calls import Call, Sizes
from interp.program.concat import InPlaceConcats
from interp.program.expressions import Expression
from interp.program.program import estimated_sizes
from interp.program.steps import KernelStep, Place, Step, StepInfo, leaves_of
from interp.program.view import Buffer, View, channels_last

_Made = TypeVar("_Made")
_LARGE = 1 << 12


class Builder(ABC):
    group: Group
    """The nodes that are being lowered."""

    def __init__(self, target: Any, graph: FusedGraph, typical: Sizes) -> None:
        """`typical` has the sizes of the run that asked for the program. They guide choices."""
        self.target, self.graph = target, graph
        self.steps: list[Step] = []
        self.places: dict[Value, Place] = {}
        self.contents: dict[Buffer, Array | Call] = {}
        self.labels: tuple[str, ...] = ()
        """The user's nodes that new steps stand for."""
        self.concats = InPlaceConcats(graph.concat_parts)
        self.in_place: dict[Value, View] = {}
        """The results that update a state, each with a view whose start holds the old value."""
        self.read = {*graph.outputs, *(value for node in graph.nodes for value in node.operands)}
        """The values that a node or the caller reads. A rule need not compute other results."""
        self.operators = {type(node.op) for node in graph.nodes}
        self._outputs, self._sizes = set(graph.outputs), typical
        self._typical = estimated_sizes(typical)
        self.expected: dict[Guard, None] = {}
        """The answers of `expects`, as an ordered set."""
        self._constants: dict[Value, View] = {}
        self._orders: dict[Shape, list[int]] = {}
        self._made: dict[Hashable, Any] = {}

    @abstractmethod
    def compute(self, result: View, expression: Expression) -> View:
        """Add an elementwise step that fills `result`, to which all operands broadcast."""

    def kernel_within(self, op: Operator) -> str | None:
        """Return the name of any kernel that the definition of `op` calls."""
        return None

    def output(self, value: Value) -> Place:
        return self.place(value)

    def rewrite_steps(self) -> None:  # noqa: B027
        """Apply the backend's rewrites to the finished steps."""

    def add_step(
        self,
        name: str,
        kernel: Any,
        arguments: Any,
        *,
        writes: Sequence[View],
        reads: Sequence[View] = (),
        **fields: Any,
    ) -> None:
        """Add a `KernelStep`. Each view in `arguments` counts as read, unless its buffer is listed.

        So `reads` is for operands of which the arguments give only the start, such as an image.
        """
        listed = {view.buffer for view in (*writes, *reads)}
        others = [x for x in leaves_of(arguments) if isinstance(x, View) and x.buffer not in listed]
        operands = tuple(dict.fromkeys([*reads, *others]))
        info = StepInfo(name, self.labels)
        self.steps.append(KernelStep(info, kernel, arguments, operands, tuple(writes), **fields))

    def once(self, make: Callable[..., _Made], *arguments: Hashable) -> _Made:
        """Return `make(self, *arguments)`, or what that gave before, so that nodes share steps."""
        if (key := (make, *arguments)) not in self._made:
            self._made[key] = make(self, *arguments)
        return self._made[key]

    def given(self, value: Value) -> Buffer:
        """Place a value that comes from outside the kernels: an input or a definition's result."""
        type_, buffer = value.type, Buffer("given")
        if isinstance(type_, TensorType):
            buffer = _buffer("given", type_.dtype, type_.shape)
        self.places[value] = buffer
        return buffer

    def place(self, value: Value) -> Place:
        """Return where a value is, as a definition takes it."""
        if value not in self.places:
            assert value.constant is not None
            # A read-only view cannot pass for a result that the caller may keep and change.
            shared = np.broadcast_to(value.constant, value.constant.shape)
            self.places[value] = self._filled("constant", shared.dtype, shared.shape, shared).buffer
        return self.places[value]

    def view(self, value: Value) -> View:
        """Return where a tensor is, as a kernel takes it."""
        if value.constant is not None:
            if value not in self._constants:
                self._constants[value] = self.constant(value.constant)
            return self._constants[value]
        place = self.places[value]
        if isinstance(place, View):
            return place
        return View.dense(place, value.tensor.dtype, value.tensor.shape)

    def value_of(self, view: View) -> Value:
        """Return a value in `view`, for a rule that hands work to another."""
        self.places[value := Value(type=TensorType(view.dtype, view.shape))] = view
        return value

    def constant(self, array: Array) -> View:
        """Return a view of a constant, which linking makes dense. Repeats are stored once."""
        distinct = array[(*(slice(1 if step == 0 else None) for step in array.strides), ...)]
        view = self._filled("constant", array.dtype, distinct.shape, distinct)
        return view if distinct.shape == array.shape else view.broadcast(array.shape)

    def packed(
        self,
        dtype: DType,
        shape: Sequence[Dim],
        layout: Callable[..., Array],
        source: Array | Call,
        *parameters: Any,
    ) -> View:
        """Return a view of packed weights, which linking makes as `layout(source, *parameters)`."""
        return self._filled("constant", dtype, shape, Call.of(layout, source, *parameters))

    def weights(self, value: Value) -> Array | Call | None:
        """Return a constant's array, or the recipe that `packed` gave for it."""
        place = self.places.get(value)
        if value.constant is None and isinstance(place, View) and place.buffer.kind == "constant":
            recipe = self.contents[place.buffer]
            return recipe if isinstance(recipe, Call) else None
        return value.constant

    def sized(
        self, dtype: DType, shape: Sequence[Dim], function: Callable[..., Any], *arguments: Any
    ) -> View:
        """Return a view of the table `function(*arguments)`, made once per set of sizes."""
        return self._filled("sized", dtype, shape, Call.of(function, *arguments))

    def _filled(
        self, kind: Any, dtype: DType, shape: Sequence[Dim], contents: Array | Call
    ) -> View:
        self.contents[buffer := _buffer(kind, dtype, shape)] = contents
        return View.dense(buffer, dtype, shape)

    def empty(self, dtype: DType, shape: Sequence[Dim], order: Sequence[int] | None = None) -> View:
        """Allocate a tensor, whose axes lie in `order` from the slowest to the fastest."""
        return View.dense(_buffer("computed", dtype, shape), dtype, shape, order)

    def empty_result(self, dtype: DType, shape: Sequence[Dim], order: Sequence[int]) -> View:
        """Allocate as `empty` does, or within the Concat that the group's result goes into."""

        def allocate(whole: Value) -> View:
            return self.empty(dtype, whole.tensor.shape, order)

        value, is_image = self.group.result, list(order) == channels_last(len(order))
        is_result = (value.tensor.dtype, value.tensor.shape) == (dtype, tuple(shape))
        is_part = is_image and is_result and value not in self._outputs
        return (is_part and self.concats.part(value, allocate)) or self.empty(dtype, shape, order)

    def empty_for(self, value: Value, like: Sequence[View] = ()) -> View:
        return self.empty(value.tensor.dtype, value.tensor.shape, self._order_for(value, like))

    def result_like(self, views: Sequence[View]) -> View:
        """Allocate the group's result, laid out like its operands. Only `compute` may fill it."""
        value = self.group.result
        order = self._order_for(value, views)
        return self.empty_result(value.tensor.dtype, value.tensor.shape, order)

    def _order_for(self, value: Value, like: Sequence[View]) -> Sequence[int]:
        """Return the order of the first full-sized view that is not constant, or row-major."""
        shape = value.tensor.shape
        models = (
            view
            for view in like
            if view.rank == len(shape)
            and view.buffer.kind != "constant"
            and all(
                dim == 1 or (own != 1 and stride != 0)
                for dim, own, stride in zip(shape, view.shape, view.strides, strict=True)
            )
        )
        model = None if value in self._outputs else next(models, None)
        return self.order(model) if model else range(len(shape))

    def order(self, view: View) -> list[int]:
        """Return a view's axes, from the slowest to the fastest."""
        if (order := self._orders.get(view.strides)) is None:
            # Beside an axis that has one element in this run, only larger sizes tell strides apart.
            keys = [(-abs(self.estimate(each)), -abs(self.nominal(each))) for each in view.strides]
            order = self._orders[view.strides] = sorted(range(view.rank), key=keys.__getitem__)
        return order.copy()

    def nominal(self, dim: Dim, size: int = _LARGE) -> int:
        """Evaluate `dim` with each symbol at `size`, whichever run the program is made for."""
        return _evaluated(dim, dict.fromkeys(self._sizes, size))

    def typical(self, dim: Dim) -> int:
        """Evaluate `dim` for the run that the program is made for."""
        return evaluate(dim, self._sizes)

    def estimate(self, dim: Dim) -> int:
        """Guess `dim` in runs to come. A choice that follows it must not change any rounding."""
        return _evaluated(dim, self._typical)

    def expects(self, dim: Dim, least: int) -> bool:
        """Guess whether `dim` will be at least `least`, and note the guess in the program."""
        guard, holds = Guard(dim - least, exact=False), self.estimate(dim) >= least
        if not isinstance(dim, int):
            self.expected[guard if holds else guard.opposite()] = None
        return holds


def _buffer(kind: Any, dtype: DType, shape: Sequence[Dim]) -> Buffer:
    return Buffer(kind, dtype, product(shape) * dtype.itemsize)


def _evaluated(dim: Dim, sizes: Sizes) -> int:
    with suppress(ZeroDivisionError):
        return evaluate(dim, sizes)
    return 1
