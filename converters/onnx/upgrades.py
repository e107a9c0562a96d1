"""Rewrites of the nodes of older opsets into each operator's newest meaning."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from interp.ir.dtypes import FLOAT32, INT64, DType
from interp.ops.attributes import make_operator
from interp.ops.elementwise.base import is_all
from interp.ops.elementwise.cast import CastLike
from interp.ops.layout.reshape import AlignAt
from interp.ops.layout.scatter import ScatterElements
from interp.ops.layout.sizes import Shape
from interp.ops.random.dropout import Dropout
from interp.ops.tensor import Tensor, apply, as_tensor, where
from interp.ops.vision.resize import Resize
from interp.support.errors import ModelError

from .proto import pb

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_2D_MODES = {"bilinear": "linear", "bicubic": "cubic"}


@dataclass
class Draft:
    """A node as its file has it. Its inputs' types are not known yet."""

    key: str
    """The operator, as `Name` or `domain::Name`."""
    inputs: list[Tensor | None]
    attributes: dict[str, Any]
    outputs: int

    def input(self, index: int) -> Tensor:
        if index >= len(self.inputs) or (tensor := self.inputs[index]) is None:
            raise ModelError(f"lacks its input {index}")
        return tensor

    def set_input(self, index: int, tensor: Tensor | None) -> None:
        self.inputs += [None] * (index + 1 - len(self.inputs))
        self.inputs[index] = tensor

    def move_to_input(self, attribute: str, index: int, dtype: DType = INT64) -> None:
        if attribute in self.attributes:
            given = np.array(self.attributes.pop(attribute))
            if given.size and not np.can_cast(given.dtype, dtype, "same_kind"):
                raise ModelError(f"needs {attribute} to be of type {dtype}, not {given.dtype}")
            self.set_input(index, as_tensor(given.astype(dtype)))


Upgrade: TypeAlias = Callable[[Draft], Tensor | Sequence[Tensor] | None]
_upgrades: defaultdict[str, list[tuple[float, Upgrade]]] = defaultdict(list)


def upgrade(*keys: str, before: float) -> Callable[[Upgrade], Upgrade]:
    """Register a rewrite of nodes older than opset `before` into that opset's meaning.

    It changes the draft in place, or returns the results, having taken every attribute off it.
    """

    def register(rewrite: Upgrade) -> Upgrade:
        for key in keys:
            _upgrades[key].append((before, rewrite))
        return rewrite

    return register


def upgrades_for(key: str, opset: float) -> list[tuple[float, Upgrade]]:
    return sorted((item for item in _upgrades.get(key, ()) if item[0] > opset), key=lambda i: i[0])


def upgraded_operators() -> list[str]:
    return list(_upgrades)


def apply_upgrades(draft: Draft, opset: float) -> list[Tensor] | None:
    """Bring `draft` up to date, or return the tensors that replace it."""
    key = draft.key
    for before, rewrite in upgrades_for(key, opset):
        try:
            results = rewrite(draft)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"has a missing or malformed attribute: {error}") from error
        if results is not None:
            return [results] if isinstance(results, Tensor) else list(results)
        if draft.key != key:
            return apply_upgrades(draft, before)
    return None


@upgrade(*_ARITHMETIC, "Abs", "Neg", "Max", "Min", "Sum", "Mean", "Clip", before=6)
@upgrade("Exp", "Log", "Sqrt", "Reciprocal", "Tanh", "Floor", "Ceil", before=6)
@upgrade("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Sigmoid", "HardSigmoid", before=6)
@upgrade("BatchNormalization", "InstanceNormalization", "Dropout", before=6)
@upgrade("Reshape", before=5)
def _drop_consumed_inputs(node: Draft) -> None:
    # It only allowed an input's memory to be reused.
    node.attributes.pop("consumed_inputs", None)


@upgrade(*_ARITHMETIC, "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater", before=7)
def _broadcast_from_axis(node: Draft) -> None:
    # Without `broadcast` the shapes are equal, and without `axis` they align as they do now.
    broadcast, axis = node.attributes.pop("broadcast", 0), node.attributes.pop("axis", None)
    if broadcast and axis is not None:
        align = make_operator(AlignAt, {"axis": axis})
        node.set_input(1, align(node.input(1), node.input(0)))


@upgrade("Gemm", before=7)
def _gemm_drop_broadcast(node: Draft) -> None:
    # Without it, C has the shape of the result, which broadcasting leaves as it is.
    node.attributes.pop("broadcast", None)


@upgrade("Cast", before=6)
def _cast_dtype_by_name(node: Draft) -> None:
    if isinstance(name := node.attributes.get("to"), str):
        node.attributes["to"] = pb.TensorProto.DataType.Value(name.upper())


