"""A digest of what a model computes, which is the same in every process."""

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
"""Each process numbers them in its own way."""
LOOP_RANKS = {"counter_rank", "condition_rank"}


def digest_of(item: object, *, as_earlier: bool = False) -> str:
    """Return the digest of a graph, an array, or lists and dicts of them.

    `as_earlier` gives the one in the folders of earlier versions. It leaves out declared shapes,
    structured attributes and `LOOP_RANKS`.
    """
    digest = hashlib.sha256()
    for piece in _pieces(item, as_earlier):
        digest.update(piece)
    return digest.hexdigest()[:_LENGTH]


def _pieces(item: object, as_earlier: bool) -> Iterator[bytes | memoryview]:
    item = _contents(item, as_earlier)
    if isinstance(item, np.ndarray):
        yield f"{item.dtype}{item.shape}".encode()
        if item.dtype == STRING:
            yield from _pieces(item.tolist(), as_earlier)
        else:
            yield item.ravel().view(np.uint8).data
    elif isinstance(item, Mapping | list | tuple):
        yield b"%d[" % len(item)
        for each in sorted(item.items(), key=_key) if isinstance(item, Mapping) else item:
            yield from _pieces(each, as_earlier)
    else:
        # Other objects print addresses.
        is_plain = isinstance(item, str | bytes | int | float | np.generic | np.dtype | None)
        yield ascii(item if is_plain else type(item).__name__).encode() + b"\0"


def _contents(item: object, as_earlier: bool) -> object:
    """Return what decides the meaning of one of the IR's objects, or else `item` itself."""
    if isinstance(item, Graph):
        numbers = {value: number for number, value in enumerate(item.values())}
        nodes = [(n.op, [*map(numbers.get, (*n.inputs, *n.outputs))]) for n in item.nodes]  # type: ignore[arg-type]
        types = [getattr(v.type, "dtype", None) if as_earlier else v.type for v in item.inputs]
        return [[*numbers], types, nodes, [numbers[value] for value in item.outputs]]
    if isinstance(item, Value):
        return [item.name, item.constant]
    if isinstance(item, Operator):
        left_out = LOOP_RANKS if as_earlier and item.name == "Loop" else ()
        attributes = {k: v for k, v in item.set_attributes().items() if k not in left_out}
        return [item.domain, item.name, attributes]
    if isinstance(item, TensorType | Expr) and not as_earlier:
        return _UNKNOWN_DIM.sub("?", repr(item))
    if is_dataclass(item) and not as_earlier:
        return [type(item).__name__, *(getattr(item, field.name) for field in fields(item))]
    return item


def _key(pair: tuple[object, object]) -> str:
    return str(pair[0])
