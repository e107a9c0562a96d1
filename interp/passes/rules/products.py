"""Matrix products whose rows are flattened before, and restored after, as around a Gemm."""

from interp.ops.elementwise.cast import Cast
from interp.ops.layout.reshape import ReshapeBase
from interp.ops.tensor import Tensor
from interp.passes.patterns import Match, Op, Var
from interp.passes.rewrite import rule
from interp.passes.rules.forms import reshaped

X, WEIGHTS, BIAS = Var(), Var(), Var()
PRODUCT = X @ WEIGHTS
LINEAR = PRODUCT + BIAS | PRODUCT
NARROWED = Op(Cast, LINEAR)
"""A Gemm of 16 bits ends so."""
RESTORED = Op(ReshapeBase, LINEAR | NARROWED)


@rule(RESTORED)
def unflatten_product(match: Match) -> Tensor | None:
    """With the Reshape moved to its input, what follows a product can become its epilogue."""
    x, weights, bias, shape = match[X], match[WEIGHTS], match.get(BIAS), match[RESTORED].shape
    if (x.rank, weights.rank) != (2, 2) or len(shape) < 3 or shape[-1] != weights.shape[1]:
        return None
    if bias is not None and (bias.shape not in ((), shape[-1:], (1, shape[-1]))):
        return None
    y = reshaped(x, (*shape[:-1], x.shape[1])) @ weights
    y = y if bias is None else y + bias
    return match.op(NARROWED)(y) if NARROWED in match else y
