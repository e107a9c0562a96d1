"""The rules and the kernel that write new tokens into a KV cache, in place or into a copy."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.kernel import Address, Int64s, Size, copy_bytes, helper, kernel
from interp.backends.cpu.elementwise.kernel import zero_bytes
from interp.ir.dims import Dim, Shape, ceil_div, product
from interp.ir.dtypes import INT64
from interp.ir.graph import Node
from interp.ir.guards import assume_at_least
from interp.ops.layout.scatter import TensorScatter
from interp.program.calls import Call, named
from interp.program.copies import dense_copy, dense_indices, reshaped
from interp.program.rules import Update, has_elements
from interp.program.view import View

_TASK_BYTES = 1 << 16
TOKENS = 2
"""The axis of the tokens in [batch, heads, tokens, size]."""


def _overwriting(node: Node) -> Update:
    return Update(TOKENS, overwrites=True)


def _keeps_the_past(node: Node) -> bool:
    old, new = (value.tensor.shape[TOKENS] for value in (node.operands[0], node.outputs[0]))
    return has_elements(node.operands[1]) and assume_at_least(new, old)


@rule("interp::UpdateKVCache", accepts=_keeps_the_past, takes_empty=True, updates=_overwriting)
def _update_kv_cache(build: Builder, node: Node) -> View:
    length = node.operands[0].tensor.shape[TOKENS]
    stale = length if node.outputs[0] in build.in_place else 0
    starts = build.view(node.operands[2])
    return _write_tokens(build, node, TOKENS, starts, last_start=length, stale=stale)


def _scattering(node: Node) -> Update:
    return Update(node.op_as(TensorScatter).axis % node.operands[0].tensor.rank, overwrites=True)


@rule("TensorScatter", updates=_scattering)
def _tensor_scatter(build: Builder, node: Node) -> View:
    (cache, new, given), axis = node.padded_inputs(3), _scattering(node).axis
    length, added = (value.tensor.shape[axis] for value in (cache, new))
    zeros = build.constant(np.zeros((), INT64)).broadcast(cache.tensor.shape[:1])
    starts, wraps = (
        build.view(given) if given else zeros,
        node.op_as(TensorScatter).mode == "circular",
    )
    return _write_tokens(build, node, axis, starts, length - added, stale=length, wraps=wraps)


def _write_tokens(
    build: Builder,
    node: Node,
    axis: int,
    starts: View,
    last_start: Dim,
    stale: Dim,
    *,
    wraps: bool = False,
) -> View:
    """Write a node's new tokens over its past, and clear the later slots from `stale` on."""
    past, (value,) = node.operands[0], node.outputs
    if not (result := build.in_place.get(value)):
        result = build.empty(value.tensor.dtype, value.tensor.shape)
        if has_elements(past):
            old = build.view(past)
            build.compute(result.restrided(old.shape, result.strides), old)
    new = build.view(node.operands[1])
    new = reshaped(build, new, _by_tokens(new.shape, axis))
    new = new if new.is_adjacent(-1) else dense_copy(build, new)
    # The axes before the tokens are dense among themselves, and so are those after them.
    strides = result.strides[0], result.strides[axis - 1], result.strides[axis], new.dtype.itemsize
    cache = result.restrided(_by_tokens(result.shape, axis), strides)
    (batch, heads, slots, size), added = cache.shape, new.shape[TOKENS]
    token_bytes = size * new.dtype.itemsize
    pieces = ceil_div((added + slots - stale) * heads * token_bytes, _TASK_BYTES)
    arguments = CacheUpdate(
        Tokens.of(cache),
        Tokens.of(new),
        build.once(dense_indices, starts),
        last_start,
        stale,
        wraps,
        heads,
        token_bytes,
        pieces,
    )
    errors = (Call.of(_start_is_out_of_range, last_start),)
    build.launch(write_cache, arguments, batch * pieces, writes=[result], errors=errors)
    return result


def _by_tokens(shape: Shape, axis: int) -> Shape:
    return shape[0], product(shape[1:axis]), shape[axis], product(shape[axis + 1 :])


@named
def _start_is_out_of_range(last_start: int, start: int) -> str:
    return f"the write index {start} is outside [0, {last_start}]"


class Tokens(NamedTuple):
    """A tensor of [batch, heads, tokens, size], whose last axis is dense."""

    origin: Address
    row_stride: Size
    head_stride: Size
    token_stride: Size
    length: Size

    @staticmethod
    def of(x: View) -> "Tokens":
        return Tokens(x, x.strides[0], x.strides[1], x.strides[TOKENS], x.shape[TOKENS])


class CacheUpdate(NamedTuple):
    cache: Tokens
    new: Tokens
    starts: Int64s
    last_start: Size
    stale: Size
    """The slots before this one keep what they hold, unless a new token goes there."""
    wraps: Size
    """Whether the first slot follows the last, so that any start is allowed."""
    heads: Size
    token_bytes: Size
    pieces: Size
    """The tasks for each row of the batch."""


@kernel
def write_cache(a: CacheUpdate, task: int, scratch: int) -> int:
    """Write a share of one row's new tokens, and clear a share of the slots after them."""
    row, piece = divmod(task, a.pieces)
    start, slots = a.starts[row], a.cache.length
    if a.wraps:
        start %= slots
    elif not 0 <= start <= a.last_start:
        return int(start)
    end = start + a.new.length if a.wraps else min(start + a.new.length, slots)
    for slot in _share(start, end, piece, a.pieces):
        for head in range(a.heads):
            token = token_at(a.new, row, head, slot - start)
            copy_bytes(token_at(a.cache, row, head, slot % slots), token, a.token_bytes)
    for slot in _share(max(end, a.stale), slots, piece, a.pieces):
        for head in range(a.heads):
            zero_bytes(token_at(a.cache, row, head, slot), a.token_bytes)
    return 0


@helper
def _share(first: int, last: int, piece: int, pieces: int) -> range:
    count = last - first
    return range(first + count * piece // pieces, first + count * (piece + 1) // pieces)


@helper
def token_at(x: Tokens, row: int, head: int, index: int) -> int:
    return int(x.origin + row * x.row_stride + head * x.head_stride + index * x.token_stride)
