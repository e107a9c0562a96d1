"""Resize."""

from interp.backends.cuda.builder import Builder, on_numbers, rule
from interp.backends.cuda.maps import Source, filled, restrided
from interp.backends.cuda.structs import Struct, wide
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.program.expressions import converted
from interp.program.resize import can_resize, lower_resize
from interp.program.view import View


def _is_supported(node: Node) -> bool:
    """The tables hold their weights in float32."""
    return on_numbers(node) and wide(node.outputs[0].tensor.dtype) == FLOAT32 and can_resize(node)


@rule("Resize", accepts=_is_supported, takes_empty=True)
def _resize(build: Builder, node: Node) -> View:
    """Narrow floats are rounded once, after the last axis."""
    y, dtype = lower_resize(build, node, _resampled), node.outputs[0].tensor.dtype
    return y if y.dtype == dtype else filled(build, converted(y, dtype), y.shape, build.order(y))


def _resampled(build: Builder, x: View, axis: int, places: View, weights: View) -> View:
    (length, taps), ones = places.shape, [1] * (x.rank - axis - 1)
    step, shape = x.strides[axis], (*x.shape[:axis], length, *x.shape[axis + 1 :])
    tables = [
        restrided(table, (length, *ones), (table.strides[0], *ones)) for table in (places, weights)
    ]
    source = Source(
        "given",
        name="resize",
        reads=[x, places, weights],
        views=[x.narrowed(axis, 0, 1)],
        shifts=[step],
        guides=tables,
        struct=lambda rank, *parts: Struct("Resampled", [taps, rank, *parts], parts, step),
    )
    return filled(build, source.as_view(FLOAT32, shape), shape)
