"""Rewrites of nodes for older opsets, for differences that their schemas do not show."""

import math
from collections import defaultdict
from collections.abc import Callable
from operator import gt
from typing import TypeAlias

from interp.ir.dtypes import FLOAT32, bit_width, is_float
from interp.ir.types import TensorType, Undetermined
from interp.ops.signal.windows import HammingWindow

from .nodes import ExportError, ExportNode

Downgrade: TypeAlias = Callable[[ExportNode], None]
_downgrades: defaultdict[str, list[tuple[float, Downgrade]]] = defaultdict(list)
_HALF_A_PIXEL_BACK = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


def apply_downgrades(export: ExportNode, opset: int, loaded: int) -> None:
    """Adapt a node to `opset`. Where its types do not decide, its file's opset `loaded` does."""
    for before, rewrite in _downgrades.get(export.key, ()):
        try:
            if opset < before:
                rewrite(export)
        except Undetermined:
            _require(loaded < before, f"it may rely on opset {before}")


def _downgrade(*keys: str, before: float) -> Callable[[Downgrade], Downgrade]:
    """Register a rewrite for opsets before `before`, which may raise `ExportError`."""

    def register(rewrite: Downgrade) -> Downgrade:
        for key in keys:
            _downgrades[key].append((before, rewrite))
        return rewrite

    return register


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ExportError(problem)


@_downgrade("Split", before=math.inf)
def _split_sizes_or_count(node: ExportNode) -> None:
    node.attributes.pop("num_outputs", None)
    if node.input(1) is None or node.tensor(1).dims == (0,):
        node.inputs, node.attributes["num_outputs"] = node.inputs[:1], len(node.outputs)


@_downgrade("BatchNormalization", before=math.inf)
def _batch_norm_training_outputs(node: ExportNode) -> None:
    node.gives_all_outputs = node.op.training_mode


@_downgrade("MeanVarianceNormalization", before=29)
def _mvn_explicit_axes(node: ExportNode) -> None:
    node.attributes["axes"] = node.op.axes
    _require(node.tensor(0).dtype == FLOAT32, "the checker accepts only float32")


@_downgrade("AveragePool", "MaxPool", "LpPool", before=math.inf)
def _pool_explicit_pads(node: ExportNode) -> None:
    """Replace SAME padding, which ONNX Runtime makes negative if windows leave gaps.

    This is possible for windows of up to 2, which need the same pads at any size.
    """
    pool, sizes = node.op, node.op.kernel_shape
    is_small = max(sizes) <= 2 and set(pool.dilations or ()) <= {1}
    if pool.auto_pad == "SAME_UPPER" and is_small and any(map(gt, pool.strides or (), sizes)):
        pads = (0,) * len(sizes) + tuple(size - 1 for size in sizes)
        node.op = pool.replace(auto_pad="NOTSET", pads=pads, ceil_mode=False)
        node.attributes |= {"auto_pad": "NOTSET", "pads": pads, "ceil_mode": False}


@_downgrade("AveragePool", "MaxPool", "LpPool", before=22)
def _pool_ceil_mode(node: ExportNode) -> None:
    pool, rank = node.op, len(node.op.kernel_shape)
    ones, ends = (1,) * rank, pool.pads[rank:] if pool.pads else (0,) * rank
    axes = zip(pool.kernel_shape, pool.dilations or ones, pool.strides or ones, ends, strict=False)
    reaches = any(end + stride > (size - 1) * gap + 1 for size, gap, stride, end in axes)
    _require(not (pool.ceil_mode and reaches), "it keeps a window that starts in the padding")


@_downgrade("AveragePool", before=19)
def _pool_drop_dilations(node: ExportNode) -> None:
    if set(node.op.dilations or ()) <= {1}:
        node.attributes.pop("dilations", None)


@_downgrade("Pad", before=19)
def _pad_wrap(node: ExportNode) -> None:
    _require(node.op.mode != "wrap", "it has no mode wrap")


@_downgrade("Resize", before=19)
def _resize_symmetric(node: ExportNode) -> None:
    mode = node.op.coordinate_transformation_mode
    _require(mode != "half_pixel_symmetric", f"it has no mode {mode}")


@_downgrade("Resize", before=math.inf)
def _resize_tf_half_pixel(node: ExportNode) -> None:
    """Replace a mode that opset 13 dropped: it is `half_pixel` with another rounding."""
    if (mode := node.op.coordinate_transformation_mode) == "tf_half_pixel_for_nn":
        rounding = _HALF_A_PIXEL_BACK.get(node.op.nearest_mode)
        _require(rounding and node.op.mode == "nearest", f"it has no mode {mode} since opset 13")
        node.attributes["coordinate_transformation_mode"] = "half_pixel"
        node.attributes["nearest_mode"] = rounding


@_downgrade("Resize", before=math.inf)
def _resize_omit_empty_inputs(node: ExportNode) -> None:
    for index, value in enumerate(node.inputs[1:], start=1):
        if value and isinstance(value.type, TensorType) and value.type.dims == (0,):
            node.inputs[index] = None


@_downgrade("GridSample", before=20)
def _grid_sample_2d(node: ExportNode) -> None:
    if node.op.mode != "nearest":
        node.attributes["mode"] = f"bi{node.op.mode}"
    _require(node.tensor(0).rank == 4, "it samples only images")


@_downgrade("DFT", before=20)
def _dft_axis_to_attribute(node: ExportNode) -> None:
    axis = -2
    if given := node.input(2):
        if given.constant is None:
            raise ExportError("its axis is a constant")
        axis = given.constant.item()
    node.inputs, node.attributes["axis"] = node.inputs[:2], axis


@_downgrade("Attention", before=24)
def _attention_padded_mask(node: ExportNode) -> None:
    _require(node.input(3) is None, "it does not pad a short mask")


@_downgrade("interp::BroadcastMaskAttention", before=24)
def _attention_broadcast_mask(node: ExportNode) -> None:
    node.key = "Attention"


@_downgrade("Mod", before=28)
def _mod_of_floats(node: ExportNode) -> None:
    _require(node.op.fmod or not is_float(node.tensor(0).dtype), "floats need fmod")


@_downgrade("BitShift", before=28)
def _bit_shift_beyond_width(node: ExportNode) -> None:
    shifts = node.tensor(1)
    if shifts.value is None or (shifts.value >= bit_width(shifts.dtype)).any():
        raise Undetermined


@_downgrade("ScatterElements", "ScatterND", before=29)
def _scatter_mean(node: ExportNode) -> None:
    _require(node.op.reduction != "mean", "it has no reduction mean")


@_downgrade("Gemm", before=29)
def _gemm_batched(node: ExportNode) -> None:
    _require(node.tensor(0).rank == 2, "it takes only matrices")


@_downgrade("HammingWindow", before=29)
def _hamming_coefficients(node: ExportNode) -> None:
    _require(has_fixed_coefficients(node.op), "its coefficients are fixed")
    node.attributes = {k: v for k, v in node.attributes.items() if k not in ("alpha", "beta")}


def has_fixed_coefficients(window: HammingWindow) -> bool:
    return math.dist((window.alpha, window.beta), (25 / 46, 21 / 46)) < 1e-7
