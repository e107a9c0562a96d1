"""Taking a tensor apart along an axis."""

from interp.ir.dtypes import dtype_name
from interp.ir.guards import require_equal
from interp.ir.types import TensorType
from interp.ops.gradients import Outputs
from interp.ops.paddle.base import PaddleOperator
from interp.ops.paddle.rules import CLASSIC_UNSTACK_DTYPES
from interp.ops.registry import operator
from interp.ops.rules import checked_axis
from interp.ops.tensor import Tensor, concat
from interp.support.errors import ShapeError


@operator
class Unstack(PaddleOperator):
    """A split of `x` along `axis` into `num` tensors that lack that axis."""

    name = "unstack"
    axis: int = 0
    num: int
    outputs: int

    def infer(self, x: TensorType) -> list[TensorType]:
        if x.dtype not in CLASSIC_UNSTACK_DTYPES and not self.rules.accepts.unstack_any_dtype:
            allowed = ", ".join(map(dtype_name, CLASSIC_UNSTACK_DTYPES))
            raise ShapeError(f"X must have one of the types {allowed}, but is {x}")
        axis = checked_axis(self.axis, x.rank)
        if self.num < 1:
            raise ShapeError(f"num must be at least 1, but is {self.num}")
        require_equal(self.num, self.outputs, "num and the number of outputs")
        require_equal(self.num, x.shape[axis], f"num and the length of axis {axis}")
        return [x.without_axis(axis)] * self.num

    def expand(self, x: Tensor) -> list[Tensor]:
        return [x.narrow(self.axis, i, i + 1).squeeze(self.axis) for i in range(self.num)]

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return concat([grad.unsqueeze(self.axis) for grad in out.grads], self.axis)