@upgrade("Clip", before=11)
def _clip_bounds_to_inputs(node: Draft) -> None:
    for index, name in enumerate(("min", "max"), start=1):
        if name in node.attributes:
            bound = np.array(node.attributes.pop(name), FLOAT32)
            node.set_input(index, CastLike()(bound, node.input(0)))


@upgrade("PRelu", before=7)
def _prelu_slopes_by_channel(node: Draft) -> None:
    node.set_input(1, AlignAt(axis=1)(node.input(1), node.input(0)))


@upgrade("Selu", before=6)
def _selu_rounded_defaults(node: Draft) -> None:
    node.attributes.setdefault("alpha", 1.6732)
    node.attributes.setdefault("gamma", 1.0507)


@upgrade("Reshape", before=5)
def _shape_to_input(node: Draft) -> None:
    node.move_to_input("shape", 1)


@upgrade("Squeeze", "Unsqueeze", before=13)
def _squeeze_axes_to_input(node: Draft) -> None:
    if node.attributes.get("axes") == ():
        del node.attributes["axes"]
    node.move_to_input("axes", 1)


@upgrade("Slice", before=10)
def _slice_bounds_to_inputs(node: Draft) -> None:
    for index, name in enumerate(("starts", "ends", "axes"), start=1):
        node.move_to_input(name, index)


@upgrade("Split", before=13)
def _split_sizes_to_input(node: Draft) -> None:
    node.move_to_input("split", 1)


@upgrade("Concat", before=4)
def _concat_default_axis(node: Draft) -> None:
    node.attributes.setdefault("axis", 1)


@upgrade("Split", before=2)
def _split_float_sizes(node: Draft) -> None:
    if len(node.inputs) > 1 and node.inputs[1] is not None:
        node.set_input(1, node.input(1).astype(INT64))


@upgrade("Pad", before=2)
def _rename_paddings(node: Draft) -> None:
    node.attributes["pads"] = node.attributes.pop("paddings")


@upgrade("Pad", before=11)
def _pads_and_value_to_inputs(node: Draft) -> None:
    node.move_to_input("pads", 1)
    if value := node.attributes.pop("value", 0):
        node.set_input(2, node.input(0).like(float(value)))


@upgrade("Tile", before=6)
def _tile_one_axis(node: Draft) -> None:
    # Files of these opsets also hold the later form, which has two inputs.
    if len(node.inputs) == 3:
        x, count, axis = node.input(0), node.input(1), node.input(2)
        ones = Shape()(x) * 0 + 1
        axis, count = (scalar.astype(INT64).reshape(1) for scalar in (axis, count))
        node.inputs = [x, ScatterElements()(ones, axis, count)]


@upgrade("Scatter", before=math.inf)
def _rename_scatter(node: Draft) -> None:
    node.key = "ScatterElements"


@upgrade("OneHot", before=11)
def _one_hot_ignore_negative_indices(node: Draft) -> None:
    indices = node.input(0).astype(INT64)
    node.set_input(0, where(indices < 0, as_tensor(2**63 - 1), indices))


@upgrade("TopK", before=10)
def _k_to_input(node: Draft) -> None:
    node.set_input(1, as_tensor(np.array([node.attributes.pop("k")], INT64)))


@upgrade("ReduceSum", before=13)
@upgrade(*(f"Reduce{name}" for name in _REDUCTIONS), before=18)
def _reduce_axes_to_input(node: Draft) -> None:
    node.move_to_input("axes", 1)


@upgrade("Softmax", "LogSoftmax", "Hardmax", before=13)
def _softmax_over_trailing_axes(node: Draft) -> None:
    if node.attributes.get("axis") != -1:
        node.attributes["function"], node.key = node.key, "interp::OverTrailingAxes"


@upgrade("BatchNormalization", before=7)
def _is_test_to_training_mode(node: Draft) -> None:
    if "is_test" in node.attributes:
        node.attributes["training_mode"] = not node.attributes.pop("is_test")


@upgrade("BatchNormalization", before=14)
def _training_mode_from_outputs(node: Draft) -> None:
    if node.outputs > 1:
        node.attributes.setdefault("training_mode", True)
    spatial = node.attributes.pop("spatial", True)
    if not spatial or node.outputs > 3:
        node.attributes["spatial"], node.key = spatial, "interp::LegacyBatchNormalization"


@upgrade("GroupNormalization", before=21)
def _scale_and_bias_per_group(node: Draft) -> None:
    node.key = "interp::GroupScaledNormalization"


