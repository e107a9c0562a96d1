"""What rules write a program with. Each backend adds its own kinds of step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import ClassVar

import numpy as np

from interp.ir.dims import Dim, evaluate, product
from interp.ir.dtypes import Array, DType
from interp.ir.graph import Value
from interp.lowering.expressions import Expression
from interp.lowering.joins import Joins, has_channels_last
from interp.lowering.steps import Place, Step
from interp.lowering.view import Buffer, View
from interp.ops.operator import Operator
from interp.runtime.backend import Sizes
from interp.support.folding import lasting

_LARGE = 1 << 12


class Builder(ABC):
    joins_in_place: ClassVar[bool] = False
    """Whether its kernels are as fast on some of a wider image's channels as on a dense image."""

    def __init__(self, typical: Sizes, outputs: Sequence[Value]) -> None:
        self.steps: list[Step] = []
        self.places: dict[Value, Place] = {}
        self.labels: tuple[str, ...] = ()
        """Of the nodes that are being lowered."""
        self.result: Value | None = None
        """What those nodes compute."""
        self.joins = Joins()
        self.operators: set[type[Operator]] = set()
        """Those of all the nodes, for a rule that leaves something behind for a later one."""
        self.read: set[Value] = set()
        """The values that a node or the caller reads. A rule need not compute its other results."""
        self._outputs = set(outputs)
        self._sizes = typical
        # A size that is 1 in this run would hide which of two axes is the slower.
        self._typical = {name: max(size, 2) for name, size in typical.items()}
        self._views: dict[Value, View] = {}

    @abstractmethod
    def compute(self, result: View, expression: Expression) -> View:
        """Add a step that fills `result`, to which all operands broadcast."""

    def accelerated(self, op: Operator) -> Operator:
        """`op`, or one like it whose definition is faster on this device."""
        return op

    def place(self, value: Value) -> Place:
        if value not in self.places:
            assert value.constant is not None
            # A read-only view cannot pass for a result that the caller may keep and change.
            shared = np.broadcast_to(value.constant, value.constant.shape)
            self.places[value] = Buffer("constant", array=shared)
        return self.places[value]

    def view(self, value: Value) -> View:
        if value.constant is not None:
            if value not in self._views:
                self._views[value] = self.constant(value.constant)
            return self._views[value]
        place = self.places[value]
        if isinstance(place, View):
            return place
        return View.dense(place, value.tensor.dtype, value.tensor.shape)

    def constant(self, array: Array) -> View:
        """What a broadcast array repeats is stored once."""
        distinct = array[(*(slice(1 if step == 0 else None) for step in array.strides), ...)]
        stored = np.require(distinct, requirements=["C", "A"])
        buffer = Buffer("constant", array=stored if stored is distinct else lasting(stored))
        view = View.dense(buffer, array.dtype, stored.shape)
        return view if stored.shape == array.shape else view.broadcast(array.shape)

    def sized(self, dtype: DType, shape: Sequence[Dim], make: Callable[[Sizes], Array]) -> View:
        """An array that follows from the sizes of the run, and is kept with them."""
        buffer = Buffer("sized", make=lambda sizes: np.require(make(sizes), dtype, ["C", "A"]))
        buffer.size = product(shape) * dtype.itemsize
        return View.dense(buffer, dtype, shape)

    def empty(self, dtype: DType, shape: Sequence[Dim], order: Sequence[int] | None = None) -> View:
        return View.dense(Buffer("arena", product(shape) * dtype.itemsize), dtype, shape, order)

    def empty_result(self, dtype: DType, shape: Sequence[Dim], order: Sequence[int]) -> View:
        """As `empty`, but an image with its channels last may lie within a wider one."""

        def allocate(whole: Value) -> View:
            return self.empty(dtype, whole.tensor.shape, order)

        value = self.result
        if value and has_channels_last(order) and value not in self._outputs:
            is_result = (value.tensor.dtype, value.tensor.shape) == (dtype, tuple(shape))
            if is_result and (room := self.joins.room(value, allocate)):
                return room
        return self.empty(dtype, shape, order)

    def empty_for(self, value: Value, like: Sequence[View] = ()) -> View:
        return self.empty(value.tensor.dtype, value.tensor.shape, self.order_for(value, like))

    def order_for(self, value: Value, like: Sequence[View]) -> Sequence[int]:
        """A value's layout: that of the first full-sized view that is computed in the run."""
        shape = value.tensor.shape
        models = (
            view
            for view in like
            if view.rank == len(shape)
            and view.buffer.home != "constant"
            and all(
                dim == 1 or (own != 1 and stride != 0)
                for dim, own, stride in zip(shape, view.shape, view.strides, strict=True)
            )
        )
        model = None if value in self._outputs else next(models, None)
        return self.order(model) if model else range(len(shape))

    def result_like(self, views: Sequence[View]) -> View:
        """Memory for the result, which only `compute` may fill."""
        assert self.result
        type_ = self.result.tensor
        return self.empty_result(type_.dtype, type_.shape, self.order_for(self.result, views))

    def order(self, view: View) -> list[int]:
        """The axes, from the slowest to the fastest."""
        # Beside an axis that has one element in this run, only larger sizes tell strides apart.
        keys = [(-abs(self.estimate(each)), -abs(self.nominal(each))) for each in view.strides]
        return sorted(range(view.rank), key=keys.__getitem__)

    def nominal(self, dim: Dim, size: int = _LARGE) -> int:
        """With each symbol at `size`. It is the same whichever run the plan is made for."""
        return _evaluated(dim, dict.fromkeys(self._sizes, size))

    def typical(self, dim: Dim) -> int:
        """Its size in the run that the plan is made for."""
        return evaluate(dim, self._sizes)

    def estimate(self, dim: Dim) -> int:
        """A choice that follows it must not change how results are rounded."""
        return _evaluated(dim, self._typical)


def _evaluated(dim: Dim, sizes: Sizes) -> int:
    with suppress(ZeroDivisionError):
        return evaluate(dim, sizes)
    return 1
