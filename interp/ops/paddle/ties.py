"""Maxima and minima whose gradients break ties as classic Paddle does."""

from interp.ops.elementwise.arithmetic import Max, Min
from interp.ops.gradients import Outputs
from interp.ops.operator import Operator
from interp.ops.reduction.reduce import ExtremeReduction, ReduceMax, ReduceMin
from interp.ops.tensor import Tensor, where


class ClassicTies(Operator):
    """A standard operator, under its name, with another gradient. Plans run the standard one."""

    def simplify(self, *inputs: Tensor | None) -> Tensor:
        (standard,) = (cls for cls, classic in CLASSIC.items() if isinstance(self, classic))
        return standard(**self.set_attributes())(*inputs)


def _to_the_last(grad: Tensor, beaten: list[Tensor]) -> tuple[Tensor, ...]:
    grads = []
    for lost in reversed(beaten):
        grads.append(where(lost, 0, grad))
        grad = where(lost, grad, 0)
    return tuple(reversed(grads))


class ClassicMax(ClassicTies, Max):
    name = "Max"

    def grad(self, out: Outputs, *inputs: Tensor) -> tuple[Tensor, ...]:
        return _to_the_last(out.grad, [x < out.value for x in inputs])


class ClassicMin(ClassicTies, Min):
    name = "Min"

    def grad(self, out: Outputs, *inputs: Tensor) -> tuple[Tensor, ...]:
        return _to_the_last(out.grad, [x > out.value for x in inputs])


class ClassicReduction(ClassicTies, ExtremeReduction):
    def grad(self, out: Outputs, x: Tensor, axes: Tensor | None = None) -> Tensor:
        """Give all of the gradient to each element that ties."""
        y, dy = (self.with_axes(each, x, axes) for each in (out.value, out.grad))
        return where(self.beaten(x, y), 0, dy)


class ClassicReduceMax(ClassicReduction, ReduceMax):
    name = "ReduceMax"


class ClassicReduceMin(ClassicReduction, ReduceMin):
    name = "ReduceMin"


CLASSIC: dict[type[Operator], type[Operator]] = {
    Max: ClassicMax,
    Min: ClassicMin,
    ReduceMax: ClassicReduceMax,
    ReduceMin: ClassicReduceMin,
}
