"""Reductions. Vectors run along the lines where those are adjacent in memory, and else across."""

from dataclasses import replace

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.elementwise.tiling import as_matrices, launch_blockwise, layouts_of
from interp.backends.cpu.reduce.line_rules import as_lines
from interp.backends.cpu.reduce.microkernels import Kind, ReduceAcross, ReduceAlong, ReduceIntegers
from interp.ir.dims import at_least, product
from interp.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, is_float
from interp.ir.graph import Node
from interp.ops.reduction.reduce import Reduction
from interp.program.copies import reshaped
from interp.program.tables import integers
from interp.program.view import View, merged

_KINDS: dict[str, Kind] = {
    "ReduceSum": "sum",
    "ReduceMean": "sum",
    "ReduceMax": "max",
    "ReduceMin": "min",
}
_PIECE_ALONG, _PIECE_ACROSS = 1 << 14, 1 << 7
"""Long lines are reduced in pieces of these lengths, whatever the number of threads."""
_ENOUGH_LINES, _ENOUGH_COLUMNS = 128, 1 << 17
_SHORT_LINE = 4


def _is_native(node: Node) -> bool:
    x, *axes = node.operands
    dtypes = (FLOAT32,) if node.op.name == "ReduceMean" else (FLOAT32, INT32, INT64)
    return x.tensor.dtype in dtypes and all(value.constant is not None for value in axes)


@rule(*_KINDS, accepts=_is_native)
def _reduction(build: Builder, node: Node) -> View:
    x, axes = build.view(node.operands[0]), (*node.inputs, None)[1]
    reduced = node.op_as(Reduction).axes(x.rank, axes.tensor if axes else None)
    order, kind = build.order(x), _KINDS[node.op.name]
    kept, along = ([axis for axis in order if (axis in reduced) == side] for side in (False, True))
    result = build.empty(x.dtype, [1 if i in reduced else d for i, d in enumerate(x.shape)], order)
    lines = as_lines(build, x, kept, along)
    count, totals = lines.shape[-1], as_lines(build, result, kept, along)
    totals, lines = merged([totals.broadcast(lines.shape), lines], keep=1)
    divisor = [build.sized(FLOAT64, (), integers, (count,))]
    operands = [_pieces_reduced(build, kind, lines), *divisor[: node.op.name == "ReduceMean"]]
    _reduce(build, kind, totals.narrowed(-1, 0, 1), *operands)
    return reshaped(build, result, node.outputs[0].tensor.shape)


def _runs_along(lines: View) -> bool:
    is_long = not at_least(_SHORT_LINE, lines.shape[-1])
    return (lines.is_adjacent(-1) and is_long) or all(dim == 1 for dim in lines.shape[:-1])


def _pieces_reduced(build: Builder, kind: Kind, lines: View) -> View:
    """Shorter lines with the same totals, so that few lines make many tasks that fit the cache."""
    *kept, count = lines.shape
    is_along = _runs_along(lines)
    piece = _PIECE_ALONG if is_along else _PIECE_ACROSS
    if is_along:
        are_many = not at_least(_ENOUGH_LINES, product(kept))
    else:
        are_many = at_least(product(kept), _ENOUGH_COLUMNS)
    if not is_float(lines.dtype) or at_least(2 * piece, count) or are_many:
        return lines
    whole, last = (count - 1) // piece, len(kept)
    order = None if is_along else [*range(last - 1), last, last - 1]
    totals = build.empty(FLOAT64 if kind == "sum" else FLOAT32, (*kept, whole + 1), order)
    *strides, step = lines.strides
    # Pieces that take turns along dense rows join up into long rows.
    take_turns = not is_along and step == strides[-1] * kept[-1]
    steps, place = ((step, step * whole), last - 1) if take_turns else ((step * piece, step), 0)
    pieces = replace(lines, shape=(*kept, whole, piece), strides=(*strides, *steps))
    targets = replace(totals, shape=(*kept, whole, 1), strides=(*totals.strides, 0))
    _reduce(build, kind, targets.moved(last, place), pieces.moved(last, place))
    rest = lines.narrowed(last, whole * piece, count - whole * piece)
    _reduce(build, kind, totals.narrowed(last, whole, 1), rest)
    return _pieces_reduced(build, kind, totals) if isinstance(count, int) else totals


def _reduce(build: Builder, kind: Kind, result: View, lines: View, *divisor: View) -> None:
    views = merged([view.broadcast(lines.shape) for view in (result, lines, *divisor)], keep=1)
    if not is_float(lines.dtype) or _runs_along(lines):
        views = as_matrices(views, keep=1)
        microkernel = ReduceAlong if is_float(lines.dtype) else ReduceIntegers
        launch_blockwise(build, microkernel(layouts_of(views), kind), views, whole_rows=True)
    else:
        views = [view.moved(-2, -1) for view in views]
        launch_blockwise(build, ReduceAcross(layouts_of(views), kind), views, whole_columns=True)
