"""Rules for GEMMs of bytes, which are exact in int32.

Where the processor multiplies bytes and the weights are constant, the epilogue compensates for the
zero points. Elsewhere they are subtracted first, which needs 16 bits.
"""

from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.quantized import dot_products as dots
from interp.backends.cpu.quantized.dot_gemm import Convert, DotGemm, fits_dot_gemm, to_vnni
from interp.backends.cpu.quantized.dot_products import INT16, DotProduct
from interp.backends.cpu.quantized.nbits_rules import are_finite_constants
from interp.ir.dims import at_least
from interp.ir.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType
from interp.ir.graph import Node, Value
from interp.ops.linalg.matmul import Gemm
from interp.ops.quantization.dequantized import DequantizedGemm
from interp.ops.quantization.integer_gemm import IntegerGemm
from interp.ops.spatial.conv import Conv
from interp.program.calls import Call, named
from interp.program.copies import reshaped
from interp.program.expressions import Accumulator, Apply, Epilogue, Expression
from interp.program.view import View

_MAX_K = 2**31 // 255**2
"""The longest sum of products of bytes that cannot overflow."""
_AS_INT32 = Apply("BitsAsInt32", INT32, (Accumulator(FLOAT32),))
"""The accumulator, which the GEMM moves as float32 whatever its bits mean."""


def _fits(node: Node) -> bool:
    x, w = (value.tensor for value in node.operands[:2])
    return fits_dot_gemm(node.op_as(IntegerGemm).product, x, w)


@rule("interp::IntegerGemm", kind="anchor", accepts=_fits)
def _integer_gemm(build: Builder, node: Node, epilogue: Epilogue) -> View:
    _, w, _, w_zero = node.operands
    op = node.op_as(IntegerGemm).product
    is_constant = w.constant is not None and w_zero.constant is not None
    if is_constant:
        centered = _centered_weights(w.constant, w_zero.constant, INT16)
        if dot := _byte_dot_product(build, op, centered):
            return _multiply_bytes(build, node, dot, centered, epilogue)
    gemm = DotGemm(build, node, op, dots.SHORTS, _subtracting(_input_zero_point(build, node)))
    if is_constant:
        weights = Call.of(_centered_weights, w.constant, w_zero.constant, INT16)
        b = gemm.constant(weights, w.tensor.shape)
    else:
        b = to_vnni(build, build.view(w), gemm.k_axis, _subtracting(build.view(w_zero)))
    return gemm.launch(b, node.outputs[0].tensor.shape, epilogue.after(_AS_INT32))


@named
def _centered_weights(codes: Any, zero: Any, dtype: DType) -> Array:
    return np.subtract(codes, zero, dtype=INT16).astype(dtype, copy=False)


def _is_scaled_integer_gemm(node: Node) -> bool:
    """Return whether the scales can be taken out of the sums, and those cannot overflow."""
    op = node.op_as(DequantizedGemm)
    x, x_scale, x_zero, w, w_scale, w_zero, bias = node.padded_inputs(7)
    if not op.left or bias or isinstance(op.product, Gemm):
        return False
    axis, scales = 0 if isinstance(op.product, Conv) else w.tensor.rank - 1, w_scale.tensor
    return (
        are_finite_constants(w, w_scale, w_zero)
        and {x.tensor.dtype, w.tensor.dtype} <= {INT8, UINT8}
        and {x_scale.tensor.dtype, scales.dtype, node.outputs[0].tensor.dtype} == {FLOAT32}
        and fits_dot_gemm(op.product, x.tensor, w.tensor)
        and x_scale.tensor.size == 1
        and (x_zero is None or x_zero.tensor.rank <= 1)
        and not op.right.block_size
        and (scales.size == 1 or op.right.axis % w.tensor.rank == axis)
        and at_least(_MAX_K * w.tensor.shape[axis], w.tensor.size)
    )


@rule("interp::DequantizedGemm", kind="anchor", accepts=_is_scaled_integer_gemm)
def _scaled_integer_gemm(build: Builder, node: Node, epilogue: Epilogue) -> View:
    op: Any = node.op_as(DequantizedGemm).product
    x, x_scale, x_zero, w, w_scale, w_zero = node.padded_inputs(6)
    per_filter = (-1, *[1] * (w.tensor.rank - 1)) if isinstance(op, Conv) else (-1,)
    w_zero = w_zero.constant if w_zero else np.zeros(1, w.tensor.dtype)
    zeros = x_zero or Value.of(np.zeros((), x.tensor.dtype)), Value.of(w_zero.reshape(per_filter))
    scales = build.constant(w_scale.constant.reshape(per_filter[:-1] or -1))
    scale = Apply("Mul", FLOAT32, (reshaped(build, build.view(x_scale), ()), scales))
    epilogue = epilogue.after(Apply("Mul", FLOAT32, (_cast(Accumulator(INT32), FLOAT32), scale)))
    y = Value(type=node.outputs[0].tensor.with_dtype(INT32))
    return _integer_gemm(build, Node(IntegerGemm(product=op), [x, w, *zeros], [y]), epilogue)


