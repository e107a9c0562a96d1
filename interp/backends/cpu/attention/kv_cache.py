"""The rule and the kernel that write new tokens into a copy of a KV cache."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.kernel import Address, Int64s, Size, copy_bytes, elements, kernel
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.ir import dims
from interp.ir.graph import Node
from interp.program.copies import dense
from interp.program.view import View

_TASK_BYTES = 1 << 16


@rule("interp::UpdateKVCache")
def _update_kv_cache(build: Builder, node: Node) -> View:
    past, new, starts = (dense(build, build.view(value)) for value in node.operands[:3])
    result = build.empty(new.dtype, node.outputs[0].tensor.shape)
    batch, heads, _, size = result.shape
    token_size = size * new.dtype.itemsize
    room, kept, added = (view.shape[2] * token_size for view in (result, past, new))
    tasks = batch * heads * dims.ceil_div(room, _TASK_BYTES)
    arguments = CacheUpdate(result, past, new, room, kept, added, starts, token_size, heads)
    build.launch(write_cache, arguments, tasks, writes=[result])
    return result


class CacheUpdate(NamedTuple):
    """Three dense tensors, the bytes of one head of each, and where new tokens start."""

    result: Address
    past: Address
    new: Address
    result_size: Size
    past_size: Size
    new_size: Size
    starts: Int64s
    token_size: Size
    heads: Size


@kernel
def write_cache(a: CacheUpdate, task: int, scratch: int) -> int:
    """Fill a piece of one head with past tokens, then new ones, then zeros."""
    head, piece = divmod(task, ceil_div(a.result_size, _TASK_BYTES))
    first, last = piece * _TASK_BYTES, min((piece + 1) * _TASK_BYTES, a.result_size)
    start = a.starts[head // a.heads] * a.token_size
    past_end, new_end = min(max(start, first), last), min(max(start + a.new_size, first), last)
    result, new = a.result + head * a.result_size, a.new + head * a.new_size
    copy_bytes(result + first, a.past + head * a.past_size + first, past_end - first)
    copy_bytes(result + past_end, new + past_end - start, new_end - past_end)
    for i in range(new_end, last):
        elements(result, np.uint8)[i] = 0
    return 0
