"""Caches of keys and values."""

from interp.backends.cpu.attention.cache_kernel import TASK_BYTES, Writing, write_cache
from interp.backends.cpu.builder import Builder, rule
from interp.ir.dims import ceil_div
from interp.ir.graph import Node
from interp.program.copies import dense
from interp.program.view import View


@rule("interp::UpdateKVCache")
def _written_cache(build: Builder, node: Node) -> View:
    past, new, starts = (dense(build, build.view(value)) for value in node.operands[:3])
    result = build.empty(new.dtype, node.outputs[0].tensor.shape)
    batch, heads, _, size = result.shape
    token_size = size * new.dtype.itemsize
    room, kept, added = (view.shape[2] * token_size for view in (result, past, new))
    arguments = Writing(result, past, new, room, kept, added, starts, token_size, heads)
    build.launch(
        write_cache, arguments, batch * heads * ceil_div(room, TASK_BYTES), writes=[result]
    )
    return result
