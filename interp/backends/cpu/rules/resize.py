"""Resize."""

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.launches.epilogues import Finish
from interp.backends.cpu.launches.sweeps import launch_sweep
from interp.backends.cpu.routines.sampling import Resample
from interp.backends.cpu.rule import rule
from interp.ir.dims import evaluate, product
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.lowering.copies import dense, reshaped
from interp.lowering.resize import can_resize, lower_resize
from interp.lowering.view import View
from interp.ops.vision.resize import Resize


def _is_supported(node: Node) -> bool:
    return node.operands[0].tensor.dtype == FLOAT32 and can_resize(node)


def _picks(node: Node) -> bool:
    return node.op_as(Resize).mode == "nearest" and _is_supported(node)


@rule("Resize", kind="anchor", accepts=_picks, takes_empty=True)
def _resize_nearest(build: Builder, node: Node, finish: Finish) -> View:
    return lower_resize(build, node, _resampled, finish)


@rule("Resize", accepts=_is_supported, takes_empty=True)
def _resize(build: Builder, node: Node) -> View:
    return lower_resize(build, node, _resampled)


def _resampled(build: Builder, x: View, axis: int, indices: View, weights: View) -> View:
    (length, taps), before, after = indices.shape, x.shape[:axis], x.shape[axis + 1 :]
    result = build.empty(FLOAT32, (*before, length, *after))
    outer, _, inner = shape = (product(before), length, product(after))
    source = reshaped(build, dense(build, x), (outer, x.shape[axis], inner))
    # Not `reshaped`: the routine needs the true stride even of a single row.
    rows = View.dense(result.buffer, FLOAT32, shape)
    firsts = source.narrowed(1, 0, 1), indices.narrowed(1, 0, 1), weights.narrowed(1, 0, 1)
    routine = Resample(evaluate(taps, {}), has_one_column=inner == 1)
    launch_sweep(build, routine, [rows, *(view.broadcast(shape) for view in firsts)], cost=2)
    return result
