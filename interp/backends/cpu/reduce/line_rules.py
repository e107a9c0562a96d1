"""Softmax and normalisation."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.emit import Microkernel
from interp.backends.cpu.elementwise.block import OperandLayout
from interp.backends.cpu.elementwise.tiling import as_matrices, launch_blockwise, layouts_of
from interp.backends.cpu.reduce.lines import LogSoftmax, Normalize, Softmax
from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.ops.nn.normalization import TrailingNormalization
from interp.ops.nn.softmax import AlongAxis
from interp.program.copies import reshaped
from interp.program.rules import is_float32
from interp.program.steps import overwritable
from interp.program.view import View


def as_lines(build: Builder, x: View, kept: Sequence[int], along: Sequence[int]) -> View:
    """As [*kept, line]."""
    shape = [*(x.shape[axis] for axis in kept), product(x.shape[axis] for axis in along)]
    return reshaped(build, x.transposed([*kept, *along]), shape)


def _map_lines(
    build: Builder,
    microkernel: Callable[[tuple[OperandLayout, ...]], Microkernel],
    along: Sequence[int],
    x: View,
    *others: View,
) -> View:
    """A result of the shape of `x`, laid out with its lines last."""
    kept = [axis for axis in build.order(x) if axis not in along]
    result = build.empty(FLOAT32, x.shape, [*kept, *along])
    lines = [as_lines(build, view.broadcast(x.shape), kept, along) for view in (result, x, *others)]
    views = as_matrices(lines, keep=1)
    in_place = overwritable(views[0], views[1:])
    launch_blockwise(
        build, microkernel(layouts_of(views)), views, cost=4, whole_rows=True, in_place=in_place
    )
    return result


@rule("Softmax", "LogSoftmax", accepts=is_float32)
def _softmax(build: Builder, node: Node) -> View:
    x = build.view(node.operands[0])
    microkernel = Softmax if node.op.name == "Softmax" else LogSoftmax
    return _map_lines(build, microkernel, [node.op_as(AlongAxis).axis % x.rank], x)


@rule("LayerNormalization", "RMSNormalization", accepts=is_float32)
def _normalization(build: Builder, node: Node) -> View:
    x, *parameters = map(build.view, node.operands)
    op = node.op_as(TrailingNormalization)
    microkernel = partial(Normalize, centered=op.name == "LayerNormalization")
    epsilon = build.constant(np.array(op.epsilon, FLOAT32))
    return _map_lines(build, microkernel, range(op.axis % x.rank, x.rank), x, epsilon, *parameters)
