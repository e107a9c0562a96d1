"""ScatterND without a reduction, and the scatter-add that is Gather's gradient."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.emit import Code, Microkernel
from interp.backends.cpu.codegen.kernel import Address, Int64s, Size, elements, helper, kernel
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.block import column_spans
from interp.backends.cpu.elementwise.kernel import zero_bytes
from interp.backends.cpu.elementwise.tiling import launch_blockwise
from interp.backends.cpu.gemm.kernel import partition
from interp.backends.cpu.indexing.gather import flat_indices, index_error, status_of
from interp.ir.dims import minimum, product
from interp.ir.dtypes import FLOAT32, DType
from interp.ir.graph import Node
from interp.ops.layout.gather_gradient import GatherGradient
from interp.ops.layout.scatter import ScatterND
from interp.program.calls import Call
from interp.program.copies import dense, dense_copy, dense_indices, reshaped
from interp.program.rules import has_plain_indices
from interp.program.view import View


def _overwrites(node: Node) -> bool:
    return node.op_as(ScatterND).reduction == "none" and has_plain_indices(node)


@rule("ScatterND", accepts=_overwrites)
def _scatter_nd(build: Builder, node: Node) -> View:
    x, indices, updates = map(build.view, node.operands)
    rows = flat_indices(build, x, indices)
    result = dense_copy(build, x)
    shape = (rows.size, inner := product(x.shape[build.typical(indices.shape[-1]) :]))
    updates, size = dense(build, updates), x.dtype.itemsize
    # Not `reshaped`: the microkernel needs the true stride even of a single row.
    views = [
        result.restrided(shape, (0, size)),
        updates.restrided(shape, (inner * size, size)),
        reshaped(build, rows, (rows.size, 1)).broadcast(shape),
    ]
    microkernel = ScatterRows(np.dtype(f"u{size}"), has_one_column=inner == 1)
    launch_blockwise(build, microkernel, views, whole_columns=True, writes=[result])
    return result


class ScatterRows(Microkernel):
    """A copy of each source row to the result row that its index names. The last one wins.

    The operands are the result's first row, the source and the indices.
    """

    bits: DType
    has_one_column: bool

    def emit(self, code: Code, origins: Num, strides: Num, _: Num, rows: Num, columns: Num) -> None:
        result, source, indices = (code.word(origins, i) for i in range(3))
        stride = code.word(strides, 1)
        for row in code.range(0, rows):
            target = result + code.word(indices, row) * stride
            for span in column_spans(code, columns, self.has_one_column):
                span.store(span.load(source + row * stride, self.bits), target)


def _gathers_floats(node: Node) -> bool:
    return node.operands[0].tensor.dtype == FLOAT32 and has_plain_indices(node)


@rule("interp::GatherGradient", accepts=_gathers_floats)
def _gather_gradient(build: Builder, node: Node) -> View:
    grad, indices = map(build.view, node.operands[:2])
    result = build.empty(FLOAT32, node.outputs[0].tensor.shape)
    axis = node.op_as(GatherGradient).axis % result.rank
    size, length = result.shape[axis], product(result.shape[axis + 1 :])
    parts = minimum(size, 4 * build.target.threads)
    grad, indices = dense(build, grad), dense_indices(build, indices)
    arguments = ScatterAddArguments(result, grad, indices, size, indices.size, length, parts)
    tasks, scratch = product(result.shape[:axis]) * parts, 8 * (length + indices.size + size)
    errors = (Call.of(index_error, size),)
    build.launch(scatter_add, arguments, tasks, scratch=scratch, writes=[result], errors=errors)
    return result


class ScatterAddArguments(NamedTuple):
    """A scatter from [outer, count, length] to [outer, size, length]. Tasks split `size`."""

    result: Address
    source: Address
    indices: Int64s
    size: Size
    count: Size
    length: Size
    parts: Size


@kernel
def scatter_add(s: ScatterAddArguments, task: int, scratch: int) -> int:
    """Fill one task's rows: link the positions that name a row, and sum that list in float64.

    Scratch memory has a word for each element of a row, each position and each of the task's rows.
    """
    outer, part = divmod(task, s.parts)
    top, bottom = partition(s.size, s.parts, part)
    source = s.source + 4 * outer * s.count * s.length
    links = elements(scratch + 8 * s.length, np.int64)
    heads = elements(scratch + 8 * (s.length + s.count), np.int64)
    for row in range(bottom - top):
        heads[row] = -1
    for position in range(s.count):
        index = s.indices[position]
        if not -s.size <= index < s.size:
            return status_of(index)
        index += s.size if index < 0 else 0
        if top <= index < bottom:
            links[position], heads[index - top] = heads[index - top], position
    for row in range(top, bottom):
        result = s.result + 4 * (outer * s.size + row) * s.length
        if heads[row - top] < 0:
            zero_bytes(result, 4 * s.length)
        else:
            _sum_list(result, source, s.length, heads[row - top], links, scratch)
    return 0


@helper
def _sum_list(to: int, source: int, length: int, position: int, links: Int64s, acc: int) -> None:
    result, total = elements(to, np.float32), elements(acc, np.float64)
    for i in range(length):
        total[i] = 0
    while position >= 0:
        row = elements(source + 4 * position * length, np.float32)
        for i in range(length):
            total[i] += row[i]
        position = links[position]
    for i in range(length):
        result[i] = total[i]
