"""Reading slices by index."""

from typing import NamedTuple

from interp.backends.cpu.codegen.kernel import Address, Int64s, Size, copy_bytes, helper, kernel


class Gathering(NamedTuple):
    """From [outer, size, slice] to [outer, count, slice]."""

    result: Address
    source: Address
    indices: Int64s
    size: Size
    count: Size
    slice_bytes: Size
    slices: Size
    slices_per_task: Size


@helper
def status_of(index: int) -> int:
    """The status, never 0, by which a kernel refuses an index."""
    return index if index < 0 else min(index, 2**63 - 2) + 1


def index_of(status: int) -> int:
    """The opposite of `status_of`."""
    return status - 1 if status > 0 else status


@kernel
def gather(g: Gathering, task: int, scratch: int) -> int:
    first = task * g.slices_per_task
    outer, position = divmod(first, g.count)
    for i in range(first, min(first + g.slices_per_task, g.slices)):
        index = g.indices[position]
        if not -g.size <= index < g.size:
            return status_of(index)
        j = outer * g.size + (index + g.size if index < 0 else index)
        if g.slice_bytes == 4:
            copy_bytes(g.result + 4 * i, g.source + 4 * j, 4)
        else:
            copy_bytes(g.result + g.slice_bytes * i, g.source + g.slice_bytes * j, g.slice_bytes)
        outer, position = (outer, position + 1) if position + 1 < g.count else (outer + 1, 0)
    return 0
