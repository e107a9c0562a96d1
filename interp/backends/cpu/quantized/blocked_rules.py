"""MatMulNBits, and MatMul of dequantised weights."""

from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.quantized.blocked_tiling import (
    LEAST_BLOCK,
    BlockedWeights,
    are_fixed_weights,
    launch_blocked,
)
from interp.ir.dtypes import FLOAT32, INT8, UINT8, Array, bit_width, finite_range, is_integer
from interp.ir.graph import Node, Value
from interp.ops.linalg.matmul import MatMul
from interp.ops.microsoft.block_quantized import MatMulNBits
from interp.ops.quantization.dequantized import DequantizedGemm
from interp.ops.quantization.packing import bit_fields
from interp.program.calls import Call, named
from interp.program.expressions import Accumulator, Apply, Epilogue
from interp.program.view import View


def _inputs(node: Node) -> list[Any]:
    """With None for those that are left out at the end."""
    return [*node.inputs, None, None, None][:6]


def _has_fixed_weights(node: Node, *parts: Value | None) -> bool:
    return node.outputs[0].tensor.dtype == FLOAT32 and are_fixed_weights(*parts)


def _is_plain_nbits(node: Node) -> bool:
    _, b, scales, zeros, groups, _ = _inputs(node)
    return groups is None and _has_fixed_weights(node, b, scales, zeros)


@rule("com.microsoft::MatMulNBits", kind="anchor", accepts=_is_plain_nbits)
def _nbits(build: Builder, node: Node, epilogue: Epilogue) -> View:
    op, (a, b, scales, zeros, _, bias) = node.op_as(MatMulNBits), _inputs(node)
    if bias:
        epilogue = epilogue.after(Apply("Add", FLOAT32, (Accumulator(FLOAT32), build.view(bias))))
    scales, octets = (value.constant.reshape(op.N, -1) for value in (scales, b))
    zeros = zeros.constant.reshape(op.N, -1) if zeros else np.array(1 << (op.bits - 1))
    if zeros.dtype == UINT8:
        zeros = bit_fields(zeros, op.bits).reshape(op.N, -1)[:, : scales.shape[1]]
    weights = BlockedWeights(octets, op.bits, op.K, op.block_size, scales, zeros)
    return launch_blocked(build, build.view(a), weights, epilogue)


def _is_blocked_matrix(node: Node) -> bool:
    """Scales may change from column to column, and between blocks of the depth."""
    op, (_, _, _, w, scale, zero) = node.op_as(DequantizedGemm), _inputs(node)
    dtype, size, is_along_depth = w.tensor.dtype, op.right.block_size, op.right.axis % 2 == 0
    is_blocked = is_along_depth and size % LEAST_BLOCK == 0 if size else not is_along_depth
    return (
        op.left is None
        and isinstance(op.product, MatMul)
        and _has_fixed_weights(node, w, scale, zero)
        and (w.tensor.rank, scale.tensor.dtype) == (2, FLOAT32)
        and is_integer(dtype)
        and bit_width(dtype) <= 8
        and (scale.tensor.size == 1 or is_blocked)
    )


@rule("interp::DequantizedGemm", kind="anchor", accepts=_is_blocked_matrix)
def _dequantized(build: Builder, node: Node, epilogue: Epilogue) -> View:
    a, _, _, w, scale, zero = _inputs(node)
    codes, size = w.constant, node.op_as(DequantizedGemm).right.block_size
    depth, columns = codes.shape
    bits, least = bit_width(codes.dtype), int(finite_range(codes.dtype)[0])
    if scale.tensor.size == 1 or not size:
        size = ceil_div(depth, LEAST_BLOCK) * LEAST_BLOCK

    def by_column(x: Array) -> Array:
        return x.astype(FLOAT32).reshape(-1, columns if x.size > 1 else 1).T

    scales = np.broadcast_to(by_column(scale.constant), (columns, ceil_div(depth, size)))
    zeros = by_column(zero.constant if zero else np.zeros(1)) - least
    octets = Call.of(_octets, codes, bits, least)
    weights = BlockedWeights(octets, bits, depth, size, scales, zeros)
    return launch_blocked(build, build.view(a), weights, epilogue)


@named
def _octets(codes: Array, bits: int, least: int) -> Array:
    """Each column's codes, counted from `least` and packed."""
    unsigned, per_byte = codes.astype(INT8).view(UINT8) + UINT8.type(-least), 8 // bits
    octets = np.zeros((ceil_div(len(codes), per_byte), codes.shape[1]), UINT8)
    for place in range(per_byte):
        part = unsigned[place::per_byte]
        octets[: len(part)] |= part << (place * bits)
    return octets.T
