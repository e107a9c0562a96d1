"""A convolution over a stream that arrives in chunks."""

from typing import Literal

from interp.ir.guards import require_at_least
from interp.ir.types import TensorType, Undetermined
from interp.ops.elementwise.activations import Sigmoid
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_rank, require_shape, same_dtype, types_of
from interp.ops.spatial.conv import Conv
from interp.ops.tensor import Tensor, concat, full


@operator
class CausalConvWithState(Operator):
    """A causal depthwise convolution, whose state is the samples that the next chunk needs."""

    activation: Literal["none", "silu", "swish"] = "none"
    dilation: int = 1

    def infer(
        self,
        x: TensorType,
        w: TensorType,
        bias: TensorType | None = None,
        past: TensorType | None = None,
    ) -> tuple[TensorType, TensorType]:
        require_float(x)
        same_dtype(x, w, bias, past)
        require_rank(x, 3, "the input")
        require_rank(w, 3, "the weight")
        channels, _, taps = require_shape(w, [x.shape[1], 1, w.shape[2]], "the weight")
        require_at_least(taps, 1, "the size of the kernel")
        require_at_least(self.dilation, 1, "dilation")
        state = x.with_dim(2, (taps - 1) * self.dilation)
        if bias is not None:
            require_shape(bias, [channels], "the bias")
        if past is not None:
            require_shape(past, state.shape, "past_state")
        return x, state

    def expand(
        self, x: Tensor, w: Tensor, bias: Tensor | None = None, past: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        _, state = self.infer(*types_of(x, w, bias, past))
        samples = concat([full(state.shape, 0, x.dtype) if past is None else past, x], axis=2)
        present = samples.narrow(2, x.shape[2], samples.shape[2])
        if 0 in x.shape:
            return x, present
        if not isinstance(channels := w.shape[0], int):
            raise Undetermined
        conv = Conv(group=channels, dilations=(self.dilation,))
        y = conv(samples.widened(), w.widened(), None if bias is None else bias.widened())
        return (y if self.activation == "none" else y * Sigmoid()(y)).astype(x.dtype), present
