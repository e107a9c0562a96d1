"""Softmax and normalisation."""

from collections.abc import Callable, Sequence

from interp.backends.cuda.builder import Builder, on_floats, rule
from interp.backends.cuda.structs import NOTHING, Struct, pack_width, space, tensor
from interp.backends.cuda.teams import THREADS, team_for
from interp.ir.dims import product
from interp.ir.graph import Node
from interp.ops.nn.normalization import TrailingNormalization
from interp.ops.nn.softmax import AlongAxis
from interp.program.copies import reshaped
from interp.program.steps import overwritable
from interp.program.view import View, merged


def _map_lines(
    build: Builder, node: Node, name: str, along: Sequence[int], kernel: Callable[..., Struct]
) -> View:
    """`kernel` takes the width of the packs, the lines, and the structs of further operands."""
    x, *others = map(build.view, node.operands)
    order = build.order(x)
    kept = [axis for axis in order if axis not in along]
    layout = order if len(along) == 1 else [*kept, *along]
    result = build.empty(node.outputs[0].tensor.dtype, x.shape, layout)
    shape = (*(x.shape[axis] for axis in kept), product(x.shape[axis] for axis in along))
    turned = (view.broadcast(x.shape).transposed([*kept, *along]) for view in (result, x, *others))
    views = merged([reshaped(build, view, shape) for view in turned], keep=1)
    views = [view if view.rank > 1 else view.broadcast((1, *view.shape)) for view in views]
    fields = {"writes": views[:1], "in_place": overwritable(views[0], views[1:])}
    width, (*outer, length) = pack_width(views[1]), views[0].shape
    across = not views[1].is_adjacent(-1) and views[1].is_adjacent(-2)
    team = team_for(product(outer), length // width, across=across)
    stored, loaded, *parameters = (tensor(view, width) for view in views)
    types = [team.struct, width, views[0].rank, stored, loaded]
    lines = Struct("Lines", types, space(outer), length, stored, loaded)
    build.launch(
        name, kernel(width, lines, *parameters), team.blocks(product(outer)), THREADS, **fields
    )
    return result


@rule("Softmax", "LogSoftmax", accepts=on_floats)
def _softmax(build: Builder, node: Node) -> View:
    def kernel(width: int, lines: Struct) -> Struct:
        return Struct("Softmax", [node.op.name == "LogSoftmax", width, lines], lines)

    axis = node.op_as(AlongAxis).axis % node.operands[0].tensor.rank
    return _map_lines(build, node, "softmax", [axis], kernel)


@rule("LayerNormalization", "RMSNormalization", accepts=on_floats)
def _normalization(build: Builder, node: Node) -> View:
    op, rank = node.op_as(TrailingNormalization), node.operands[0].tensor.rank

    def kernel(width: int, lines: Struct, scale: Struct, bias: Struct = NOTHING) -> Struct:
        types = [op.name == "LayerNormalization", width, lines, scale, bias]
        return Struct("Normalize", types, lines, float(op.epsilon), scale, bias)

    return _map_lines(build, node, "normalize", range(op.axis % rank, rank), kernel)
