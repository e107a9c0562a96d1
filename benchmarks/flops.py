"""The arithmetic that a model asks for, from its inferred shapes."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import onnx

import interp
from models.inputs import Feeds

_Shape: TypeAlias = tuple[int, ...]

_MULTIPLY_ADDS: dict[str, Callable[[_Shape, _Shape, _Shape], int]] = {
    "Conv": lambda x, w, y: math.prod(y + w[1:]),
    "ConvTranspose": lambda x, w, y: math.prod(x + w[1:]),
    "Gemm": lambda a, b, y: math.prod(a) * y[1],
    "MatMul": lambda a, b, y: math.prod(y) * a[-1],
    "MatMulInteger": lambda a, b, y: math.prod(y) * a[-1],
}


def count_flops(path: Path, calls: list[Feeds]) -> int | None:
    """Two operations for each multiply-add of the matrix products and convolutions in `calls`.

    None if their sizes depend on data, or if the main graph has none.
    """
    graph = onnx.load(path, load_external_data=False).graph
    products = [node for node in graph.node if node.op_type in _MULTIPLY_ADDS]
    model = interp.load(path, optimize=False)
    total = 0
    for feeds in calls:
        inferred = model.infer_shapes(feeds)
        for node in products:
            shapes: list[Any] = [inferred[name].shape for name in (*node.input[:2], *node.output)]
            if not all(map(_is_static, shapes)):
                return None
            total += 2 * _MULTIPLY_ADDS[node.op_type](*shapes)
    return total or None


def _is_static(shape: tuple[object, ...] | None) -> bool:
    return shape is not None and all(isinstance(dim, int) for dim in shape)
