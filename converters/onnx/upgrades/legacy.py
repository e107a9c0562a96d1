"""Habits of the first opsets that many operators shared."""

from interp.ops.attributes import make_operator
from interp.ops.layout.reshape import AlignAt

from ..upgrade import Draft, upgrade

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


@upgrade(*_ARITHMETIC, "Abs", "Neg", "Max", "Min", "Sum", "Mean", "Clip", before=6)
@upgrade("Exp", "Log", "Sqrt", "Reciprocal", "Tanh", "Floor", "Ceil", before=6)
@upgrade("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Sigmoid", "HardSigmoid", before=6)
@upgrade("BatchNormalization", "InstanceNormalization", "Dropout", before=6)
@upgrade("Reshape", before=5)
def _inputs_could_be_consumed(node: Draft) -> None:
    """This only allowed an input's memory to be reused."""
    node.attributes.pop("consumed_inputs", None)


@upgrade(*_ARITHMETIC, "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater", before=7)
def _broadcasting_began_at_an_axis(node: Draft) -> None:
    """Without `broadcast` the shapes are equal, and without `axis` they end alike, as now."""
    broadcast, axis = node.attributes.pop("broadcast", 0), node.attributes.pop("axis", None)
    if broadcast and axis is not None:
        align = make_operator(AlignAt, {"axis": axis})
        node.set_input(1, align(node.input(1), node.input(0)))


@upgrade("Gemm", before=7)
def _broadcasting_was_optional(node: Draft) -> None:
    """A bias that needs no broadcasting is not changed by it."""
    node.attributes.pop("broadcast", None)
