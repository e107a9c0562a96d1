"""Broadcasting from a given axis, as it was before ONNX's opset 7."""

from interp.ir.types import show_shape
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axis
from interp.ops.tensor import Tensor
from interp.support.errors import ShapeError


@operator
class AlignAt(Operator):
    """`x` with trailing sizes of 1, so that it broadcasts against `target` from `axis` on.

    One that has the rank of `target`, or a single element, is aligned already.
    """

    domain = "interp"
    axis: int

    def expand(self, x: Tensor, target: Tensor) -> Tensor:
        if x.rank == target.rank or x.type.size == 1:
            return x
        missing = target.rank - checked_axis(self.axis, target.rank) - x.rank
        if missing < 0:
            shapes = f"{show_shape(x.shape)} does not fit into {show_shape(target.shape)}"
            raise ShapeError(f"{shapes} from axis {self.axis} on")
        return x.reshape(*x.shape, *[1] * missing)

    def simplify(self, x: Tensor, target: Tensor) -> Tensor:
        """Only the rank of `target` matters, so a constant `x` can be folded."""
        return self.expand(x, target)
