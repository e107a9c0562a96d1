"""Convolutions and pools. Their newer opsets only add attributes."""

import math

from ..upgrade import Draft, upgrade


@upgrade("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool", before=math.inf)
def _some_exporters_leave_auto_pad_empty(node: Draft) -> None:
    if node.attributes.get("auto_pad") == "":
        del node.attributes["auto_pad"]
