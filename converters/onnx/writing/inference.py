"""Types that hold for sizes of 0 too.

A symbol stands for a size of at least 1, and a plan is made again for a 0. A file gets no second
chance, so here each size is a symbol less 1, and nothing is concluded that 0 would disprove.
"""

from collections.abc import Sequence
from functools import reduce

from interp.ir.dims import substitute, symbol
from interp.ir.errors import InputError, ShapeError
from interp.ir.graph import Graph, Node
from interp.ir.types import UNKNOWN, TensorType, Type, bound_symbols, join, without_contents
from interp.ops.operator import Operator
from interp.ops.registry import qualified_name
from interp.ops.semantics import infer_contents, infer_types

from .opsets import versions
from .schemas import find_schema, formal_pairs
from .types import only_type


def maybe_empty(types: Sequence[Type], known: Sequence[Type | None] = ()) -> list[Type]:
    """`types` in which each symbol that is not one of the `known` types may be 0."""
    new = frozenset().union(*map(bound_symbols, types))
    if new := new and new.difference(*map(bound_symbols, known)):
        lowered = {name: symbol(name) - 1 for name in new}
        return [
            t.with_shape(substitute(dim, lowered) for dim in t.shape)
            if isinstance(t, TensorType) and t.dims and new & bound_symbols(t)
            else t
            for t in types
        ]
    return list(types)


class Inference:
    """The types of one node's results, and of its subgraphs' inputs."""

    def __init__(self, node: Node, inputs: Sequence[Type | None]) -> None:
        self._inputs = inputs
        self._calls: dict[Graph, list[Sequence[Type]]] = {}
        self.results = self._infer(node.op) or _dtypes_by_schema(node, inputs)

    def _infer(self, op: Operator) -> list[Type] | None:
        try:
            types = infer_types(op, self._inputs, self._infer_body)
            types = types and maybe_empty(types, self._inputs)
            return types and infer_contents(op, self._inputs, types, fold=False)
        except (InputError, ShapeError):  # It is in a subgraph that may never have to run.
            return None

    def body_inputs(self, body: Graph) -> list[Type]:
        """Types that cover every run of `body`."""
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
    """A shape rule that needs an unknown rank says nothing, but a file must declare dtypes."""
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
