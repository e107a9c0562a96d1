"""Products of bytes, exact in int32.

Four bytes make a word where the processor multiplies bytes and the weights are constant. The zero
points are then accounted for afterwards. Elsewhere they are taken off first, which needs 16 bits.
"""

from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.quantized import dots
from interp.backends.cpu.quantized.blocked_tiling import are_fixed_weights
from interp.backends.cpu.quantized.dots import INT16, Dot
from interp.backends.cpu.quantized.words import Convert, WordProduct, fits_words
from interp.ir.dims import at_least
from interp.ir.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType
from interp.ir.graph import Node, Value
from interp.ir.types import TensorType
from interp.ops.linalg.matmul import Gemm
from interp.ops.quantization.dequantized import DequantizedGemm
from interp.ops.quantization.integer_gemm import IntegerGemm
from interp.ops.spatial.conv import Conv
from interp.program.calls import Call, named
from interp.program.copies import reshaped
from interp.program.expressions import Accumulator, Apply, Epilogue, Expression
from interp.program.view import View

_LONGEST_SUM = 2**31 // 255**2
_AS_INT32 = Apply("BitsAsInt32", INT32, (Accumulator(FLOAT32),))
"""The GEMM moves its accumulators as float32, whatever their bits mean."""


def _fits(node: Node) -> bool:
    x, w = (value.tensor for value in node.operands[:2])
    return fits_words(node.op_as(IntegerGemm).product, x, w)


@rule("interp::IntegerGemm", kind="anchor", accepts=_fits)
def _integer_product(build: Builder, node: Node, epilogue: Epilogue) -> View:
    _, w, _, w_zero = node.operands
    product, shape = node.op_as(IntegerGemm).product, node.outputs[0].tensor.shape
    steps, as_int32 = None, epilogue.after(_AS_INT32)
    if w.constant is not None and w_zero.constant is not None:
        steps = np.subtract(w.constant, w_zero.constant, dtype=INT16)
        if dot := _dot_of_bytes(build, product, steps):
            return _multiply_bytes(build, node, dot, steps, epilogue)
    left = WordProduct(build, node, product, dots.SHORTS, _centered(_left_zero(build, node)))
    if steps is not None:
        weights = Call.of(_less, w.constant, w_zero.constant, INT16)
        return left.times(weights, w.tensor.with_dtype(INT16), shape, as_int32)
    return left.times_view(build.view(w), _centered(build.view(w_zero)), shape, as_int32)


@named
def _less(codes: Array, zero: Array, dtype: DType) -> Array:
    return np.subtract(codes, zero, dtype=INT16).astype(dtype, copy=False)


def _is_scaled_integer_product(node: Node) -> bool:
    """The scales can be taken out of the sums, and those cannot overflow."""
    op = node.op_as(DequantizedGemm)
    x, x_scale, x_zero, w, w_scale, w_zero, bias = [*node.inputs, None, None][:7]
    if not (op.left and x and x_scale and w and w_scale) or bias or isinstance(op.product, Gemm):
        return False
    axis, scales = 0 if isinstance(op.product, Conv) else w.tensor.rank - 1, w_scale.tensor
    return (
        are_fixed_weights(w, w_scale, w_zero)
        and {x.tensor.dtype, w.tensor.dtype} <= {INT8, UINT8}
        and {x_scale.tensor.dtype, scales.dtype, node.outputs[0].tensor.dtype} == {FLOAT32}
        and fits_words(op.product, x.tensor, w.tensor)
        and x_scale.tensor.size == 1
        and (x_zero is None or x_zero.tensor.rank <= 1)
        and not op.right.block_size
        and (scales.size == 1 or op.right.axis % w.tensor.rank == axis)
        and at_least(_LONGEST_SUM * w.tensor.shape[axis], w.tensor.size)
    )


@rule("interp::DequantizedGemm", kind="anchor", accepts=_is_scaled_integer_product)
def _scaled_integer_product(build: Builder, node: Node, epilogue: Epilogue) -> View:
    product: Any = node.op_as(DequantizedGemm).product
    inputs: list[Any] = [*node.inputs, None]
    x, x_scale, x_zero, w, w_scale, w_zero = inputs[:6]
    per_filter = (-1, *[1] * (w.tensor.rank - 1)) if isinstance(product, Conv) else (-1,)
    w_zero = w_zero.constant if w_zero else np.zeros(1, w.tensor.dtype)
    zeros = x_zero or Value.of(np.zeros((), x.tensor.dtype)), Value.of(w_zero.reshape(per_filter))
    scales = build.constant(w_scale.constant.reshape(per_filter[:-1] or -1))
    scale = Apply("Mul", FLOAT32, (reshaped(build, build.view(x_scale), ()), scales))
    sums = Value(type=node.outputs[0].tensor.with_dtype(INT32))
    return _integer_product(
        build,
        Node(IntegerGemm(product=product), [x, w, *zeros], [sums]),
        epilogue.after(Apply("Mul", FLOAT32, (_cast(Accumulator(INT32), FLOAT32), scale))),
    )


