"""Softmax and normalisation."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Routine
from interp.backends.cpu.launches.sweeps import as_matrices, launch_sweep, slots_of
from interp.backends.cpu.routines.block import Slot
from interp.backends.cpu.routines.lines import LogSoftmax, Normalize, Softmax
from interp.backends.cpu.rule import rule
from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.lowering.copies import reshaped
from interp.lowering.expressions import allow_in_place
from interp.lowering.rules import is_float32
from interp.lowering.view import View
from interp.ops.nn.normalization import TrailingNormalization
from interp.ops.nn.softmax import AlongAxis


def as_lines(build: Builder, x: View, kept: Sequence[int], along: Sequence[int]) -> View:
    """As [*kept, line]."""
    shape = [*(x.shape[axis] for axis in kept), product(x.shape[axis] for axis in along)]
    return reshaped(build, x.transposed([*kept, *along]), shape)


def _map_lines(
    build: Builder,
    routine: Callable[[tuple[Slot, ...]], Routine],
    along: Sequence[int],
    x: View,
    *others: View,
) -> View:
    """A result of the shape of `x`, laid out with its lines last."""
    kept = [axis for axis in build.order(x) if axis not in along]
    result = build.empty(FLOAT32, x.shape, [*kept, *along])
    lines = [as_lines(build, view.broadcast(x.shape), kept, along) for view in (result, x, *others)]
    views = as_matrices(lines, keep=1)
    allow_in_place(views[0], views[1:])
    launch_sweep(build, routine(slots_of(views)), views, cost=4, whole_rows=True)
    return result


@rule("Softmax", "LogSoftmax", accepts=is_float32)
def _softmax(build: Builder, node: Node) -> View:
    x = build.view(node.operands[0])
    routine = Softmax if node.op.name == "Softmax" else LogSoftmax
    return _map_lines(build, routine, [node.op_as(AlongAxis).axis % x.rank], x)


@rule("LayerNormalization", "RMSNormalization", accepts=is_float32)
def _normalization(build: Builder, node: Node) -> View:
    x, *parameters = map(build.view, node.operands)
    op = node.op_as(TrailingNormalization)
    routine = partial(Normalize, centered=op.name == "LayerNormalization")
    epsilon = build.constant(np.array(op.epsilon, FLOAT32))
    return _map_lines(build, routine, range(op.axis % x.rank, x.rank), x, epsilon, *parameters)
