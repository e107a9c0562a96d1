"""Pools. They keep the channels where their input has them."""

from interp.backends.cuda.builder import Builder, on_floats, on_numbers, rule
from interp.backends.cuda.maps import filled
from interp.backends.cuda.structs import serials, wide
from interp.backends.cuda.windows import Walker, fits_kernel, order_like, windowed
from interp.ir.dtypes import INT64
from interp.ir.graph import Node
from interp.ops.spatial.pool import MaxPool, Pool
from interp.ops.spatial.window import Window, output_shape
from interp.program.expressions import Accumulator, Apply, Epilogue, converted
from interp.program.tables import pool_divisors
from interp.program.view import View


def _window(node: Node) -> Window:
    return node.op_as(Pool).window(node.operands[0].tensor)


def _is_supported(node: Node) -> bool:
    return on_numbers(node) and fits_kernel(_window(node))


def _pooled(build: Builder, node: Node, taker: str, epilogue: Epilogue) -> View:
    x = build.view(node.operands[0])
    pooled = windowed("pool", taker, wide(x.dtype), _window(node), Walker.by_position(x))
    return filled(build, epilogue(pooled), pooled.shape, order_like(x))


@rule("MaxPool", kind="anchor", accepts=_is_supported)
def _max_pool(build: Builder, node: Node, epilogue: Epilogue) -> View:
    dtype = node.outputs[0].tensor.dtype
    return _pooled(build, node, "Peak", epilogue.after(converted(Accumulator(wide(dtype)), dtype)))


@rule("MaxPool", accepts=_is_supported, several_outputs=True)
def _max_pool_with_indices(build: Builder, node: Node) -> list[View]:
    x = build.view(node.operands[0])
    order = [0, 1, *range(2, x.rank)[:: -1 if node.op_as(MaxPool).storage_order else 1]]
    labels = serials([x.shape[axis] for axis in order]).transposed(order)
    found = windowed(
        "pool", "PeakLabel", INT64, _window(node), *map(Walker.by_position, (x, labels))
    )
    return [
        _max_pool(build, node, Epilogue(Accumulator(x.dtype))),
        filled(build, found, found.shape),
    ]


@rule("AveragePool", kind="anchor", accepts=lambda node: on_floats(node) and _is_supported(node))
def _average_pool(build: Builder, node: Node, epilogue: Epilogue) -> View:
    window, dtype = _window(node), node.outputs[0].tensor.dtype
    divisors = build.sized(wide(dtype), output_shape(window), pool_divisors, node.op, window)
    mean = Apply("Div", wide(dtype), (Accumulator(wide(dtype)), divisors))
    return _pooled(build, node, "Summed", epilogue.after(converted(mean, dtype)))
