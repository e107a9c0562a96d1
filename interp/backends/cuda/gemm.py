"""Steps that run our implicit GEMM, `kernels/gemm.cu`, with the operators after it fused in."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.compiler import source_of
from interp.backends.cuda.maps import Source, formula
from interp.backends.cuda.steps import Call, Size, kernel_call
from interp.backends.cuda.structs import PACK_BYTES, WORKSPACE, Struct, pack_width, space, tensor
from interp.backends.cuda.tiling import Problem, choose_tiling
from interp.backends.cuda.windows import ONE_TAP
from interp.ir.conditions import assume_at_least
from interp.ir.dims import Dim, product
from interp.ir.dtypes import FLOAT32, Array, DType, is_narrow_float
from interp.lowering.expressions import Expression, allow_in_place, linearised
from interp.lowering.view import View, merged
from interp.ops.spatial.window import Window, counts

_MAX_DEPTH = 1 << 14
"""The longest K. The kernel adds up each result in one run, and counts K in 16 bits."""
_MAX_CHUNKS = (1 << 31) - 1
"""The kernel counts the chunks of an operand in 32 bits."""


class Windows(NamedTuple):
    """The left operand: an image [batch, height, width, channels], with whole and aligned packs."""

    image: View
    window: Window

    @staticmethod
    def of_matrix(matrix: View) -> "Windows":
        rows, depth = matrix.shape
        image = matrix.broadcast((1, 1, rows, depth))
        return Windows(image.moved(2, 0), (ONE_TAP, ONE_TAP))

    @property
    def struct(self) -> Struct:
        image, window = self
        batch, *pitches = (stride // PACK_BYTES for stride in image.strides[:3])
        axes = [
            (axis.size, pitch, axis.stride, axis.dilation, axis.before)
            for axis, pitch in zip(window, pitches, strict=True)
        ]
        chunks = image.shape[3] * image.dtype.itemsize // PACK_BYTES
        taps = space((*(axis.kernel for axis in window), chunks))
        return Struct(
            "Windows", [], image, batch, axes, space((image.shape[0], *counts(window))), taps
        )


def serves(build: Builder, dtype: DType, weights: Array | None) -> bool:
    """Whether the kernel takes these weights, [columns, *K], on this card.

    Narrow floats need Hopper's instructions, and float32 has been measured only there.
    """
    is_dtype = is_narrow_float(dtype) or (dtype == FLOAT32 and not build.tf32)
    if weights is None or not (is_dtype and build.card.is_hopper):
        return False
    depth = product(weights.shape[1:-1]) * whole_packs(weights.shape[-1], dtype)
    return assume_at_least(_MAX_DEPTH, depth) and assume_at_least(_MAX_CHUNKS, depth * len(weights))


def is_addressable(view: View) -> bool:
    """Whether each element lies within the kernel's reach of the first, and not before it."""
    span = sum(stride * (dim - 1) for dim, stride in zip(view.shape, view.strides, strict=True))
    is_forward = all(assume_at_least(stride, 0) for stride in view.strides)
    return is_forward and assume_at_least(_MAX_CHUNKS * PACK_BYTES, span)


def whole_packs(count: int, dtype: DType) -> int:
    """Round a number of items up to a multiple of 16 bytes."""
    return count + -count % (PACK_BYTES // dtype.itemsize)


def fused_gemm(
    build: Builder,
    left: Windows,
    weights: Array,
    shape: Sequence[Dim],
    order: Sequence[int],
    epilogue: Callable[[Expression], Expression],
) -> View:
    """Return `epilogue` of the float32 products of the windows with `weights`, [columns, *K].

    The result has `shape`. In `order`, its axes count the windows, and the last the columns.
    """
    sums = Source("given", name="gemm").as_view(FLOAT32, shape)
    expression = epilogue(sums)
    (_, *operands), terms = linearised(expression, sums)
    result = build.empty(expression.dtype, shape, order)
    views = merged(
        [view.broadcast(shape).transposed(order) for view in (result, *operands)], keep=1
    )
    target, *operands = (
        view if view.rank > 1 else view.broadcast((1, *view.shape)) for view in views
    )
    allow_in_place(target, [view for view in operands if view.buffer is not left.image.buffer])

    dtype, rank, width = left.image.dtype, target.rank, pack_width(target)
    stored, loaded = tensor(target, width), [tensor(view, width) for view in operands]
    source = formula(build, rank, [Struct("Sums", [rank], 0), *loaded], terms)
    right = build.constant(_with_whole_packs(weights))
    fields = Struct(
        "", [], left.struct, right, len(weights), space(target.shape[:-1]), stored, source
    )
    card, rows, depth = build.card, product(target.shape[:-1]), product(right.shape[1:])

    def bind(size: Size) -> Call:
        problem = Problem(size(rows), len(weights), size(depth), dtype.itemsize)
        tiling = choose_tiling(problem, card.multiprocessors)
        tile, head = tiling.tile, (space(tiling.blocks), tiling.steps_per_split)
        types = [dtype, tile.threads, tile.rows, tile.columns, tile.stages, rank, width]
        scratch = card.arrivals.data.ptr, WORKSPACE
        kernel = Struct("Gemm", [*types, stored, source], head, fields, scratch)
        function = card.function(source_of(kernel, tile.threads, tile.resident))
        call = kernel_call(card, function, kernel.words, tiling.grid, size)
        return call._replace(workspace=tiling.workspace)

    build.add_step("gemm", [word for word in fields.words if isinstance(word, View)], bind)
    return result


def _with_whole_packs(weights: Array) -> Array:
    missing = whole_packs(weights.shape[-1], weights.dtype) - weights.shape[-1]
    return np.pad(weights, [*[(0, 0)] * (weights.ndim - 1), (0, missing)]) if missing else weights
