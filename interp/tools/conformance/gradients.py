"""Cases as examples for the gradient check, which has no use for their stored outputs."""

from collections.abc import Iterable, Mapping

import onnx
from google.protobuf.message import DecodeError

from interp.ir.types import Data
from interp.support.errors import Error
from interp.tools.gradients.gradcheck import GradientReport, check_gradients, float_values

from .cases import Case, FolderCase
from .engines import Settings
from .onnx_data import fed_inputs, read_values, with_constants

_STEERING = {"Resize": slice(1, 3), "Upsample": slice(1, 2)}
"""Inputs of floats that lay out an operator's result, and have no gradient."""


def differentiable(cases: Iterable[Case]) -> list[Case]:
    """The cases that take floats and give floats."""
    if chosen := [case for case in cases if isinstance(case, FolderCase) and _has_floats(case)]:
        return list(chosen)
    raise Error("none of the cases has both an input and an output of floats")


def _has_floats(case: FolderCase) -> bool:
    try:
        graph, folder = onnx.load(case.model, load_external_data=False).graph, case.data_sets()[0]
        sides = ("input", fed_inputs(graph)), ("output", graph.output)
        return all(float_values(read_values(folder, *side)) for side in sides)
    except (OSError, DecodeError, Error, IndexError, ValueError):
        return True  # A damaged case is kept, so that it fails.


def checked_inputs(model: onnx.ModelProto, inputs: Mapping[str, Data]) -> list[str]:
    nodes = (node for node in model.graph.node if node.op_type in _STEERING)
    steering = {name for node in nodes for name in node.input[_STEERING[node.op_type]]}
    return [name for name in float_values(inputs) if name not in steering]


def gradient_report(
    model: onnx.ModelProto, inputs: dict[str, Data], settings: Settings
) -> GradientReport:
    """With `constants`, the inputs that become weights are checked as weights."""
    wrt = checked_inputs(model, inputs)
    model, feeds = with_constants(model, inputs) if settings.constants else (model, inputs)
    loaded = settings.load(model)
    return check_gradients(loaded, feeds, wrt=wrt)
