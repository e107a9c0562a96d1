"""Rules, tiling and packing for a MatMul by block-quantised weights, which stay so in memory."""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.allocation import aligned_bytes
from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.elementwise.epilogue import fuse_epilogue
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel
from interp.backends.cpu.gemm.tiling import wanted_tasks
from interp.backends.cpu.quantized import nbits_kernel as nbits
from interp.backends.cpu.quantized.dot_gemm import padded
from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32, INT8, UINT8, Array, bit_width, finite_range, is_integer
from interp.ir.graph import Node, Value
from interp.ops.linalg.matmul import MatMul
from interp.ops.microsoft.block_quantized import MatMulNBits
from interp.ops.quantization.dequantized import DequantizedGemm
from interp.ops.quantization.packing import bit_fields
from interp.program.calls import Call, derive, named
from interp.program.copies import reshaped
from interp.program.expressions import Accumulator, Apply, Epilogue
from interp.program.view import View

_MIN_BLOCK, _MAX_BLOCK = 16, 128
"""The limits of the kernel's block size. 16 codes of 2 bits fill a lane."""
_MAX_MC, _MAX_NC = 192, 128
_PITCH = 4 * (_MAX_NC + 16)


class _Weights(NamedTuple):
    """A [K, N] matrix of `(code - zero) * scale`, with unsigned codes."""

    codes: Array | Call
    """The codes, as [N, bytes]. They go from the lowest bit up, and may stop short."""
    bits: int
    k: int
    block_size: int
    scales: Array
    """The scales, as [N, blocks]. The zero points broadcast to that."""
    zeros: Array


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
    scales, codes = (value.constant.reshape(op.N, -1) for value in (scales, b))
    zeros = zeros.constant.reshape(op.N, -1) if zeros else np.array(1 << (op.bits - 1))
    if zeros.dtype == UINT8:
        zeros = bit_fields(zeros, op.bits).reshape(op.N, -1)[:, : scales.shape[1]]
    weights = _Weights(codes, op.bits, op.K, op.block_size, scales, zeros)
    return _launch(build, build.view(a), weights, epilogue)


def _is_weight_only_matmul(node: Node) -> bool:
    """Return whether only B is quantised, with one scale, one a column, or one a block of K."""
    op, (_, _, _, w, scale, zero) = node.op_as(DequantizedGemm), node.padded_inputs(6)
    dtype, size, is_along_k = w.tensor.dtype, op.right.block_size, op.right.axis % 2 == 0
    scales_fit = is_along_k and size % _MIN_BLOCK == 0 if size else not is_along_k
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
        size = ceil_div(k, _MIN_BLOCK) * _MIN_BLOCK

    def by_column(x: Array) -> Array:
        return x.astype(FLOAT32).reshape(-1, n if x.size > 1 else 1).T

    scales = np.broadcast_to(by_column(scale.constant), (n, ceil_div(k, size)))
    zeros = by_column(zero.constant if zero else np.zeros(1)) - lowest
    codes = Call.of(_pack_bits, w.constant, bits, lowest)
    return _launch(build, build.view(a), _Weights(codes, bits, k, size, scales, zeros), epilogue)


