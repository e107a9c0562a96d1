"""Coarse classes of size, within which a convolution keeps its schemes.

Each scheme rounds in its own way, so the choice may follow only from a run's own sizes. Each class
takes a plan and may take a copy of the weights, so there are few.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.conv.windows import in_space
from interp.backends.cpu.conv.winograd.costs import Extent, Work, fastest
from interp.ir.dims import Dim, product, symbol, symbols_of
from interp.ir.guards import assume_at_least
from interp.ops.spatial.window import Window

_BATCHES = {4: 8, 0: 1}
"""From the least size of a class to the one that stands for it, the largest first."""
_LENGTHS = {4096: 16384, 96: 256, 0: 48}
_SIDES = {448: 640, 96: 256, 0: 48}
"""Both are of the symbols that a size follows from, so all layers change class together."""


def fastest_in_class(build: Builder, batch: Dim, window: Window, model: Work) -> Work | None:
    def choose(images: int, length: int) -> Work | None:
        y, x = (
            Extent(
                max(build.nominal(a.count, length), 1),
                build.nominal(a.kernel),
                a.stride,
                a.dilation,
            )
            for a in in_space(window)[1:]
        )
        return fastest(batch if isinstance(batch, int) else images, y, x, model)

    names = symbols_of(axis.count for axis in window)
    classes = _SIDES if len(names) > 1 else _LENGTHS
    length = _representative(
        product(map(symbol, names)),
        {least ** max(len(names), 1): size for least, size in classes.items()},
        lambda length: [choose(images, length) for images in _BATCHES.values()],
    )
    return choose(_representative(batch, _BATCHES, lambda images: choose(images, length)), length)


def _representative(size: Dim, classes: Mapping[int, int], outcome: Callable[[int], object]) -> int:
    """Neighbouring classes that have the same outcome count as one."""
    for (least, own), (_, smaller) in pairwise(classes.items()):
        if outcome(own) != outcome(smaller) and assume_at_least(size, least):
            return own
    return classes[0]
