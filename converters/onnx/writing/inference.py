"""The types that a file declares, which must hold for sizes of 0 too."""

from collections.abc import Sequence
from functools import reduce

from interp.ir.graph import Graph, Node
from interp.ir.types import UNKNOWN, TensorType, Type, join, without_contents
from interp.ops.registry import qualified_name
from interp.shapes.infer import infer_maybe_empty, maybe_empty

from .opsets import versions
from .schemas import find_schema, formal_pairs
from .types import only_type


class Inference:
    """The types of one node's results, and of its subgraphs' inputs."""

    def __init__(self, node: Node, inputs: Sequence[Type | None]) -> None:
        self._inputs = inputs
        self._calls: dict[Graph, list[Sequence[Type]]] = {}
        inferred = infer_maybe_empty(node.op, inputs, self._infer_body)
        self.results = inferred or _dtypes_by_schema(node, inputs)

    def body_inputs(self, body: Graph) -> list[Type]:
        """Return input types that cover every run of `body`."""
        calls = self._calls.get(body, [[UNKNOWN] * len(body.inputs)])
        joined = [without_contents(reduce(join, types)) for types in zip(*calls, strict=True)]
        return maybe_empty(joined, self._inputs)

    def _infer_body(self, body: Graph, inputs: Sequence[Type]) -> list[Type]:
        self._calls.setdefault(body, []).append(inputs)
        types = dict(zip(body.inputs, maybe_empty(inputs, self._inputs), strict=True))
        for node in body.nodes:
            given = [types.get(value, value.type) if value else None for value in node.inputs]
            types.update(zip(node.outputs, Inference(node, given).results, strict=False))
        return [types.get(value, value.type) for value in body.outputs]


def _dtypes_by_schema(node: Node, inputs: Sequence[Type | None]) -> list[Type]:
    """Return the dtypes that ONNX's schema implies, for when a shape rule lacks a rank."""
    schema = find_schema(qualified_name(node.op.domain, node.op.name), versions("")[-1])
    if schema is None:
        return [UNKNOWN] * len(node.outputs)
    bound: dict[str, Type] = {
        formal.type_str: type_.with_shape(None)
        for formal, type_ in formal_pairs(schema.inputs, inputs)
        if isinstance(type_, TensorType) and formal.is_homogeneous
    }
    return [
        bound.get(formal.type_str) or only_type(formal.types)
        for formal, _ in formal_pairs(schema.outputs, node.outputs)
    ]
