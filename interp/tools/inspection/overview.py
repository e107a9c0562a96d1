"""Counts of what a model's file holds."""

from typing import Any

from interp.formats.source import Source
from interp.ir.dtypes import STRING, Array, bit_width
from interp.tools.units import show_bytes


def overview(source: Source) -> dict[str, Any]:
    weights = [value.constant for value in source.weights if value.constant is not None]
    return {
        "format": source.format,
        "opsets": {domain or "ai.onnx": version for domain, version in source.opsets.items()},
        "metadata": source.metadata,
        "parameters": sum(array.size for array in weights),
        "weight_bytes": sum(map(_stored_bytes, weights)),
        "node_count": source.operator_counts.total(),
        "operators": dict(source.operator_counts.most_common()),
    }


def facts_of(source: Source) -> dict[str, str]:
    found = overview(source)
    opsets = ", ".join(f"{domain} {version}" for domain, version in found["opsets"].items())
    return {
        "Format": found["format"] + f" ({opsets})" * bool(opsets),
        "Nodes": f"{found['node_count']:,}",
        "Parameters": f"{found['parameters']:,} ({show_bytes(found['weight_bytes'])})",
    }


def _stored_bytes(array: Array) -> int:
    if array.dtype == STRING:
        return sum(len(text.encode(errors="surrogateescape")) for text in array.flat)
    return (array.size * bit_width(array.dtype) + 7) // 8
