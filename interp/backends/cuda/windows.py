"""Sources that read an image through sliding windows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from interp.backends.cuda.maps import Source, restrided
from interp.backends.cuda.structs import NOTHING, Struct, counter
from interp.ir.dims import Dim, product
from interp.ir.dtypes import DType
from interp.ir.guards import assume_at_least
from interp.ops.spatial.window import Axis, Window, output_shape
from interp.program.view import View, channels_last

ONE_TAP = Axis(1, 1, 1, 1, 0, 0, 1)
"""A window along an axis of one element."""
_MANY_TAPS = 1024
_MAX_POSITION = (1 << 31) - 1


class Walker(NamedTuple):
    """A tensor of [batch, channels], and the strides by which a window moves through it."""

    view: View
    positions: Sequence[Dim]
    taps: Sequence[Dim]

    @staticmethod
    def by_position(image: View) -> "Walker":
        return Walker(image, image.strides[2:], [0] * (image.rank - 2))

    @staticmethod
    def by_tap(weights: View) -> "Walker":
        return Walker(weights, [0] * (weights.rank - 2), weights.strides[2:])


def order_like(image: View) -> list[int]:
    """Channels first or last, whichever `image` is nearer to."""
    is_last = image.shape[1] != 1 and image.is_adjacent(1)
    return channels_last(image.rank) if is_last else list(range(image.rank))


def fits_kernel(window: Window) -> bool:
    """Kernels count positions in 32 bits."""
    reaches = (
        reach
        for a in window
        for reach in ((a.count + a.size) * a.stride + a.span + a.before, -a.before)
    )
    return all(assume_at_least(_MAX_POSITION, reach) for reach in reaches)


def windowed(
    name: str,
    taker: str,
    dtype: DType,
    window: Window,
    x: Walker,
    other: Walker | None = None,
    *,
    transposed: bool = False,
) -> View:
    """What `taker`, of `kernels/windows.cu`, makes of each window: [batch, channels, *counts]."""
    rank, walkers = len(window), [x, other] if other else [x]
    shape = (*x.view.shape[:2], *output_shape(window))
    taps = product(axis.kernel for axis in window)
    if taker in ("Summed", "Weighted") and assume_at_least(taps, _MANY_TAPS):
        taker += "InBlocks"
    still = [
        restrided(view, (*view.shape[:2], *[1] * rank), (*view.strides[:2], *[0] * rank))
        for view, _, _ in walkers
    ]
    coordinates = [_position(shape, {2 + i: 1}) for i in range(rank)]

    def struct(step_rank: int, *parts: Struct) -> Struct:
        operands = [*parts[: len(walkers)], NOTHING][:2]
        slides = [
            (
                (coordinate, axis.size, axis.kernel, axis.stride, axis.dilation, axis.before),
                [(walker.positions[i], walker.taps[i]) for walker in (x, other or x)],
            )
            for i, (axis, coordinate) in enumerate(zip(window, parts[len(walkers) :], strict=True))
        ]
        parameters = [dtype, taker, transposed, step_rank, rank, *operands]
        return Struct("Window", parameters, operands, slides)

    shifts = [step for walker in walkers for step in (*walker.positions, *walker.taps)]
    source = Source(
        "given",
        name=name,
        reads=[walker.view for walker in walkers],
        views=still,
        shifts=shifts,
        guides=coordinates,
        struct=struct,
    )
    return source.as_view(dtype, shape)


def unfolded(x: View, window: Window) -> View:
    """What each tap of each window sees, as [batch, channels, *kernel, *counts].

    Without padding this is a view of `x`. With padding it is a source, which has to be stored.
    """
    rank = len(window)
    shape = (*x.shape[:2], *(axis.kernel for axis in window), *output_shape(window))
    moves = [{2 + i: a.dilation, 2 + rank + i: a.stride} for i, a in enumerate(window)]
    positions = [_position(shape, by, -a.before) for by, a in zip(moves, window, strict=True)]
    if all(axis.before == 0 and axis.after == 0 for axis in window):
        return _read_at(x, positions)
    return _bounded("unfold", x, positions)


def padded(x: View, margins: Sequence[tuple[Dim, Dim]]) -> View:
    """A source: the image with zeros before and after each spatial axis. Negative margins crop."""
    sizes = (sum(pair, size) for size, pair in zip(x.shape[2:], margins, strict=True))
    shape = (*x.shape[:2], *sizes)
    positions = [_position(shape, {axis: 1}, -pair[0]) for axis, pair in enumerate(margins, 2)]
    return _bounded("pad", x, positions)


def _position(shape: Sequence[Dim], moves: Mapping[int, int], start: Dim = 0) -> View:
    """A position on a spatial axis, which some axes of `shape` move by so much."""
    return counter(shape, [moves.get(axis, 0) for axis in range(len(shape))], start)


def _read_at(x: View, positions: Sequence[View]) -> View:
    pairs, shape = list(zip(positions, x.strides[2:], strict=True)), positions[0].shape
    strides = (sum(p.strides[axis] * step for p, step in pairs) for axis in range(2, len(shape)))
    start = x.offset + sum(position.offset * step for position, step in pairs)
    return View(x.buffer, x.dtype, shape, (*x.strides[:2], *strides), start)


def _bounded(name: str, x: View, positions: Sequence[View]) -> View:
    def struct(rank: int, image: Struct, *counters: Struct) -> Struct:
        bounds = list(zip(counters, x.shape[2:], strict=True))
        return Struct("Bounded", [rank, len(bounds), image], image, bounds)

    seen = _read_at(x, positions)
    source = Source("given", name=name, reads=[x], views=[seen], guides=positions, struct=struct)
    return source.as_view(x.dtype, seen.shape)
