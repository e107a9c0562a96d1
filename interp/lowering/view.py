"""Tensors in memory, for any sizes of their symbols. Offsets and strides are in bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from interp.ir.dims import Dim, Shape, product
from interp.ir.dtypes import Array, DType
from interp.ir.guards import require_equal
from interp.runtime.backend import Sizes


@dataclass(eq=False)
class Buffer:
    home: Literal["arena", "constant", "sized", "given", "result"]
    """Sized arrays follow from the sizes of the run. Given ones are inputs, or come from a NumPy
    definition. Results are allocated for each run, and handed over."""
    size: Dim = 0
    """Its bytes, unless it is given or constant."""
    array: Array | None = None
    """A constant's contents."""
    make: Callable[[Sizes], Array] | None = None
    """Computes a sized array."""
    donors: list[Buffer] = field(default_factory=list)
    """Those that the step which first writes this one may overwrite."""


@dataclass(frozen=True)
class View:
    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Dim = 0

    @staticmethod
    def dense(
        buffer: Buffer, dtype: DType, shape: Sequence[Dim], order: Sequence[int] | None = None
    ) -> View:
        """Without gaps. `order` lists the axes from the slowest to the fastest."""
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
        """Whether it is in row-major order, without gaps."""
        return [stride for _, stride in self._runs()] in ([], [self.dtype.itemsize])

    def is_adjacent(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == self.dtype.itemsize

    def transposed(self, order: Sequence[int]) -> View:
        shape, strides = (
            tuple(dims[axis] for axis in order) for dims in (self.shape, self.strides)
        )
        return replace(self, shape=shape, strides=strides)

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
        """Only a literal 1 is stretched. The plan's conditions make all other sizes equal."""
        for dim, target in zip(reversed(self.shape), reversed(shape), strict=False):
            if dim != 1:
                require_equal(dim, target, "the sizes of a kernel's operands")
        own = [0 if dim == 1 else s for dim, s in zip(self.shape, self.strides, strict=True)]
        return replace(self, shape=tuple(shape), strides=(*[0] * (len(shape) - self.rank), *own))

    def reshaped(self, shape: Sequence[Dim]) -> View | None:
        """The same elements in row-major order, if strides can express that."""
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
        if len(runs) > 1:
            return None
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))

    def contents(self) -> Array:
        """The elements of a view of a constant, whose sizes are all numbers."""
        layout: Any = self.offset, self.strides
        return np.ndarray(self.shape, self.dtype, self.buffer.array, *layout)  # type: ignore[arg-type]

    def _runs(self) -> list[tuple[Dim, Dim]]:
        """The length and the stride of each stretch of axes that is evenly spaced."""
        runs: list[tuple[Dim, Dim]] = []
        for dim, stride in zip(self.shape, self.strides, strict=True):
            if dim != 1:
                outer = runs.pop()[0] if runs and runs[-1][1] == stride * dim else 1
                runs.append((outer * dim, stride))
        return runs


def merged(views: Sequence[View], keep: int = 0) -> list[View]:
    """Views of one shape in as few axes as all of them allow, but for the last `keep` axes."""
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
    return [
        replace(view, shape=shape, strides=tuple(strides[i] for _, strides in axes))
        for i, view in enumerate(views)
    ]
