"""Older softmax, normalisation, attention and recurrences."""

from ..upgrade import Draft, upgrade


@upgrade("Softmax", "LogSoftmax", "Hardmax", before=13)
def _trailing_axes_were_one(node: Draft) -> None:
    if node.attributes.get("axis") != -1:
        node.attributes["function"], node.key = node.key, "interp::OverTrailingAxes"


@upgrade("BatchNormalization", before=7)
def _mode_was_is_test(node: Draft) -> None:
    if "is_test" in node.attributes:
        node.attributes["training_mode"] = not node.attributes.pop("is_test")


@upgrade("BatchNormalization", before=14)
def _further_outputs_meant_training(node: Draft) -> None:
    if node.outputs > 1:
        node.attributes.setdefault("training_mode", True)
    spatial = node.attributes.pop("spatial", True)
    if not spatial or node.outputs > 3:
        node.attributes["spatial"], node.key = spatial, "interp::LegacyBatchNormalization"


@upgrade("GroupNormalization", before=21)
def _parameters_were_per_group(node: Draft) -> None:
    node.key = "interp::GroupScaledNormalization"


@upgrade("Attention", before=24)
def _masks_were_not_padded(node: Draft) -> None:
    if any(mask is not None for mask in node.inputs[3:4]):
        node.key = "interp::BroadcastMaskAttention"


@upgrade("RNN", "GRU", "LSTM", before=7)
def _the_sequence_was_on_request(node: Draft) -> None:
    """`output_sequence` only said whether the first output may be left out."""
    node.attributes.pop("output_sequence", None)


@upgrade("GRU", before=3)
def _the_default_direction_was_misspelt(node: Draft) -> None:
    if node.attributes.get("direction") == "foward":
        node.attributes["direction"] = "forward"