def _input_zero_point(build: Builder, node: Node) -> View:
    """Return x's zero point, with an axis for the groups into which `DotGemm` splits an image."""
    zero = build.view(node.operands[2])
    is_image = isinstance(node.op_as(IntegerGemm).product, Conv)
    return reshaped(build, zero, (*zero.shape, 1)) if is_image and zero.rank else zero


def _subtracting(zero: View) -> Convert:
    return lambda x: Apply("Sub", INT16, (_cast(x, INT16), _cast(zero, INT16)))


def _cast(x: Expression, dtype: DType) -> Expression:
    return Apply("Cast", dtype, (x,))


def _within(x: Array, low: int, high: int) -> bool:
    return bool(low <= x.min() and x.max() <= high)


def _byte_dot_product(build: Builder, op: object, centered: Array) -> DotProduct | None:
    """Return a dot product of bytes that suits the processor and the weights, if any."""
    is_grouped = isinstance(op, Conv) and op.group > 1
    is_ruled_out = is_grouped and not _within(centered, -128, 127)
    usable = [] if is_ruled_out else [dots.BYTES, dots.SIGNED_BYTES]
    if _within(centered, -dots.MAX_SMALL_WEIGHT, dots.MAX_SMALL_WEIGHT):
        usable.append(dots.SMALL_BYTES)
    return next((dot for dot in usable if dot.is_supported(build.processor)), None)


def _multiply_bytes(
    build: Builder, node: Node, dot: DotProduct, centered: Array, epilogue: Epilogue
) -> View:
    """Compute Σ (x - zero)·c as Σ x·(c + excess) - excess·Σ x - zero·Σ c, for centred weights c.

    The excess brings the weights into int8, and is 0 for most models.
    """
    op, shape = node.op_as(IntegerGemm), node.outputs[0].tensor.shape
    x, w, x_zero, w_zero = node.operands
    is_image = isinstance(op.product, Conv)

    def convert(codes: Expression) -> Expression:
        if codes.dtype == dot.a:
            return codes
        # Flipping the top bit moves codes and their zero point alike, by 128.
        top = build.constant(np.array(128, UINT8).view(codes.dtype))
        return Apply("BitwiseXor", dot.a, (codes, top))

    def compensated(acc: Expression, factor: Expression, per_filter: Array) -> Expression:
        """Return `acc - factor * per_filter`. The array broadcasts against the weights."""
        array = per_filter.astype(INT32)
        view = build.constant(array[..., 0] if is_image and array.ndim else array)
        return Apply("Sub", INT32, (acc, Apply("Mul", INT32, (factor, view))))

    is_zero = x_zero.constant is not None and not (x_zero.constant - _origin(x, dot.a)).any()
    zero = None if is_zero else convert(build.view(x_zero))
    padding = zero and convert(_input_zero_point(build, node))
    gemm = DotGemm(build, node, op.product, dot, convert, padding)
    acc: Expression = _AS_INT32
    w_offset: Any = w_zero.constant
    if not _within(centered, -128, 127):
        excess, w_offset = w_offset - _origin(w_zero, INT8), _origin(w_zero, INT8)
        ones = np.ones_like(centered.take([0], 0 if is_image else -1), INT8)
        one_column = (shape[0], 1, *shape[2:]) if is_image else (*shape[:-1], 1)
        row_sums = gemm.launch(gemm.constant(ones, ones.shape), one_column, Epilogue(_AS_INT32))
        acc = compensated(acc, row_sums, excess)
    if zero:
        column_sums = centered.sum(op.summed(centered.ndim), INT32, keepdims=True)
        acc = compensated(acc, _cast(zero, INT32), column_sums)
    b = gemm.constant(Call.of(_centered_weights, w.constant, w_offset, INT8), w.tensor.shape)
    return gemm.launch(b, shape, epilogue.after(acc))


def _origin(codes: Value, dtype: DType) -> Array:
    """Return the code that becomes 0 when these bytes are moved into the range of `dtype`."""
    own = codes.tensor.dtype
    return np.array(0 if own == dtype else 128 if own == UINT8 else -128, INT16)
