"""Pools, and the virtual tensors that read an image through sliding windows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from interp.backends.cuda.builder import Builder, on_floats, on_numbers, rule
from interp.backends.cuda.codegen import structs
from interp.backends.cuda.codegen.structs import NOTHING, Counter, Strided, Struct, wide
from interp.backends.cuda.elementwise.map import VirtualTensor, materialised
from interp.ir.dims import Dim, Shape, product
from interp.ir.dtypes import INT64, DType
from interp.ir.graph import Node
from interp.ir.guards import assume_at_least
from interp.ops.spatial.pool import MaxPool
from interp.ops.spatial.window import Window, output_shape
from interp.program.expressions import Accumulator, Apply, Epilogue, converted
from interp.program.tables import pool_divisors
from interp.program.view import View, channels_last

_MANY_TAPS = 1024
_MAX_POSITION = (1 << 31) - 1


class WindowOperand(NamedTuple):
    """A tensor that starts with [batch, channels], and the strides by which a window moves in it.

    An image has strides for positions, and weights have them for taps. Those left out are 0.
    """

    tensor: Strided
    position_strides: Shape = ()
    tap_strides: Shape = ()

    def strides(self, axis: int) -> list[Dim]:
        return [each[axis] if each else 0 for each in (self.position_strides, self.tap_strides)]


def order_like(image: View) -> list[int]:
    """Return NCHW or NHWC order, whichever `image` is nearer to."""
    is_last = image.shape[1] != 1 and image.is_adjacent(1)
    return channels_last(image.rank) if is_last else list(range(image.rank))


def window_of(node: Node) -> Window:
    op: Any = node.op  # A pool or a convolution.
    return op.window(*(value.tensor for value in node.operands[:2]))


def fits_kernel(node: Node) -> bool:
    """Return whether kernels compute in the node's dtypes, and its positions fit 32 bits."""
    takes = on_numbers if isinstance(node.op, MaxPool) else on_floats
    return takes(node) and all(
        assume_at_least(_MAX_POSITION, reach)
        for a in window_of(node)
        for reach in ((a.count + a.size) * a.stride + a.span + a.before, -a.before)
    )


def windowed(
    name: str,
    reducer: str,
    dtype: DType,
    window: Window,
    *operands: WindowOperand,
    transposed: bool = False,
) -> VirtualTensor:
    """Reduce each window of one or two operands by a reducer of `windows.cu`."""
    rank, tensors = len(window), [operand.tensor for operand in operands]
    shape = (*tensors[0].shape[:2], *output_shape(window))
    taps = product(axis.kernel for axis in window)
    if reducer in ("SumPool", "WeightedSum") and assume_at_least(taps, _MANY_TAPS):
        reducer = f"Blocked{reducer}"

    def struct(step_rank: int, *parts: Struct) -> Struct:
        loaded, coordinates = [*parts[:-rank], NOTHING][:2], parts[-rank:]
        axes = [
            (
                (coordinates[i], a.size, a.kernel, a.stride, a.dilation, a.before),
                (operands[0].strides(i), operands[-1].strides(i)),
            )
            for i, a in enumerate(window)
        ]
        parameters = [dtype, reducer, transposed, step_rank, rank, *loaded]
        return Struct("Window", parameters, loaded, axes)

    reads = [x for x in tensors if isinstance(x, View)]
    ones, zeros = [1] * rank, [0] * rank
    starts = [x.restrided((*x.shape[:2], *ones), (*x.strides[:2], *zeros)) for x in tensors]
    coordinates = [_position(shape, {2 + i: 1}) for i in range(rank)]
    shifts = [step for x in operands for step in x.position_strides + x.tap_strides]
    return VirtualTensor(dtype, shape, name, struct, reads, starts, coordinates, shifts)


