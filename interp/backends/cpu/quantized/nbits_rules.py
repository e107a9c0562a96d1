"""Rules for the MatMuls by block-quantised weights, and for lookups in them."""

from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.quantized.nbits.embedding import launch_lookup
from interp.backends.cpu.quantized.nbits.float_gemm import launch_float_gemm
from interp.backends.cpu.quantized.nbits.int8_gemm import launch_int8_gemm
from interp.backends.cpu.quantized.nbits.panels import (
    MIN_BLOCK,
    QuantizedMatrix,
    pack_bits,
    pack_panels,
)
from interp.ir.dtypes import FLOAT32, UINT8, Array, bit_width, finite_range, is_integer
from interp.ir.graph import Node, Value
from interp.ops.linalg.matmul import MatMul
from interp.ops.microsoft.block_quantized import GatherBlockQuantized, MatMulNBits
from interp.ops.quantization.dequantized import DequantizedGemm
from interp.ops.quantization.packing import bit_fields
from interp.program.calls import Call
from interp.program.copies import dense_indices
from interp.program.expressions import Accumulator, Apply, Epilogue
from interp.program.rules import has_plain_indices
from interp.program.view import View


def are_finite_constants(*values: Value | None) -> bool:
    # Only a finite scale can be taken out of a sum.
    arrays = (value.constant for value in values if value)
    return all(x is not None and (x.dtype != FLOAT32 or np.isfinite(x).all()) for x in arrays)


def _is_plain_nbits(node: Node) -> bool:
    _, b, scales, zeros, groups, _ = node.padded_inputs(6)
    is_float32 = node.outputs[0].tensor.dtype == FLOAT32
    return groups is None and is_float32 and are_finite_constants(b, scales, zeros)


@rule("com.microsoft::MatMulNBits", kind="anchor", accepts=_is_plain_nbits)
def _matmul_nbits(build: Builder, node: Node, epilogue: Epilogue) -> View:
    op, (a, b, scales, zeros, _, bias) = node.op_as(MatMulNBits), node.padded_inputs(6)
    if bias:
        epilogue = epilogue.after(Apply("Add", FLOAT32, (Accumulator(FLOAT32), build.view(bias))))
    panels = pack_panels(
        build, _stored_matrix(b, scales, zeros, op.bits, op.K, op.N, op.block_size)
    )
    launch = launch_int8_gemm if op.rounds_activations else launch_float_gemm
    return launch(build, build.view(a), panels, epilogue)


def _stored_matrix(
    b: Any, scales: Any, zeros: Any, bits: int, k: int, n: int, block_size: int
) -> QuantizedMatrix:
    """Return the matrix of constant values, whose codes are packed into bytes by column."""
    by_block = scales.constant.reshape(n, -1)
    points = zeros.constant.reshape(n, -1) if zeros else np.array(1 << (bits - 1))
    if points.dtype == UINT8:
        points = bit_fields(points, bits).reshape(n, -1)[:, : by_block.shape[1]]
    return QuantizedMatrix(b.constant.reshape(n, -1), bits, k, block_size, by_block, points)


def _is_embedding(node: Node) -> bool:
    """Return whether whole rows are gathered from a constant matrix, with blocks along them."""
    op, (data, _, scales, zeros) = node.op_as(GatherBlockQuantized), node.padded_inputs(4)
    y, size = node.outputs[0].tensor, op.block_size
    return (
        (data.tensor.rank, op.gather_axis % 2, op.quantize_axis % 2) == (2, 0, 1)
        and y.dtype == FLOAT32
        and has_plain_indices(node)
        and are_finite_constants(data, scales, zeros)
        and is_integer(data.tensor.dtype)
        and bit_width(data.tensor.dtype) <= 8
        and size > 0
        and size % MIN_BLOCK == 0
        and scales.tensor.shape == (data.tensor.shape[0], (y.shape[-1] + size - 1) // size)
        and (zeros is None or zeros.tensor.dtype == data.tensor.dtype)
    )


@rule("com.microsoft::GatherBlockQuantized", accepts=_is_embedding)
def _embedding(build: Builder, node: Node) -> View:
    op, (data, indices, scales, zeros) = node.op_as(GatherBlockQuantized), node.padded_inputs(4)
    (n, k), dtype = data.constant.shape, data.tensor.dtype
    if dtype == UINT8:
        table = _stored_matrix(data, scales, zeros, op.bits, k * 8 // op.bits, n, op.block_size)
    else:
        bits, lowest = bit_width(dtype), int(finite_range(dtype)[0])
        codes = Call.of(pack_bits, data.constant.T, bits, lowest)
        points = (zeros.constant.astype(FLOAT32) if zeros else np.array(0)) - lowest
        table = QuantizedMatrix(codes, bits, k, op.block_size, scales.constant, points)
    rows = dense_indices(build, build.view(indices))
    return launch_lookup(build, pack_panels(build, table), rows)


def _is_weight_only_matmul(node: Node) -> bool:
    """Return whether only B is quantised, with one scale, one a column, or one a block of K."""
    op, (_, _, _, w, scale, zero) = node.op_as(DequantizedGemm), node.padded_inputs(6)
    dtype, size, is_along_k = w.tensor.dtype, op.right.block_size, op.right.axis % 2 == 0
    scales_fit = is_along_k and size % MIN_BLOCK == 0 if size else not is_along_k
    return (
        op.left is None
        and isinstance(op.product, MatMul)
        and node.outputs[0].tensor.dtype == FLOAT32
        and are_finite_constants(w, scale, zero)
        and (w.tensor.rank, scale.tensor.dtype) == (2, FLOAT32)
        and is_integer(dtype)
        and bit_width(dtype) <= 8
        and (scale.tensor.size == 1 or scales_fit)
    )


@rule("interp::DequantizedGemm", kind="anchor", accepts=_is_weight_only_matmul)
def _weight_only_matmul(build: Builder, node: Node, epilogue: Epilogue) -> View:
    a, _, _, w, scale, zero = node.padded_inputs(6)
    (k, n), size = w.constant.shape, node.op_as(DequantizedGemm).right.block_size
    bits, lowest = bit_width(w.tensor.dtype), int(finite_range(w.tensor.dtype)[0])
    if scale.tensor.size == 1 or not size:
        size = ceil_div(k, MIN_BLOCK) * MIN_BLOCK

    def by_column(x: Array) -> Array:
        return x.astype(FLOAT32).reshape(-1, n if x.size > 1 else 1).T

    scales = np.broadcast_to(by_column(scale.constant), (n, ceil_div(k, size)))
    zeros = by_column(zero.constant if zero else np.zeros(1)) - lowest
    codes = Call.of(pack_bits, w.constant, bits, lowest)
    panels = pack_panels(build, QuantizedMatrix(codes, bits, k, size, scales, zeros))
    return launch_float_gemm(build, build.view(a), panels, epilogue)
