"""RoiAlign. It reads and writes images with their channels last."""

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.kernels.gather import index_of
from interp.backends.cpu.kernels.regions import FAR_AWAY, TAP_BYTES, Alignment, Extent, roi_align
from interp.backends.cpu.routines.sampling import PoolSamples
from interp.backends.cpu.rule import rule
from interp.ir.dims import evaluate
from interp.ir.dtypes import FLOAT32, INT32, INT64
from interp.ir.graph import Node
from interp.lowering.copies import dense, dense_copy, dense_indices
from interp.lowering.view import View
from interp.ops.vision.regions import MAX_COORDINATE, RoiAlign
from interp.runtime.backend import Sizes

_CHANNELS_LAST = (0, 2, 3, 1)
_MAX_SAMPLING_RATIO = 1 << 10
_SPARE_SAMPLES = 32
"""Samples that adapt to a bin are over half a pixel apart. These allow for edges and rounding."""


def _is_supported(node: Node) -> bool:
    x, _, images = (value.tensor.dtype for value in node.operands)
    ratio = node.op_as(RoiAlign).sampling_ratio
    return x == FLOAT32 and images in (INT32, INT64) and ratio <= _MAX_SAMPLING_RATIO


@rule("RoiAlign", accepts=_is_supported)
def _roi_align(build: Builder, node: Node) -> View:
    op, (x, corners, images) = node.op_as(RoiAlign), map(build.view, node.operands)
    x = x if x.is_adjacent(1) else dense_copy(build, x, _CHANNELS_LAST)
    result = build.empty(FLOAT32, node.outputs[0].tensor.shape, _CHANNELS_LAST)
    rows, columns = (
        Extent(size, stride, bins, 2 * (op.sampling_ratio or 2 * size + _SPARE_SAMPLES))
        for size, stride, bins in zip(x.shape[2:], x.strides[2:], result.shape[2:], strict=True)
    )
    arguments = Alignment(
        result,
        source=x,
        images=x.shape[0],
        image_stride=x.strides[0],
        channels=x.shape[1],
        rows=rows,
        columns=columns,
        corners=dense(build, corners),
        batch_indices=dense_indices(build, images),
        scale=float(op.spatial_scale),
        limit=float(MAX_COORDINATE),
        is_half_pixel=op.coordinate_transformation_mode == "half_pixel",
        sampling_ratio=op.sampling_ratio,
        averages=op.mode == "avg",
        pool=build.routine(PoolSamples(op.mode == "avg")),
    )

    def explain(status: int, sizes: Sizes) -> str:
        if status == FAR_AWAY:
            return f"a region has a scaled coordinate beyond ±{MAX_COORDINATE}, far from any image"
        last = evaluate(x.shape[0], sizes) - 1
        return f"the batch index {index_of(status)} is outside [0, {last}]"

    scratch = TAP_BYTES * (rows.most_taps + columns.most_taps)
    build.launch(
        roi_align, arguments, result.shape[0] * rows.bins, scratch=scratch, explain=explain
    )
    return result
