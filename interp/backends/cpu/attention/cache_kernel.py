"""The kernel that writes new tokens into a copy of a cache."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import Address, Int64s, Size, copy_bytes, elements, kernel
from interp.backends.cpu.elementwise.kernel import ceil_div

TASK_BYTES = 1 << 16


class Writing(NamedTuple):
    """The three tensors are dense. Their sizes are the bytes of one head."""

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
def write_cache(w: Writing, task: int, scratch: int) -> int:
    """A task fills a piece of one head."""
    head, piece = divmod(task, ceil_div(w.result_size, TASK_BYTES))
    first, last = piece * TASK_BYTES, min((piece + 1) * TASK_BYTES, w.result_size)
    start = w.starts[head // w.heads] * w.token_size
    past_end, new_end = min(max(start, first), last), min(max(start + w.new_size, first), last)
    result, new = w.result + head * w.result_size, w.new + head * w.new_size
    copy_bytes(result + first, w.past + head * w.past_size + first, past_end - first)
    copy_bytes(result + past_end, new + past_end - start, new_end - past_end)
    for i in range(new_end, last):
        elements(result, np.uint8)[i] = 0
    return 0