def _launch(build: Builder, a: View, w: _Weights, epilogue: Epilogue) -> View:
    size, m, n = math.gcd(w.block_size, _MAX_BLOCK), product(a.shape[:-1]), len(w.scales)
    has_zeros, shape = bool((w.zeros != 1 << (w.bits - 1)).any()), (*a.shape[:-1], n)
    a = reshaped(build, a, (m, w.k))
    if w.k % size or not a.is_adjacent(1):
        a = padded(build, a, a.shape, [(0, 0), (0, -w.k % size)])
    width, vectors = nbits.PANEL_VECTORS * build.lanes, build.processor.level.tile_vectors
    blocks, block_rows = ceil_div(w.k, size), 1 + has_zeros + size * w.bits // 32
    layout = ceil_div(n, width), blocks, block_rows, width
    panels = build.packed(
        FLOAT32, layout, _panels, w.codes, w.bits, w.block_size, w.scales, w.zeros, layout, size
    )
    b = panels.restrided((m, n), (0, 4 * blocks * block_rows))
    arrange = partial(reshaped, build, shape=(m, n))
    fused = fuse_epilogue(build, epilogue, shape, range(len(shape)), _PITCH, arrange)
    tasks, scratch, m_blocks, nc = derive(_blocking, 4, m, n, w.k, width, build.target.threads)
    arguments = nbits.NBitsArguments(
        grid=grid_of([*fused.views, a.narrowed(1, 0, 1).broadcast((m, n)), b]),
        blocks=blocks,
        block_size=size,
        block_bytes=4 * block_rows * width,
        panel_width=width,
        nr=vectors * build.lanes,
        m_blocks=m_blocks,
        nc=nc,
        gemv=nbits.NBitsGemv(w.bits, has_zeros),
        dequantize=nbits.Dequantizer(w.bits, has_zeros),
        gemm=GemmMicrokernel(vectors),
        epilogue=fused.microkernel,
    )
    name = f"matmul of {w.bits}-bit weights"
    return fused.launch(
        build, nbits.nbits_gemm, arguments, [a, panels], tasks=tasks, scratch=scratch, name=name
    )


@named
@lru_cache(maxsize=256)
def _blocking(m: int, n: int, k: int, panel_width: int, threads: int) -> tuple[int, ...]:
    """Return the number of tasks, each thread's scratch bytes, the blocks of M, and NC."""
    wanted, m_blocks, nc = wanted_tasks(m * n * k, threads), ceil_div(m, _MAX_MC), _MAX_NC
    # Each block of M dequantises B again, so only N is split for the threads' sake.
    while (tasks := m_blocks * ceil_div(n, nc)) < wanted and nc > panel_width:
        nc //= 2
    acc_bytes = ceil_div(m, m_blocks) * _PITCH
    total_bytes = 2 * acc_bytes if k > nbits.K_PER_FLUSH else 0
    return tasks, 4 * nbits.KC * nc + acc_bytes + total_bytes, m_blocks, nc


@named
def _pack_bits(codes: Array, bits: int, lowest: int) -> Array:
    """Return each column's codes, counted from `lowest`, as `_Weights` holds them."""
    unsigned, per_byte = codes.astype(INT8).view(UINT8) + UINT8.type(-lowest), 8 // bits
    packed = np.zeros((ceil_div(len(codes), per_byte), codes.shape[1]), UINT8)
    for place in range(per_byte):
        part = unsigned[place::per_byte]
        packed[: len(part)] |= part << (place * bits)
    return packed.T


@named
def _panels(
    codes: Array,
    bits: int,
    codes_per_scale: int,
    scales: Array,
    zeros: Array,
    shape: tuple[int, int, int, int],
    block_size: int,
) -> Array:
    """Pack B as [panel, block, row, column], with the rows that `nbits_kernel` describes."""
    _, blocks, block_rows, width = shape
    middle, length = 1 << (bits - 1), block_size * bits // 8
    header = [scales, zeros.astype(FLOAT32) - middle][: block_rows - length // 4]
    header = [np.asarray(np.broadcast_to(x, scales.shape), FLOAT32) for x in header]
    scale_indices = np.arange(blocks) * block_size // codes_per_scale
    signs = sum(middle << shift for shift in range(0, 8, bits))
    panels = aligned_bytes(4 * math.prod(shape)).view(FLOAT32).reshape(shape)
    for left, panel in zip(range(0, len(codes), width), panels, strict=True):
        part = codes[left : left + width, : blocks * length]
        signed = np.zeros((len(part), blocks * length), UINT8)
        signed[:, : part.shape[1]] = part ^ signs
        rows = [x[left : left + width, scale_indices, None] for x in header]
        rows.append(signed.view(FLOAT32).reshape(len(part), blocks, -1))
        panel[..., : len(part)] = np.concatenate(rows, axis=2).transpose(1, 2, 0)
        panel[..., len(part) :] = 0
    return panels
