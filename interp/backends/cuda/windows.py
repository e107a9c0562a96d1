"""Sources that read an image through sliding windows."""

from collections.abc import Sequence
from typing import NamedTuple

from interp.backends.cuda.maps import Source, restrided
from interp.backends.cuda.structs import NOTHING, Struct, counter
from interp.ir.conditions import assume_at_least
from interp.ir.dims import Dim
from interp.ir.dtypes import DType
from interp.lowering.view import View
from interp.ops.spatial.window import Window, counts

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


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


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
    shape = (*x.view.shape[:2], *counts(window))
    still = [
        restrided(view, (*view.shape[:2], *[1] * rank), (*view.strides[:2], *[0] * rank))
        for view, _, _ in walkers
    ]
    coordinates = [
        counter(shape, [int(axis == 2 + i) for axis in range(len(shape))]) for i in range(rank)
    ]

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
        "given", name=name, views=still, shifts=shifts, guides=coordinates, struct=struct
    )
    return source.as_view(dtype, shape)


def unfolded(x: View, window: Window) -> View:
    """What each tap of each window sees, as [batch, channels, *kernel, *counts].

    Without padding this is a view of `x`. With padding it is a source, which has to be stored.
    """
    rank, steps = len(window), x.strides[2:]
    shape = (*x.shape[:2], *(axis.kernel for axis in window), *counts(window))
    positions = []
    for i, axis in enumerate(window):
        strides: list[Dim] = [0] * len(shape)
        strides[2 + i], strides[2 + rank + i] = axis.dilation, axis.stride
        positions.append(counter(shape, strides, -axis.before))
    moves = [
        p.strides[first + i] * steps[i] for first in (2, 2 + rank) for i, p in enumerate(positions)
    ]
    start = x.offset - sum(axis.before * step for axis, step in zip(window, steps, strict=True))
    seen = View(x.buffer, x.dtype, shape, (*x.strides[:2], *moves), start)
    if all(axis.before == 0 and axis.after == 0 for axis in window):
        return seen

    def struct(step_rank: int, image: Struct, *counters: Struct) -> Struct:
        bounds = [(each, axis.size) for each, axis in zip(counters, window, strict=True)]
        return Struct("Bounded", [step_rank, rank, image], image, bounds)

    source = Source("given", name="unfold", views=[seen], guides=positions, struct=struct)
    return source.as_view(x.dtype, shape)
