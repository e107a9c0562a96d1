"""Pools. They keep the channels where their input has them."""

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.maps import converted, filled
from interp.backends.cuda.rule import Finish, on_floats, on_numbers, rule
from interp.backends.cuda.structs import serials, wide
from interp.backends.cuda.windows import Walker, fits_kernel, order_like, windowed
from interp.ir.dims import evaluate
from interp.ir.dtypes import INT64, Array
from interp.ir.graph import Node
from interp.lowering.expressions import Apply
from interp.lowering.view import View
from interp.ops.spatial.pool import AveragePool, MaxPool, Pool
from interp.ops.spatial.window import Axis, Window, counts
from interp.runtime.backend import Sizes


def _window(node: Node) -> Window:
    return node.op_as(Pool).window(node.operands[0].tensor)


def _is_supported(node: Node) -> bool:
    return on_numbers(node) and fits_kernel(_window(node))


def _pooled(build: Builder, node: Node, taker: str, finish: Finish) -> View:
    x = build.view(node.operands[0])
    pooled = windowed("pool", taker, wide(x.dtype), _window(node), Walker.by_position(x))
    return filled(build, finish(pooled), pooled.shape, order_like(x))


@rule("MaxPool", kind="anchor", accepts=_is_supported)
def _max_pool(build: Builder, node: Node, finish: Finish) -> View:
    dtype = node.outputs[0].tensor.dtype
    return _pooled(build, node, "Peak", lambda peaks: finish(converted(peaks, dtype)))


@rule("MaxPool", accepts=_is_supported, several_outputs=True)
def _max_pool_with_indices(build: Builder, node: Node) -> list[View]:
    x = build.view(node.operands[0])
    order = [0, 1, *range(2, x.rank)[:: -1 if node.op_as(MaxPool).storage_order else 1]]
    labels = serials([x.shape[axis] for axis in order]).transposed(order)
    found = windowed(
        "pool", "PeakLabel", INT64, _window(node), *map(Walker.by_position, (x, labels))
    )
    return [_max_pool(build, node, lambda peaks: peaks), filled(build, found, found.shape)]


@rule("AveragePool", kind="anchor", accepts=lambda node: on_floats(node) and _is_supported(node))
def _average_pool(build: Builder, node: Node, finish: Finish) -> View:
    op, window, dtype = node.op_as(AveragePool), _window(node), node.outputs[0].tensor.dtype

    def make(sizes: Sizes) -> Array:
        return op.divisors(tuple(Axis(*(evaluate(dim, sizes) for dim in axis)) for axis in window))

    divisors = build.sized(wide(dtype), counts(window), make)
    return _pooled(
        build,
        node,
        "Summed",
        lambda sums: finish(converted(Apply("Div", sums.dtype, (sums, divisors)), dtype)),
    )
