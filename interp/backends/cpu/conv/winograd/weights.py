"""Which weights suit Winograd's method, and the forms in which its kernel reads them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.allocation import aligned_bytes
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.conv.winograd.costs import Work
from interp.ir.dtypes import FLOAT32, FLOAT64, Array
from interp.ops.blas import call_blas, matmul
from interp.program.calls import named
from interp.program.view import View

_LARGEST = 2.0**40
"""With inputs whose squares are finite, smaller weights cannot overflow."""
_NEGLIGIBLE = 2.0**-60
"""Training leaves such filters behind, and subnormal numbers have few bits by accident."""
_BITS_OF_ONE, _BITS_OF_ALL = 12, 16
"""Sums can be exact if one filter, or each, is a power of two times integers of so many bits."""
_SAMPLE = 16
_FLOOR, _UNEVEN_FLOOR = 2.0**-12, 2.0**-4
"""The part of its expected size that an output must have, and the same for an uneven filter."""
_FAINT = 2.0**-10
"""A tap or a channel is faint in a filter if it has less than this part of the mean energy."""
_MOST_FAINT_CHANNELS = 1 / 4
"""A filter with more, with a faint tap or with a weight of 0 is uneven: it ignores some inputs."""
_MOST_UNEVEN = 1 / 4
"""With more such filters, mending their outputs takes longer than the method saves."""


class Filters(NamedTuple):
    transformed: View
    """As [chunk, point, panel, channel, filter of a panel]."""
    direct: View
    """As [filter, tap, channel]."""
    gains: View
    """For each channel, what the squares of its inputs count in a patch's energy."""
    floors: View
    """For each filter of each chunk, the least output that is kept where the energy is 1."""


def packed_filters(build: Builder, weights: Array, work: Work) -> Filters | None:
    """Return None for weights that are vast or mostly uneven, or that can give exact sums."""
    if not (measures := _measures(weights, work)).size:
        return None
    size = (work.chunks, work.points, work.channels * work.chunk_width)
    transformed = build.packed(FLOAT32, size, _transformed, weights, work)
    direct = build.packed(FLOAT32, (len(weights), weights[0].size), _by_tap, weights)
    gains, floors = map(build.constant, np.split(measures, [work.channels]))
    return Filters(transformed, direct, gains, floors)


def _measures(weights: Array, work: Work) -> Array:
    """Return the gains followed by the floors, or nothing if the weights do not suit the method.

    Scaling a channel's weights by what its inputs are divided by changes no floor or energy.
    """
    rows = weights.reshape(len(weights), -1)
    peaks = np.maximum(rows.max(1), -rows.min(1))
    live = np.flatnonzero(peaks > _NEGLIGIBLE)
    if not peaks.max() < _LARGEST or _can_sum_exactly(rows, peaks, live):
        return np.empty(0, FLOAT32)
    squares = np.square(weights.reshape(*weights.shape[:2], -1), dtype=FLOAT64)
    by_channel = matmul(squares, np.ones(squares.shape[2]))
    gains = (by_channel / _nonzero(by_channel.sum(1, keepdims=True))).sum(0)
    gains /= gains.max()
    by_channel, by_tap = by_channel / _nonzero(gains), matmul(1 / _nonzero(gains), squares)
    is_uneven = (
        _are_faint(by_tap).any(1)
        | (_are_faint(by_channel[:, gains > 0]).mean(1) > _MOST_FAINT_CHANNELS)
        | ((rows == 0) & (gains > 0).repeat(squares.shape[2])).any(1)
    )
    if is_uneven[live].mean() > _MOST_UNEVEN:
        return np.empty(0, FLOAT32)
    expected = np.sqrt(by_channel.mean(1) / (work.down.inputs * work.across.inputs))
    floors = expected * np.where(is_uneven, _UNEVEN_FLOOR, _FLOOR)
    spare = np.zeros(work.chunks * work.chunk_width - len(floors))
    return np.concatenate([gains, floors, spare]).astype(FLOAT32)


def _can_sum_exactly(rows: Array, peaks: Array, live: Array) -> bool:
    def have_few_bits(bits: int) -> Iterator[bool]:
        """Yield for each live row whether it holds whole numbers, or `bits` bits below its peak."""
        units = np.minimum(np.ldexp(1.0, np.frexp(peaks[live])[1] - bits), 1)
        are_likely = ~np.fmod(rows[live, :_SAMPLE], units[:, None]).any(1)
        for row, unit, is_likely in zip(live, units, are_likely.tolist(), strict=True):
            yield is_likely and not np.fmod(rows[row], unit).any()

    return any(have_few_bits(_BITS_OF_ONE)) or all(have_few_bits(_BITS_OF_ALL))


def _are_faint(energies: Array) -> Array:
    return energies < _FAINT * energies.mean(1, keepdims=True)


def _nonzero(divisors: Array) -> Array:
    return np.where(divisors == 0, 1, divisors)


@named
def _transformed(weights: Array, work: Work) -> Array:
    to_points = np.kron(work.down.of_taps, work.across.of_taps).astype(FLOAT32)
    size = 4 * work.chunks * work.points * work.channels * work.chunk_width
    packed = aligned_bytes(size).view(FLOAT32).reshape(work.chunks, work.points, -1)
    for index, chunk in enumerate(packed):
        part = weights[index * work.chunk_width :][: work.chunk_width]
        if spare := work.chunk_width - len(part):
            part = np.concatenate([part, np.zeros((spare, *part.shape[1:]), FLOAT32)])
        panels = part.reshape(-1, work.panel_width, work.channels, to_points.shape[1])
        by_tap = panels.transpose(3, 0, 2, 1)
        call_blas(np.matmul, to_points, by_tap.reshape(len(by_tap), -1), chunk)
    return packed


@named
def _by_tap(weights: Array) -> Array:
    by_tap = weights.reshape(*weights.shape[:2], -1).swapaxes(1, 2)
    copy = aligned_bytes(weights.nbytes).view(FLOAT32).reshape(by_tap.shape)
    copy[...] = by_tap
    return copy
