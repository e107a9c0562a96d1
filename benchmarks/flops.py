"""The arithmetic that a model asks for, from its inferred shapes."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import interp
from interp.ir.types import type_of
from interp.shapes.infer import infer_graph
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
    graph = interp.load(path, optimize=False).source.graph
    products = [node for node in graph.nodes if node.op.name in _MULTIPLY_ADDS]
    total = 0
    for feeds in calls:
        given = [type_of(feeds[v.name]) if v.name in feeds else v.type for v in graph.inputs]
        types = infer_graph(graph, given)
        for node in products:
            values = (*node.operands[:2], *node.outputs)
            shapes: list[Any] = [getattr(types.get(v, v.type), "dims", None) for v in values]
            if not all(map(_is_static, shapes)):
                return None
            total += 2 * _MULTIPLY_ADDS[node.op.name](*shapes)
    return total or None


def _is_static(shape: tuple[object, ...] | None) -> bool:
    return shape is not None and all(isinstance(dim, int) for dim in shape)
