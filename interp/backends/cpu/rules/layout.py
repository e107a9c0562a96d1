"""Operators that move elements. Most only make another view of the same memory."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.kernels.gather import Gathering, gather, index_of
from interp.backends.cpu.rule import has_elements, rule
from interp.backends.cpu.sweeps import compute, dense, dense_indices, reshaped
from interp.backends.cpu.view import View
from interp.ir.conditions import assume_equal
from interp.ir.dims import Dim, ceil_div, evaluate, product
from interp.ir.dtypes import INT32, INT64
from interp.ir.graph import Node
from interp.ops.layout.gather import Gather, single_index
from interp.ops.layout.reshape import Transpose
from interp.ops.layout.slicing import Concat, Slice
from interp.runtime.backend import Sizes

_GATHERED_PER_TASK = 1 << 15
_FAR_STEP = 1 << 24
"""A longer one is rarely taken even once, and its stride might not fit a word."""


def _types(node: Node) -> list[Any]:
    return [value and value.type for value in node.inputs]


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze", takes_empty=True)
def _reshape(build: Builder, node: Node) -> View:
    return reshaped(build, build.view(node.operands[0]), node.outputs[0].tensor.shape)


@rule("Transpose")
def _transpose(build: Builder, node: Node) -> View:
    x = build.view(node.operands[0])
    return x.transposed(node.op_as(Transpose).order(x.rank))


@rule("Expand", takes_empty=True)
def _expand(build: Builder, node: Node) -> View:
    return build.view(node.operands[0]).broadcast(node.outputs[0].tensor.shape)


@rule("Slice", takes_empty=True)
def _slice(build: Builder, node: Node) -> View:
    x = build.view(node.operands[0])
    for axis, span in node.op_as(Slice).spans(*_types(node)).items():
        assert span
        is_single = span.length == 1 or (
            abs(span.step) > _FAR_STEP and assume_equal(span.length, 1) is not None
        )
        x = x.narrowed(axis, span.start, span.length, 1 if is_single else span.step)
    return x


@rule("Concat", takes_empty=True)
def _concat(build: Builder, node: Node) -> View:
    axis = node.op_as(Concat).axis
    parts = [build.view(value) for value in node.operands if has_elements(value)]
    result = build.empty_for(node.outputs[0], like=parts)
    starts = accumulate((part.shape[axis] for part in parts), initial=0)
    for part, start in zip(parts, starts, strict=False):
        compute(build, result.narrowed(axis, start, part.shape[axis]), part)
    return result


@rule("Gather", accepts=lambda node: node.operands[1].tensor.dtype in (INT32, INT64))
def _gather(build: Builder, node: Node) -> View:
    x, indices = map(build.view, node.operands)
    axis, shape = node.op_as(Gather).axis % x.rank, node.outputs[0].tensor.shape
    size = x.shape[axis]
    if (index := single_index(node.operands[1].tensor, size)) is not None:
        return reshaped(build, x.narrowed(axis, index, 1), shape)
    result = build.empty(x.dtype, shape)
    slice_bytes = product(x.shape[axis + 1 :]) * x.dtype.itemsize
    slices = product(x.shape[:axis]) * indices.size
    per_task = ceil_div(_GATHERED_PER_TASK, slice_bytes + 16)
    arguments = Gathering(
        result,
        dense(build, x),
        dense_indices(build, indices),
        size,
        indices.size,
        slice_bytes,
        slices,
        per_task,
    )
    build.launch(gather, arguments, ceil_div(slices, per_task), explain=index_error(size))
    return result


def index_error(size: Dim) -> Callable[[int, Sizes], str]:
    def explain(status: int, sizes: Sizes) -> str:
        limit = evaluate(size, sizes)
        return f"the index {index_of(status)} is outside [{-limit}, {limit - 1}]"

    return explain


@rule("interp::Dims")
def _dims(build: Builder, node: Node) -> View:
    type_ = node.outputs[0].tensor
    dims: list[Any] = type_.as_dims()
    return build.sized(
        type_.dtype, type_.shape, lambda sizes: np.array([evaluate(d, sizes) for d in dims])
    )


@rule("Range", accepts=lambda node: node.outputs[0].tensor.dtype in (INT32, INT64))
def _range(build: Builder, node: Node) -> View:
    """Its length is known, so its bounds are dims."""
    type_ = node.outputs[0].tensor
    start, _, step = (value.tensor.as_shape()[0] for value in node.operands)

    def make(sizes: Sizes) -> Any:
        first, stride, count = (evaluate(dim, sizes) for dim in (start, step, type_.size))
        return first + stride * np.arange(count)

    return build.sized(type_.dtype, type_.shape, make)
