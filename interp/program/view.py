"""Buffers, and strided views of them, for any sizes. Offsets and strides are in bytes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from interp.ir.dims import Dim, Shape, product
from interp.ir.dtypes import DType
from interp.ir.guards import require_equal


@dataclass(frozen=True, eq=False)
class Buffer:
    """A block of memory, or a Python object such as a sequence."""

    kind: Literal["constant", "sized", "given", "computed", "state"]
    """Where its contents come from.

    constant: from linking. sized: from the sizes of a run. given: from the caller, or from an
    operator's definition. computed: from kernels, in the arena or straight in an output.
    state: from the caller, and then from kernels that update it in place.
    """
    dtype: DType | None = None  # If it is a tensor.
    size: Dim = 0  # In bytes.


@dataclass(frozen=True)
class View:
    """A tensor within a buffer."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Dim = 0

    @staticmethod
    def dense(
        buffer: Buffer, dtype: DType, shape: Sequence[Dim], order: Sequence[int] | None = None
    ) -> View:
        """Return a view without gaps. `order` lists the axes from the slowest to the fastest."""
        strides: list[Dim] = [0] * len(shape)
        step: Dim = dtype.itemsize
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], step = step, step * shape[axis]
        return View(buffer, dtype, tuple(shape), tuple(strides))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether the view is in row-major order, without gaps."""
        return [stride for _, stride in self._runs()] in ([], [self.dtype.itemsize])

    def is_adjacent(self, axis: int) -> bool:
        """Return whether `axis` is contiguous in memory."""
        return self.shape[axis] == 1 or self.strides[axis] == self.dtype.itemsize

    def restrided(self, shape: Sequence[Dim], strides: Sequence[Dim]) -> View:
        """Return another view that starts at the same element."""
        shape, strides = tuple(shape), tuple(strides)
        if shape == self.shape and strides == self.strides:
            return self
        return View(self.buffer, self.dtype, shape, strides, self.offset)

    def transposed(self, order: Sequence[int]) -> View:
        return self.restrided([self.shape[i] for i in order], [self.strides[i] for i in order])

    def moved(self, axis: int, to: int) -> View:
        order = list(range(self.rank))
        order.insert(to % self.rank, order.pop(axis))
        return self.transposed(order)

    def narrowed(self, axis: int, start: Dim, length: Dim, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step
        offset = self.offset + start * self.strides[axis]
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), offset)

    def broadcast(self, shape: Sequence[Dim]) -> View:
        """Stretch the axes whose size is a literal 1. Guards make all other sizes equal."""
        if shape == self.shape and 1 not in shape:
            return self
        for dim, target in zip(reversed(self.shape), reversed(shape), strict=False):
            if dim != 1:
                require_equal(dim, target, "the sizes of a kernel's operands")
        own = [0 if dim == 1 else s for dim, s in zip(self.shape, self.strides, strict=True)]
        return self.restrided(shape, [0] * (len(shape) - self.rank) + own)

    def reshaped(self, shape: Sequence[Dim]) -> View | None:
        """Return the same elements in another shape, or None if that needs a copy."""
        require_equal(self.size, product(shape), "the numbers of elements in two views")
        runs = self._runs() or [(1, self.dtype.itemsize)]
        strides: list[Dim] = []
        taken: Dim = 1
        for dim in reversed(shape):
            if len(runs) > 1 and taken == runs[-1][0]:
                runs.pop()
                taken = 1
            strides.append(runs[-1][1] * taken)
            taken *= dim
        return None if len(runs) > 1 else self.restrided(shape, strides[::-1])

    def _runs(self) -> list[tuple[Dim, Dim]]:
        """Return the length and the stride of each stretch of axes that is evenly spaced."""
        runs: list[tuple[Dim, Dim]] = []
        for dim, stride in zip(self.shape, self.strides, strict=True):
            if dim != 1:
                outer = runs.pop()[0] if runs and runs[-1][1] == stride * dim else 1
                runs.append((outer * dim, stride))
        return runs


def merged(views: Sequence[View], keep: int = 0) -> list[View]:
    """Coalesce the axes of views of one shape, as far as all allow, but for the last `keep`."""
    shape = views[0].shape
    loose = len(shape) - keep
    axes: list[tuple[Dim, list[Dim]]] = []
    for axis, dim in enumerate(shape):
        strides = [view.strides[axis] for view in views]
        if axis >= loose:
            axes.append((dim, strides))
        elif dim != 1:
            continues = axes and axes[-1][1] == [stride * dim for stride in strides]
            axes.append((dim * (axes.pop()[0] if continues else 1), strides))
    shape = tuple(dim for dim, _ in axes)
    return [view.restrided(shape, [each[i] for _, each in axes]) for i, view in enumerate(views)]


def channels_last(rank: int) -> list[int]:
    """Return the order in memory of an NHWC image's axes, which are numbered as NCHW."""
    return [0, *range(2, rank), 1]
