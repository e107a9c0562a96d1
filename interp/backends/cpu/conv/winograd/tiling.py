"""Steps of the Winograd kernel."""

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.conv.windows import as_image, in_space, window_axes, window_of
from interp.backends.cpu.conv.winograd.classes import fastest_in_class
from interp.backends.cpu.conv.winograd.costs import Work, blocks
from interp.backends.cpu.conv.winograd.kernel import Patches, Winograd, Workspace, winograd
from interp.backends.cpu.conv.winograd.schemes import Scheme, scheme
from interp.backends.cpu.conv.winograd.screening import Footprint, MendOutputs, ScreenInputs
from interp.backends.cpu.conv.winograd.transform import Transform
from interp.backends.cpu.conv.winograd.weights import Filters, packed_filters
from interp.backends.cpu.elementwise.epilogue import fuse_epilogue
from interp.backends.cpu.elementwise.tiling import grid_of
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel
from interp.backends.cpu.gemm.tiling import choose_conv_nr, choose_mr
from interp.ir.dims import Dim, minimum
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.ops.spatial.window import Axis
from interp.program.calls import derive
from interp.program.expressions import Epilogue
from interp.program.view import View, channels_last

_CHUNK_WEIGHTS = 1 << 13
"""At one point. A chunk has several panels only while they stay in the first-level cache."""
_MAX_CHUNK_WIDTH = 64
_MAX_CHANNELS = 2048
"""They are summed in one run, whose error grows with its length."""


def plan_winograd(build: Builder, node: Node) -> tuple[Work, Filters] | None:
    """How to compute a Conv of one group, if this way pays."""
    weights, window, lanes = node.operands[1].constant, window_of(node), build.lanes
    if weights is None or len(window) > 2 or weights[0, 0].size == 1:
        return None
    filters, channels = weights.shape[:2]
    if not lanes <= channels <= _MAX_CHANNELS or 2 * filters <= lanes:
        return None
    if any(axis.stride > 1 < axis.dilation for axis in window):
        return None
    width = choose_conv_nr(build, filters)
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
        choose_mr(build, width),
        lanes,
        build.target.cache_bytes,
    )
    work = fastest_in_class(build, node.operands[0].tensor.shape[0], window, model)
    packed = work and packed_filters(build, weights, work)
    return (work, packed) if work and packed else None


def launch_winograd(
    build: Builder, node: Node, work: Work, filters: Filters, epilogue: Epilogue
) -> View:
    x, slope = _input(build, node)
    x, shape = as_image(build, x), node.outputs[0].tensor.shape
    window, width = window_of(node), work.panel_width
    down, across = (
        Patches(
            travel, axis.dilation, each.taps, each.inputs, each.outputs, _patch_count(axis, each)
        )
        for travel, axis, each in zip(
            window_axes(x, window)[1:], in_space(window)[1:], (work.down, work.across), strict=True
        )
    )
    order, pitch = channels_last(len(shape)), 4 * work.chunk_width
    fused = fuse_epilogue(build, epilogue, shape, order, pitch)
    views = fused.views
    pixel_strides = [view.strides[-2] * across.dilation for view in views]
    pixel_strides[1] = pitch
    patches = shape[0] * down.count * across.count
    tasks, scratch, *space = derive(
        blocks, 2 + len(Workspace._fields), work, patches, build.target.threads
    )
    footprints = _footprint(down), _footprint(across)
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
        weights=filters.transformed,
        direct_weights=filters.direct,
        gains=filters.gains,
        floors=filters.floors,
        chunk_width=work.chunk_width,
        panel_width=width,
        tile_height=work.tile_height,
        weights_are_near=int(work.weights_are_near),
        space=Workspace(*space),
        to_points=Transform(work.down.input_stages, work.across.input_stages, True, slope),
        screen=ScreenInputs(*footprints, slope),
        tile=GemmMicrokernel(width // work.lanes, mr=work.tile_height),
        to_outputs=Transform(work.down.output_stages, work.across.output_stages, False),
        mend=MendOutputs(*footprints, slope, work.chunk_width),
        epilogue=fused.microkernel,
    )
    return fused.launch(build, winograd, arguments, [x], tasks=tasks, scratch=scratch)


def _input(build: Builder, node: Node) -> tuple[View, float]:
    """Return the image to read, and the slope of the LeakyRelu that fusion offers for it."""
    if not (prologue := build.group.prologue):
        return build.view(node.operands[0]), 1
    build.labels = tuple(dict.fromkeys((*prologue.labels, *build.labels)))
    return build.view(prologue.input), prologue.slope


def _footprint(axis: Patches) -> Footprint:
    return Footprint(axis.outputs, axis.taps, axis.travel.step)


def _patch_count(axis: Axis, each: Scheme) -> Dim:
    span = each.outputs * axis.dilation
    if axis.dilation == 1:
        return (axis.count + span - 1) // span
    return axis.count // span * axis.dilation + minimum(axis.count % span, axis.dilation)
