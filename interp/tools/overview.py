"""What a model consists of."""

from collections.abc import Mapping
from typing import Any

from interp.ir.dims import substitute
from interp.ir.dtypes import STRING, Array, bit_width
from interp.model import Model, ValueInfo
from interp.tools.feeds import require_symbols
from interp.tools.summary import describe_type


def overview(model: Model, dims: Mapping[str, int], *, nodes: bool = False) -> dict[str, Any]:
    """Facts about the file, with types for the sizes in `dims`. `nodes` adds every node's."""
    require_symbols(model, dims)
    source = model.source
    inputs, outputs = model.inputs, model.outputs
    types = _infer(model, dims) if dims or nodes else {}
    if dims:
        inputs, outputs = ([types[info.name] for info in each] for each in (inputs, outputs))
    weights = [value.constant for value in source.weights if value.constant is not None]
    found = {
        "format": source.format,
        "opsets": {domain or "ai.onnx": version for domain, version in source.opsets.items()},
        "metadata": source.metadata,
        "inputs": [_described(info) for info in inputs],
        "outputs": [_described(info) for info in outputs],
        "parameters": sum(array.size for array in weights),
        "weight_bytes": sum(map(_stored_bytes, weights)),
        "node_count": source.operator_counts.total(),
        "operators": dict(source.operator_counts.most_common()),
    }
    return found | {"nodes": _nodes(model, types)} if nodes else found


def _infer(model: Model, dims: Mapping[str, int]) -> dict[str, ValueInfo]:
    return model.infer_shapes(
        {
            info.name: tuple(substitute(dim, dims) for dim in info.shape)
            for info in model.inputs
            if info.shape is not None
        }
    )


def _nodes(model: Model, types: Mapping[str, ValueInfo]) -> list[dict[str, Any]]:
    """The file's own nodes: those that an upgrade adds have no named result."""
    return [
        {
            "name": node.name,
            "operator": node.labels[0].partition(" ")[0],
            "inputs": [value.name for value in node.operands if value.name],
            "outputs": [_described(types[value.name]) for value in node.outputs if value.name],
        }
        for node in model.source.graph.nodes
        if any(value.name for value in node.outputs)
    ]


def _described(info: ValueInfo) -> dict[str, Any]:
    return {"name": info.name} | describe_type(info.type)


def _stored_bytes(array: Array) -> int:
    if array.dtype == STRING:
        return sum(len(text.encode(errors="surrogateescape")) for text in array.flat)
    return (array.size * bit_width(array.dtype) + 7) // 8
