"""Graphs of any length, in each form that could make planning take more than linear time.

Each repeats a layer, which leads from one `float[n, 4]` value to the next. The input is `v0`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_CONSTANTS = {
    "w": np.eye(4, dtype=np.float32),
    "b": np.full(4, 0.5, np.float32),
    "folded": np.array([-1, 2, 2]),
    "flat": np.array([-1, 4]),
    "low": np.array(-1e30, np.float32),
    "one": np.array([1]),
    "two": np.array(2),
}


class Draft:
    """A graph that is being written."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights = [numpy_helper.from_array(array, name) for name, array in _CONSTANTS.items()]
        self.kept: list[str] = []
        """Values that are summed at the end, and so stay live until then."""

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        result = f"v{len(self.nodes) + 1}"
        self.nodes.append(helper.make_node(operator, inputs, [result], **attributes))
        return result

    def weight(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name


def _plain(g: Draft, x: str) -> str:
    """Products, views and elementwise nodes in turn."""
    x = g.add("Mul", g.add("Tanh", g.add("Add", g.add("MatMul", x, "w"), "b")), "b")
    return g.add("Add", g.add("Reshape", g.add("Neg", g.add("Reshape", x, "folded")), "flat"), "v0")


def _softmax(g: Draft, x: str) -> str:
    """One product, and then softmaxes, any of which might be part of attention."""
    return g.add("Sin", g.add("Softmax", x if g.nodes else g.add("MatMul", x, "w")))


def _attention(g: Draft, x: str) -> str:
    scores = g.add("MatMul", g.add("Sin", x), g.add("Transpose", g.add("Cos", x)))
    return g.add("MatMul", g.add("Softmax", scores), g.add("Tanh", x))


def _fan(g: Draft, x: str) -> str:
    """Values that are all live at once: the sum at the end needs the last one first."""
    g.kept.insert(0, x := g.add("MatMul", x, "w"))
    return x


def _definitions(g: Draft, x: str) -> str:
    """Kernels and NumPy definitions in turn."""
    return g.add("Tanh", g.add("Asinh", x))


def _wide(g: Draft, x: str) -> str:
    """Branches side by side."""
    g.kept.append(g.add("Tanh", g.add("MatMul", x, _own_matrix(g))))
    return x


def _sizes(g: Draft, x: str) -> str:
    """The number of rows depends on data."""
    rows = g.add("Greater", g.add("ReduceMax", x, "one", keepdims=0), "low")
    return g.add("Tanh", g.add("Add", g.add("Compress", x, rows, axis=0), "b"))


def _weights(g: Draft, x: str) -> str:
    """Each layer also has weights of its own, which are folded."""
    return g.add("MatMul", _sizes(g, x), g.add("Transpose", _own_matrix(g)))


def _shapes(g: Draft, x: str) -> str:
    """Each layer also reads a size that is derived from the input's shape."""
    length = g.add("Cast", g.add("Shape", "v0", end=1), to=onnx.TensorProto.FLOAT)
    return g.add("Div", _sizes(g, x), g.add("Add", length, g.weight(np.full(1, len(g.nodes), "f"))))


def _live(g: Draft, x: str) -> str:
    """Each layer also leaves a value that stays live to the end."""
    g.kept.append(g.add("ReduceSum", x := _sizes(g, x)))
    return x


def _branches(g: Draft, x: str) -> str:
    bodies = {
        f"{name}_branch": _body([helper.make_node(operator, [x], [f"{x}{name}"])], [])
        for name, operator in (("then", "Tanh"), ("else", "Neg"))
    }
    return g.add("If", g.add("Greater", g.add("ReduceMax", x, keepdims=0), "low"), **bodies)


def _loops(g: Draft, x: str) -> str:
    index, going, carried = (f"{x}{name}" for name in ("index", "going", "carried"))
    steps = [("Identity", going), ("Tanh", carried)]
    nodes = [helper.make_node(operator, [name], [f"{name}_next"]) for operator, name in steps]
    return g.add(
        "Add", g.add("Loop", "two", "", x, body=_body(nodes, [index, going, carried])), "b"
    )


def _own_matrix(g: Draft) -> str:
    return g.weight(np.random.default_rng(len(g.nodes)).random((4, 4), np.float32))


def _body(nodes: list[onnx.NodeProto], inputs: list[str]) -> onnx.GraphProto:
    declare = helper.make_empty_tensor_value_info
    outputs = [declare(node.output[0]) for node in nodes]
    return helper.make_graph(nodes, "body", [*map(declare, inputs)], outputs)


LAYERS: dict[str, Callable[[Draft, str], str]] = {
    layer.__name__[1:]: layer
    for layer in (
        *(_plain, _softmax, _attention, _definitions, _wide, _fan),
        *(_sizes, _weights, _shapes, _live, _branches, _loops),
    )
}


def long_graph(kind: str, length: int) -> bytes:
    """Return a model that repeats one of the `LAYERS` until it has about `length` nodes."""
    draft, x = Draft(), "v0"
    while len(draft.nodes) + len(draft.kept) < length:
        x = LAYERS[kind](draft, x)
    for value in draft.kept:
        x = draft.add("Add", x, value)
    return serialised(draft.nodes, draft.weights, np.dtype(np.float32), 4)


def serialised(
    nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto], dtype: np.dtype[Any], width: int
) -> bytes:
    """Return a model from `v0`, of shape [n, `width`], to the last node's result."""
    x = helper.make_tensor_value_info("v0", helper.np_dtype_to_tensor_dtype(dtype), ["n", width])
    y = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    graph = helper.make_graph(nodes, "scale", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()
