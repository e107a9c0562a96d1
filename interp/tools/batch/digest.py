"""A digest of what a model computes, which is the same in every process."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass

import numpy as np

from interp.ir.dtypes import STRING
from interp.ir.graph import Graph, Value, with_subgraphs
from interp.ir.types import TensorType
from interp.ops.operator import Operator

_LENGTH = 16
_UNKNOWN_DIM = re.compile(r"\?\d+")
"""Each process numbers them in its own way."""


def digest_of(item: object) -> str:
    """Of a graph, an array, or lists and dicts of them."""
    digest = hashlib.sha256()
    for piece in _pieces(item):
        digest.update(piece)
    return digest.hexdigest()[:_LENGTH]


def digest_of_types(graph: Graph) -> str:
    """Return a digest of what `digest_of` leaves out: declared types, and structured attributes."""
    graphs = [*with_subgraphs(graph)]
    attributes = (x for g in graphs for node in g.nodes for x in node.op.set_attributes().values())
    structured = [x for x in attributes if isinstance(x, TensorType) or is_dataclass(x)]
    declared = [value.type for each in graphs for value in each.inputs]
    texts = (repr(x) for x in (*declared, *structured) if not isinstance(x, Graph))
    return digest_of([_UNKNOWN_DIM.sub("?", text) for text in texts])


def _pieces(item: object) -> Iterator[bytes | memoryview]:
    if isinstance(item, Graph):
        numbers = {value: number for number, value in enumerate(item.values())}
        nodes = [(n.op, [*map(numbers.get, (*n.inputs, *n.outputs))]) for n in item.nodes]  # type: ignore[arg-type]
        dtypes = [getattr(value.type, "dtype", None) for value in item.inputs]
        yield from _pieces([[*numbers], dtypes, nodes, [numbers[value] for value in item.outputs]])
    elif isinstance(item, Value):
        yield from _pieces([item.name, item.constant])
    elif isinstance(item, Operator):
        yield from _pieces([item.domain, item.name, item.set_attributes()])
    elif isinstance(item, np.ndarray):
        yield f"{item.dtype}{item.shape}".encode()
        is_text = item.dtype == STRING
        yield from _pieces(item.tolist()) if is_text else [item.ravel().view(np.uint8).data]
    elif isinstance(item, Mapping | list | tuple):
        yield b"%d[" % len(item)
        for each in sorted(item.items(), key=_key) if isinstance(item, Mapping) else item:
            yield from _pieces(each)
    else:
        # Other objects print addresses, or the numbers that a process gives to unknown dims.
        is_plain = isinstance(item, str | bytes | int | float | np.generic | np.dtype | None)
        yield ascii(item if is_plain else type(item).__name__).encode() + b"\0"


def _key(pair: tuple[object, object]) -> str:
    return str(pair[0])
