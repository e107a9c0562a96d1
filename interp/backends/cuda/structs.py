"""The C++ structs in `kernels/`, as the host sees them: a type, and a row of 8-byte words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from interp.backends.cuda.steps import STATUS, Check, Reciprocal
from interp.ir.dims import Dim, product
from interp.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, is_float, is_narrow_float
from interp.program.calls import Call
from interp.program.view import Buffer, View

PACK_BYTES = 16
"""The most that a thread moves with one instruction."""
COUNTING = Buffer("constant")
"""No memory: each element of a view of it is its own offset."""


Word: TypeAlias = View | Dim | float | Reciprocal | Check | str
"""A view stands for its address."""


class Struct:
    def __init__(
        self, name: str, parameters: Sequence[object], *fields: Any, definition: str = ""
    ) -> None:
        """`parameters` are the template's. `fields` are words, structs and tuples of them."""
        spelled = ", ".join(map(_spelled, parameters))
        self.type: str = f"{name}<{spelled}>" if parameters else name
        parts = list(_flattened(fields))
        self.words: list[Word] = [
            word for part in parts for word in (part.words if isinstance(part, Struct) else [part])
        ]
        self.prelude: str = "".join(p.prelude for p in parts if isinstance(p, Struct)) + definition
        """The C++ that defines the types which `kernels/` lacks."""


def _flattened(fields: Iterable[Any]) -> Iterator[Any]:
    for field in fields:
        yield from _flattened(field) if isinstance(field, tuple | list) else [field]


def _spelled(parameter: object) -> str:
    if isinstance(parameter, Struct):
        return parameter.type
    if isinstance(parameter, np.dtype):
        return type_name(parameter)
    return str(parameter).lower() if isinstance(parameter, bool) else str(parameter)


NOTHING = Struct("Nothing", [], 0)


def status(*errors: Call) -> Struct:
    """Return where a kernel reports bad data, with a message for each of its checks."""
    return Struct("Status", [], STATUS, Check(errors))


def is_computable(dtype: DType) -> bool:
    """Whether kernels do arithmetic on it. They can move all the others."""
    is_builtin = dtype.type.__module__ == "numpy" and dtype.kind in "biuf" and dtype.itemsize <= 8
    return is_builtin or dtype.name == "bfloat16"


def is_computable_float(dtype: DType) -> bool:
    return is_computable(dtype) and is_float(dtype)


def wide(dtype: DType) -> DType:
    """What kernels do arithmetic on this dtype in."""
    return FLOAT32 if is_narrow_float(dtype) else dtype


def total_of(dtype: DType) -> DType:
    """What kernels add many numbers of this dtype up in."""
    return wide(dtype) if wide(dtype) in (FLOAT32, FLOAT64, np.uint64) else INT64


def type_name(dtype: DType) -> str:
    return dtype.name if is_computable(dtype) else f"uint{8 * dtype.itemsize}"


def counter(shape: Sequence[Dim], strides: Sequence[Dim], start: Dim = 0) -> View:
    return View(COUNTING, INT64, tuple(shape), tuple(strides), start)


def serials(shape: Sequence[Dim]) -> View:
    """Each element's number in row-major order."""
    return counter(shape, [product(shape[axis + 1 :]) for axis in range(len(shape))])


def space(shape: Sequence[Dim]) -> Struct:
    return Struct("Space", [len(shape)], product(shape), [(dim, Reciprocal(dim)) for dim in shape])


def tensor(view: View, width: int = 1, shifts: Sequence[Dim] = ()) -> Struct:
    """For packs of `width` items. A kernel may move it by any multiples of `shifts`."""
    if view.buffer is COUNTING:
        return Struct("Counter", [view.rank], view.offset, view.strides)
    if has_packs(view, width, shifts):
        walk = "ADJACENT"
    else:
        walk = "REPEATED" if view.strides[-1] == 0 else "STRIDED"
    return Struct("Tensor", [view.dtype, view.rank, walk], view, view.strides)


def has_packs(view: View, width: int, shifts: Sequence[Dim] = ()) -> bool:
    """Whether every `width` items along the last axis are adjacent and aligned, for all sizes."""
    alignment = min(width * view.dtype.itemsize, PACK_BYTES)
    outer = (stride for dim, stride in zip(view.shape[:-1], view.strides, strict=False) if dim != 1)
    return width == 1 or (
        view.is_adjacent(-1)
        and view.shape[-1] % width == 0
        and all(distance % alignment == 0 for distance in (view.offset, *outer, *shifts))
    )


def pack_width(view: View) -> int:
    """The widest packs that `view` has."""
    widths = (width for width in (8, 4, 2) if width * view.dtype.itemsize <= PACK_BYTES)
    return next((width for width in widths if has_packs(view, width)), 1)