def _left_zero(build: Builder, node: Node) -> View:
    """Return the left factor's zero point, for images as `WordProduct` sees them: in groups."""
    zero = build.view(node.operands[2])
    is_image = isinstance(node.op_as(IntegerGemm).product, Conv)
    return reshaped(build, zero, (*zero.shape, 1)) if is_image and zero.rank else zero


def _centered(zero: View) -> Convert:
    return lambda x: Apply("Sub", INT16, (_cast(x, INT16), _cast(zero, INT16)))


def _cast(x: Expression, dtype: DType) -> Expression:
    return Apply("Cast", dtype, (x,))


def _within(steps: Array, low: int, high: int) -> bool:
    return bool(low <= steps.min() and steps.max() <= high)


def _dot_of_bytes(build: Builder, product: object, steps: Array) -> Dot | None:
    """`steps` are the weights less their zero points."""
    is_grouped = isinstance(product, Conv) and product.group > 1
    usable = [dots.BYTES, dots.SIGNED_BYTES] if not is_grouped or _within(steps, -128, 127) else []
    if _within(steps, -dots.SMALL_WEIGHT, dots.SMALL_WEIGHT):
        usable.append(dots.SMALL_BYTES)
    return next((dot for dot in usable if dot.is_offered(build.processor)), None)


def _multiply_bytes(build: Builder, node: Node, dot: Dot, steps: Array, epilogue: Epilogue) -> View:
    """Σ (x - zero)·step is Σ x·(step + excess) - excess·Σ x - zero·Σ step.

    The excess brings the steps into int8, and is 0 for most models.
    """
    op, shape = node.op_as(IntegerGemm), node.outputs[0].tensor.shape
    x, w, x_zero, w_zero = node.operands
    is_image = isinstance(op.product, Conv)

    def as_left(codes: Expression) -> Expression:
        """Flipping the top bit moves codes and their zero point alike, by 128."""
        if codes.dtype == dot.left:
            return codes
        top = build.constant(np.array(128, UINT8).view(codes.dtype))
        return Apply("BitwiseXor", dot.left, (codes, top))

    def by_column(array: Array) -> View:
        """From an array that broadcasts against the weights to one for the result."""
        array = array.astype(INT32)
        return build.constant(array[..., 0] if is_image and array.ndim else array)

    def less(total: Expression, a: Expression, b: Expression) -> Expression:
        return Apply("Sub", INT32, (total, Apply("Mul", INT32, (a, b))))

    is_zero = x_zero.constant is not None and not (x_zero.constant - _shift(x, dot.left)).any()
    zero = None if is_zero else as_left(build.view(x_zero))
    padding = zero and as_left(_left_zero(build, node))
    left = WordProduct(build, node, op.product, dot, as_left, padding)
    total: Expression = _AS_INT32
    w_offset = w_zero.constant
    if not _within(steps, -128, 127):
        assert w_offset is not None
        excess, w_offset = w_offset - _shift(w_zero, INT8), _shift(w_zero, INT8)
        ones = np.ones_like(steps.take([0], 0 if is_image else -1), INT8)
        narrow = (shape[0], 1, *shape[2:]) if is_image else (*shape[:-1], 1)
        row_sums = left.times(ones, TensorType.of(ones), narrow, Epilogue(_AS_INT32))
        total = less(total, row_sums, by_column(excess))
    if zero:
        column_sums = steps.sum(op.summed(steps.ndim), INT32, keepdims=True)
        total = less(total, _cast(zero, INT32), by_column(column_sums))
    weights = Call.of(_less, w.constant, w_offset, INT8)
    return left.times(weights, w.tensor.with_dtype(INT8), shape, epilogue.after(total))


def _shift(codes: Value, dtype: DType) -> Array:
    """The code that becomes 0 when these bytes are moved into the range of `dtype`."""
    own = codes.tensor.dtype
    return np.array(0 if own == dtype else 128 if own == UINT8 else -128, INT16)