@upgrade("Attention", before=24)
def _attention_broadcast_mask(node: Draft) -> None:
    if any(mask is not None for mask in node.inputs[3:4]):
        node.key = "interp::BroadcastMaskAttention"


@upgrade("RNN", "GRU", "LSTM", before=7)
def _drop_output_sequence(node: Draft) -> None:
    # It only said whether the first output may be left out.
    node.attributes.pop("output_sequence", None)


@upgrade("GRU", before=3)
def _gru_misspelt_direction(node: Draft) -> None:
    if node.attributes.get("direction") == "foward":
        node.attributes["direction"] = "forward"


@upgrade("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool", before=math.inf)
def _drop_empty_auto_pad(node: Draft) -> None:
    # Some exporters write it so.
    if node.attributes.get("auto_pad") == "":
        del node.attributes["auto_pad"]


@upgrade("Dropout", before=7)
def _dropout_mode_to_input(node: Draft) -> None:
    node.set_input(2, as_tensor(not node.attributes.pop("is_test", 0)))


@upgrade("Dropout", before=10)
def _dropout_float_mask(node: Draft) -> tuple[Tensor, Tensor] | None:
    if node.outputs < 2:
        return None
    _ratio_to_input(node)
    result, mask = apply(Dropout(), *node.inputs, outputs=2)
    return result, CastLike()(mask, result)


@upgrade("Dropout", before=12)
def _ratio_to_input(node: Draft) -> None:
    node.move_to_input("ratio", 1, FLOAT32)


@upgrade("Dropout", before=math.inf)
def _dropout_add_mask(node: Draft) -> Tensor | None:
    """Give a Dropout that may train its mask output, which the gradient reads."""
    training = node.inputs[2] if len(node.inputs) > 2 else None
    if node.outputs > 1 or training is None or is_all(training.constant, False):
        return None
    return apply(Dropout(seed=node.attributes.pop("seed", None)), *node.inputs, outputs=2)[0]


@upgrade("Upsample", before=7)
def _join_height_and_width_scales(node: Draft) -> None:
    if "scales" not in node.attributes:
        height, width = node.attributes.pop("height_scale"), node.attributes.pop("width_scale")
        node.attributes["scales"] = (1.0, 1.0, height, width)


@upgrade("Upsample", before=9)
def _scales_to_input(node: Draft) -> None:
    node.move_to_input("scales", 1, FLOAT32)


@upgrade("Upsample", before=math.inf)
def _upsample_to_resize(node: Draft) -> Tensor | Sequence[Tensor] | None:
    _rename_2d_modes(node)
    return _asymmetric_resize(node)


@upgrade("Resize", before=11)
def _asymmetric_resize(node: Draft) -> Tensor:
    """Resize asymmetrically. `nearest` rounds down on axes that grow, up on those that shrink."""
    x, scales = node.input(0), node.input(1)
    fixed = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    resize = make_operator(Resize, node.attributes | fixed)
    node.attributes.clear()
    if resize.mode != "nearest" or (scales.constant is not None and np.all(scales.constant >= 1)):
        return resize(x, None, scales)
    one = as_tensor(1.0)
    shrunk = resize.replace(nearest_mode="ceil")(x, None, where(scales < one, scales, one))
    return resize(shrunk, None, where(scales < one, one, scales))


@upgrade("GridSample", before=20)
def _rename_2d_modes(node: Draft) -> None:
    if (mode := node.attributes.get("mode")) in _2D_MODES:
        node.attributes["mode"] = _2D_MODES[mode]


@upgrade("RoiAlign", before=16)
def _roi_align_default_mode(node: Draft) -> None:
    node.attributes.setdefault("coordinate_transformation_mode", "output_half_pixel")


@upgrade("DFT", before=20)
def _dft_axis_to_input(node: Draft) -> None:
    node.attributes.setdefault("axis", 1)
    node.move_to_input("axis", 2)


@upgrade("HammingWindow", before=29)
def _hamming_fixed_coefficients(node: Draft) -> None:
    node.attributes = {"alpha": 25 / 46, "beta": 21 / 46} | node.attributes


@upgrade("Scan", before=9)
def _scan_with_batch_axis(node: Draft) -> None:
    node.key = "interp::BatchedScan"


@upgrade("ai.onnx.ml::LabelEncoder", before=2)
def _label_encoder_to_category_mapper(node: Draft) -> None:
    classes = node.attributes.pop("classes_strings", ())
    node.key = "ai.onnx.ml::CategoryMapper"
    node.attributes |= {"cats_strings": classes, "cats_int64s": tuple(range(len(classes)))}
