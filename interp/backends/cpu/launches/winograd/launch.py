"""Steps of the Winograd kernel."""

from functools import partial
from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.kernels.winograd import Patches, Winograd, Workspace, winograd
from interp.backends.cpu.launches.epilogues import Finish, finishing
from interp.backends.cpu.launches.images import as_image, in_space, travels, window_of
from interp.backends.cpu.launches.sweeps import grid_of
from interp.backends.cpu.launches.weights import filter_panel_width, tile_height
from interp.backends.cpu.launches.winograd.classes import fastest_in_class
from interp.backends.cpu.launches.winograd.costs import Work, blocks
from interp.backends.cpu.launches.winograd.rectifiers import rectified
from interp.backends.cpu.launches.winograd.schemes import Scheme, scheme
from interp.backends.cpu.routines.tiles import ProductTile
from interp.backends.cpu.routines.transform import Transform
from interp.backends.cpu.running.memory import aligned_bytes
from interp.backends.cpu.steps import derive
from interp.ir.dims import Dim, minimum
from interp.ir.dtypes import FLOAT32, Array
from interp.ir.graph import Node
from interp.lowering.joins import channels_last
from interp.lowering.view import Buffer, View
from interp.ops.blas import call_blas
from interp.ops.spatial.window import Axis

_CHUNK_WEIGHTS = 1 << 13
"""At one point. A chunk has several panels only while they stay in the first-level cache."""
_MAX_CHUNK_WIDTH = 64


def plan_winograd(build: Builder, node: Node) -> Work | None:
    """How to compute a Conv of one group, if this way pays."""
    weights, window, lanes = node.operands[1].constant, window_of(node), build.machine.target.lanes
    if weights is None or len(window) > 2 or weights[0, 0].size == 1:
        return None
    filters, channels = weights.shape[:2]
    if channels < lanes or 2 * filters <= lanes or any(a.stride > 1 < a.dilation for a in window):
        return None
    width = filter_panel_width(build, filters)
    if width == 4 * lanes and width * channels > _CHUNK_WEIGHTS:
        width //= 2  # Such layers have few patches, so threads need many chunks to share.
    panels, most = -(-filters // width), min(_CHUNK_WEIGHTS // channels, _MAX_CHUNK_WIDTH) // width
    joined = max(count for count in range(1, max(most, 1) + 1) if panels % count == 0)
    none = scheme(1, 1, 1)
    model = Work(
        none,
        none,
        channels,
        panels // joined,
        joined * width,
        width,
        tile_height(build, width),
        lanes,
    )
    work = fastest_in_class(build, node.operands[0].tensor.shape[0], window, model)
    return None if work is None or _must_be_exact(weights) else work


def launch_winograd(build: Builder, node: Node, work: Work, finish: Finish) -> View:
    x, slope = rectified(build, node.operands[0])
    x, shape = as_image(build, x), node.outputs[0].tensor.shape
    window, width = window_of(node), work.panel_width
    down, across = (
        Patches(travel, axis.dilation, each.inputs, each.outputs, _patch_count(axis, each))
        for travel, axis, each in zip(
            travels(x, window)[1:], in_space(window)[1:], (work.down, work.across), strict=True
        )
    )
    order, pitch = channels_last(len(shape)), 4 * work.chunk_width
    result, views, epilogue = finishing(build, finish, shape, order, lambda v: v, pitch, [x])
    pixel_strides = [view.strides[-2] * across.dilation for view in views]
    pixel_strides[1] = pitch
    patches = shape[0] * down.count * across.count
    tasks, scratch, *space = derive(partial(blocks, work), 11, patches, build.machine.threads)
    arguments = Winograd(
        grid_of(views),
        pixel_strides,
        image=x,
        image_stride=x.strides[0],
        padding=build.constant(np.zeros(work.channels, FLOAT32)),
        y=down,
        x=across,
        patches=patches,
        points=work.points,
        channels=work.channels,
        weights=_transformed(build, node.operands[1].constant, work),
        chunk_width=work.chunk_width,
        panel_width=width,
        tile_height=work.tile_height,
        weights_are_near=int(work.weights_are_near),
        space=Workspace(*space),
        to_points=build.routine(
            Transform(work.down.input_stages, work.across.input_stages, True, slope)
        ),
        tile=build.routine(ProductTile(width // work.lanes, height=work.tile_height)),
        to_outputs=build.routine(
            Transform(work.down.output_stages, work.across.output_stages, False)
        ),
        epilogue=epilogue,
    )
    build.launch(winograd, arguments, tasks, scratch=scratch)
    return result


def _must_be_exact(weights: Array) -> bool:
    """Whole numbers may stand for integers. Infinity and NaN would reach other taps."""
    return not np.isfinite(weights.sum()) or all(np.array_equal(w, np.rint(w)) for w in weights)


def _patch_count(axis: Axis, each: Scheme) -> Dim:
    span = each.outputs * axis.dilation
    if axis.dilation == 1:
        return (axis.count + span - 1) // span
    return axis.count // span * axis.dilation + minimum(axis.count % span, axis.dilation)


def _transformed(build: Builder, weights: Any, work: Work) -> View:
    width = work.panel_width

    def make() -> Array:
        to_points = np.kron(work.down.of_taps, work.across.of_taps).astype(FLOAT32)
        size = 4 * work.chunks * work.points * work.channels * work.chunk_width
        packed = aligned_bytes(size).view(FLOAT32).reshape(work.chunks, work.points, -1)
        for index, chunk in enumerate(packed):
            part = weights[index * work.chunk_width :][: work.chunk_width]
            if spare := work.chunk_width - len(part):
                part = np.concatenate([part, np.zeros((spare, *part.shape[1:]), FLOAT32)])
            by_tap = part.reshape(-1, width, work.channels, to_points.shape[1]).transpose(
                3, 0, 2, 1
            )
            call_blas(np.matmul, to_points, by_tap.reshape(len(by_tap), -1), chunk)
        return packed

    packed = build.machine.packed(weights, work, make)
    return View.dense(Buffer("constant", array=packed), FLOAT32, packed.shape)
