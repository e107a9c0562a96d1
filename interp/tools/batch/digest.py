"""Digests of models and values, the same in every process. A job's folder stores them."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass

import numpy as np

from interp.ir.dims import Expr
from interp.ir.dtypes import STRING
from interp.ir.graph import Graph, Value
from interp.ir.types import TensorType
from interp.ops.operator import Operator

_LENGTH = 16
_UNKNOWN_DIM = re.compile(r"\?\d+")
"""The name of a data-dependent dim, which each process numbers in its own way."""
PLAIN = str | bytes | int | float | np.generic | np.dtype | None
LOOP_RANKS = {"counter_rank", "condition_rank"}


def digest_of(item: object, *, legacy: bool = False) -> str:
    """Return the digest of a graph, an array, or lists and dicts of them.

    `legacy` gives the one in the folders of earlier versions. It leaves out declared shapes,
    structured attributes and `LOOP_RANKS`.
    """
    digest = hashlib.sha256()
    for piece in _pieces(item, legacy):
        digest.update(piece)
    return digest.hexdigest()[:_LENGTH]


def _pieces(item: object, legacy: bool) -> Iterator[bytes | memoryview]:
    item = _contents(item, legacy)
    if isinstance(item, np.ndarray):
        yield f"{item.dtype}{item.shape}".encode()
        if item.dtype == STRING:
            yield from _pieces(item.tolist(), legacy)
        else:
            yield item.ravel().view(np.uint8).data
    elif isinstance(item, Mapping | list | tuple):
        yield b"%d[" % len(item)
        if isinstance(item, Mapping):
            item = sorted(item.items(), key=lambda pair: str(pair[0]))
        for each in item:
            yield from _pieces(each, legacy)
    else:
        # Other objects print addresses.
        yield ascii(item if isinstance(item, PLAIN) else type(item).__name__).encode() + b"\0"


def _contents(item: object, legacy: bool) -> object:
    """Return what decides the meaning of one of the IR's objects, or else `item` itself."""
    if isinstance(item, Graph):
        numbers = {value: number for number, value in enumerate(item.values())}
        nodes = [(n.op, [*map(numbers.get, (*n.inputs, *n.outputs))]) for n in item.nodes]  # type: ignore[arg-type]
        types = [getattr(v.type, "dtype", None) if legacy else v.type for v in item.inputs]
        return [[*numbers], types, nodes, [numbers[value] for value in item.outputs]]
    if isinstance(item, Value):
        return [item.name, item.constant]
    if isinstance(item, Operator):
        left_out = LOOP_RANKS if legacy and item.name == "Loop" else ()
        attributes = {k: v for k, v in item.set_attributes().items() if k not in left_out}
        return [item.domain, item.name, attributes]
    if isinstance(item, TensorType | Expr) and not legacy:
        return _UNKNOWN_DIM.sub("?", repr(item))
    if is_dataclass(item) and not legacy:
        return [type(item).__name__, *(getattr(item, field.name) for field in fields(item))]
    return item