def im2col(build: Builder, x: View, window: Window) -> View:
    """Return `x` as [batch, channels, *kernel, *counts]. Only padding needs a copy."""
    rank = len(window)
    shape = (*x.shape[:2], *(axis.kernel for axis in window), *output_shape(window))
    moves = [{2 + i: a.dilation, 2 + rank + i: a.stride} for i, a in enumerate(window)]
    positions = [_position(shape, by, -a.before) for by, a in zip(moves, window, strict=True)]
    if all(axis.before == 0 and axis.after == 0 for axis in window):
        return _read_at(x, positions)
    order = [0, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank), 1]
    return materialised(build, _zero_padded("unfold", x, positions), shape, order)


def padded(x: View, window: Window, sizes: Sequence[Dim]) -> VirtualTensor:
    """Return the image behind the window's leading zeros, cropped or padded to `sizes`."""
    shape = (*x.shape[:2], *sizes)
    positions = [_position(shape, {i: 1}, -axis.before) for i, axis in enumerate(window, 2)]
    return _zero_padded("pad", x, positions)


def _position(shape: Shape, moves: Mapping[int, int], start: Dim = 0) -> Counter:
    """Return a position on a spatial axis, which `moves` by so much for some axes of `shape`."""
    return Counter(shape, tuple(moves.get(axis, 0) for axis in range(len(shape))), start)


def _read_at(x: View, positions: Sequence[Counter]) -> View:
    pairs, shape = list(zip(positions, x.strides[2:], strict=True)), positions[0].shape
    strides = (sum(p.strides[axis] * step for p, step in pairs) for axis in range(2, len(shape)))
    start = x.offset + sum(position.start * step for position, step in pairs)
    return View(x.buffer, x.dtype, shape, (*x.strides[:2], *strides), start)


def _zero_padded(name: str, x: View, positions: Sequence[Counter]) -> VirtualTensor:
    def struct(rank: int, image: Struct, *counters: Struct) -> Struct:
        bounds = list(zip(counters, x.shape[2:], strict=True))
        return Struct("ZeroPadded", [rank, len(bounds), image], image, bounds)

    seen = _read_at(x, positions)
    return VirtualTensor(x.dtype, seen.shape, name, struct, [x], [seen], positions)


def _pooled(build: Builder, node: Node, reducer: str, epilogue: Epilogue) -> View:
    x = build.view(node.operands[0])
    y = windowed("pool", reducer, wide(x.dtype), window_of(node), WindowOperand(x, x.strides[2:]))
    return materialised(build, epilogue(y), y.shape, order_like(x))


@rule("MaxPool", kind="anchor", accepts=fits_kernel)
def _max_pool(build: Builder, node: Node, epilogue: Epilogue) -> View:
    dtype = node.outputs[0].tensor.dtype
    rounded = converted(Accumulator(wide(dtype)), dtype)
    return _pooled(build, node, "MaxPool", epilogue.after(rounded))


@rule("MaxPool", accepts=fits_kernel, several_outputs=True)
def _max_pool_with_indices(build: Builder, node: Node) -> list[View]:
    x = build.view(node.operands[0])
    order = [0, 1, *range(2, x.rank)[:: -1 if node.op_as(MaxPool).storage_order else 1]]
    images = (WindowOperand(t, t.strides[2:]) for t in (x, structs.linear_indices(x.shape, order)))
    indices = windowed("pool", "ArgMaxPool", INT64, window_of(node), *images)
    values = _max_pool(build, node, Epilogue(Accumulator(x.dtype)))
    return [values, materialised(build, indices, indices.shape)]


@rule("AveragePool", kind="anchor", accepts=fits_kernel)
def _average_pool(build: Builder, node: Node, epilogue: Epilogue) -> View:
    window, dtype = window_of(node), node.outputs[0].tensor.dtype
    divisors = build.sized(wide(dtype), output_shape(window), pool_divisors, node.op, window)
    mean = Apply("Div", wide(dtype), (Accumulator(wide(dtype)), divisors))
    return _pooled(build, node, "SumPool", epilogue.after(converted(mean, dtype)))
