"""RoiAlign. It reads and writes images with their channels last."""

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.indexing.gather_kernel import index_of
from interp.backends.cpu.vision.roi_align_kernel import (
    FAR_AWAY,
    TAP_BYTES,
    Alignment,
    Extent,
    roi_align,
)
from interp.backends.cpu.vision.sampling import PoolSamples
from interp.ir.dtypes import FLOAT32, INT32, INT64
from interp.ir.graph import Node
from interp.ops.vision.roi import MAX_COORDINATE, RoiAlign
from interp.program.calls import Call, named
from interp.program.copies import dense, dense_copy, dense_indices
from interp.program.view import View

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
        pool=PoolSamples(op.mode == "avg"),
    )
    scratch, errors = (
        TAP_BYTES * (rows.most_taps + columns.most_taps),
        (Call.of(_error, x.shape[0]),),
    )
    tasks = result.shape[0] * rows.bins
    build.launch(roi_align, arguments, tasks, scratch=scratch, writes=[result], errors=errors)
    return result


@named
def _error(images: int, status: int) -> str:
    if status == FAR_AWAY:
        return f"a region has a scaled coordinate beyond ±{MAX_COORDINATE}, far from any image"
    return f"the batch index {index_of(status)} is outside [0, {images - 1}]"
