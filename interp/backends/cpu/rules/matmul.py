"""Matrix products."""

from dataclasses import replace

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.products import Contraction, Finish, launch_product, matrix_rows
from interp.backends.cpu.routines.tiles import ProductTile
from interp.backends.cpu.rule import rule
from interp.backends.cpu.weights import Packed, pack_constant, pack_in_run, panel_width
from interp.ir.dims import product
from interp.ir.graph import Node, Value
from interp.lowering.copies import dense_copy, reshaped
from interp.lowering.rules import is_float32
from interp.lowering.view import View


def _packed(build: Builder, b: Value) -> Packed:
    is_vector = b.tensor.rank == 1
    width = panel_width(build, 1 if is_vector else b.tensor.shape[-1])
    if b.constant is not None:
        matrices = b.constant[:, None] if is_vector else b.constant
        return pack_constant(build, matrices, matrices.ndim - 2, width)
    view = build.view(b)
    return pack_in_run(build, reshaped(build, view, (view.size, 1)) if is_vector else view, width)


@rule("MatMul", kind="anchor", accepts=is_float32)
def _matmul(build: Builder, node: Node, finish: Finish) -> View:
    return launch_product(build, contraction_of(build, node), finish, "matmul")


def contraction_of(build: Builder, node: Node) -> Contraction:
    """Where all of a batch meets the same weights, it becomes one tall matrix."""
    a, weights = build.view(node.operands[0]), _packed(build, node.operands[1])
    shape, depth, columns = node.outputs[0].tensor.shape, a.shape[-1], weights.view.shape[-1]
    if not a.is_adjacent(-1):
        a = dense_copy(build, a)
    a = a.broadcast((1, depth)) if a.rank == 1 else a
    outer = shape[: max(a.rank, weights.view.rank) - 2]
    if all(dim == 1 for dim in weights.view.shape[:-2]):
        a = a.broadcast((*outer, *a.shape[-2:]))  # The batch may come from weights that repeat.
        a, outer = reshaped(build, a, (product(a.shape[:-1]), depth)), ()
        weights = weights._replace(
            view=replace(weights.view, shape=(1, columns), strides=weights.view.strides[-2:])
        )
    return Contraction(
        ProductTile(weights.width // build.machine.target.lanes),
        source=a.narrowed(-2, 0, 1).narrowed(-1, 0, 1),
        windows=matrix_rows(a.strides[-2]),
        depth=depth,
        weights=weights,
        shape=shape,
        order=range(len(shape)),
        arrange=lambda view: reshaped(build, view, (*outer, a.shape[-2], columns)),
    )
