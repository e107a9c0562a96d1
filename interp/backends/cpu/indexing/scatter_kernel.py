"""Gradients that are added up at places which data picks. Each task owns the places it writes."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.kernel import (
    Address,
    Floats,
    Int64s,
    Size,
    elements,
    helper,
    kernel,
)
from interp.backends.cpu.gemm.kernel import (
    partition,
)
from interp.backends.cpu.indexing.gather import index_error
from interp.backends.cpu.indexing.gather_kernel import status_of
from interp.ir.dims import minimum, product
from interp.ir.dtypes import FLOAT32, INT32, INT64
from interp.ir.graph import Node
from interp.ops.layout.gather_gradient import GatherGradient
from interp.program.calls import Call
from interp.program.copies import dense, dense_indices
from interp.program.view import View


@helper
def _clear(values: Floats, count: int) -> None:
    for i in range(count):
        values[i] = 0


class Scattering(NamedTuple):
    """From [outer, count, length] to [outer, size, length], whose `size` is cut into `bands`."""

    result: Address
    source: Address
    indices: Int64s
    size: Size
    count: Size
    length: Size
    bands: Size


@kernel
def scatter_add(s: Scattering, task: int, scratch: int) -> int:
    """Link the positions that name each row into a list, and sum each list in float64.

    Scratch memory has a word for each element of a row, each position and each row of the band.
    """
    outer, band = divmod(task, s.bands)
    top, bottom = partition(s.size, s.bands, band)
    source = s.source + 4 * outer * s.count * s.length
    following = elements(scratch + 8 * s.length, np.int64)
    firsts = elements(scratch + 8 * (s.length + s.count), np.int64)
    for row in range(bottom - top):
        firsts[row] = -1
    for position in range(s.count):
        index = s.indices[position]
        if not -s.size <= index < s.size:
            return status_of(index)
        index += s.size if index < 0 else 0
        if top <= index < bottom:
            following[position], firsts[index - top] = firsts[index - top], position
    for row in range(top, bottom):
        result = elements(s.result + 4 * (outer * s.size + row) * s.length, np.float32)
        if firsts[row - top] < 0:
            _clear(result, s.length)
        else:
            _sum_list(result, source, s.length, firsts[row - top], following, scratch)
    return 0


@helper
def _sum_list(
    result: Floats, source: int, length: int, position: int, following: Int64s, scratch: int
) -> None:
    total = elements(scratch, np.float64)
    for i in range(length):
        total[i] = 0
    while position >= 0:
        part = elements(source + 4 * position * length, np.float32)
        for i in range(length):
            total[i] += part[i]
        position = following[position]
    for i in range(length):
        result[i] = total[i]


def _gathers_floats(node: Node) -> bool:
    grad, indices, _ = (value.tensor for value in node.operands)
    return grad.dtype == FLOAT32 and indices.dtype in (INT32, INT64)


@rule("interp::GatherGradient", accepts=_gathers_floats)
def _gather_gradient(build: Builder, node: Node) -> View:
    grad, indices = map(build.view, node.operands[:2])
    result = build.empty(FLOAT32, node.outputs[0].tensor.shape)
    axis = node.op_as(GatherGradient).axis % result.rank
    size, length = result.shape[axis], product(result.shape[axis + 1 :])
    bands = minimum(size, 4 * build.target.threads)
    arguments = Scattering(
        result, dense(build, grad), dense_indices(build, indices), size, indices.size, length, bands
    )
    tasks, scratch = product(result.shape[:axis]) * bands, 8 * (length + indices.size + size)
    build.launch(
        scatter_add,
        arguments,
        tasks,
        scratch=scratch,
        writes=[result],
        errors=(Call.of(index_error, size),),
    )
    return result
