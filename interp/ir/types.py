"""Types: what is known of a value before the run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from interp.ir.dims import Dim, Expr, Shape, product, symbols_of, unknown_dim
from interp.ir.dtypes import FLOAT32, INT64, STRING, Array, DType, dtype_name
from interp.support.errors import InputError, ShapeError
from interp.support.limits import RANK
from interp.support.persistent import PersistentList

MAX_TRACKED = 64
"""The most elements of an integer tensor whose contents are tracked as dims."""
_MAX_ELEMENTS = 1 << 58
"""The most elements of the widest dtype that 64 bits can address."""

Data: TypeAlias = Any
"""A value at run time: an array, a list (sequence), a dict (map) or None (empty optional).

Inside a loop, a long sequence is a `PersistentList`.
"""


class Undetermined(Exception):  # noqa: N818
    """A shape rule asked for something that is known only at run time."""


class TensorType:
    """A dtype and a shape, and the contents where they are known."""

    __slots__ = ("dims", "dtype", "symbolic", "value")

    def __init__(
        self,
        dtype: DType,
        dims: Iterable[Dim] | None,
        value: Array | None = None,
        symbolic: Array | None = None,
    ) -> None:
        self.dtype = dtype
        self.dims: Shape | None = None
        """The shape, or None if even the rank is unknown."""
        if dims is not None:
            self.dims = tuple([dim if isinstance(dim, Expr) else int(dim) for dim in dims])
        self.value = value
        """The contents of a constant."""
        self.symbolic = symbolic
        """The contents as an object array of dims, with None for each that is unknown."""

    @staticmethod
    def of(array: Array) -> TensorType:
        return TensorType(array.dtype, array.shape, array)

    @property
    def shape(self) -> Shape:
        if self.dims is None:
            raise Undetermined
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        if self.dims is None or Expr in map(type, self.dims):
            return None
        return self.dims  # type: ignore[return-value]

    @property
    def entries(self) -> Array | None:
        """A small integer or bool tensor as an object array of dims, None where unknown."""
        if self.symbolic is not None:
            return self.symbolic
        shape = self.static_shape
        if self.dtype.kind not in "iub" or shape is None or math.prod(shape) > MAX_TRACKED:
            return None
        return np.full(shape, None) if self.value is None else self.value.astype(object)

    def as_dims(self) -> list[Dim | None]:
        """Return a shape tensor's elements, None where unknown. Their count must be known."""
        known = self.entries if self.value is None else self.value
        if known is None:
            raise Undetermined
        return list(known.ravel().tolist())

    def as_shape(self) -> Shape:
        """Return `as_dims`, with a new symbol for each unknown element."""
        return tuple(unknown_dim() if dim is None else dim for dim in self.as_dims())

    def as_ints(self) -> list[int] | None:
        return None if self.value is None else [int(item) for item in self.value.ravel()]

    def with_shape(self, dims: Iterable[Dim] | None) -> TensorType:
        return TensorType(self.dtype, dims)

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.dims)

    def with_dim(self, axis: int, dim: Dim) -> TensorType:
        return self.with_shape((*self.shape[:axis], dim, *self.shape[axis + 1 :]))

    def without_axis(self, axis: int) -> TensorType:
        return self.with_shape(self.shape[:axis] + self.shape[axis + 1 :])

    def without_contents(self) -> TensorType:
        if self.value is None and self.symbolic is None:
            return self
        return TensorType(self.dtype, self.dims)

    def __eq__(self, other: object) -> bool:
        """Compare dtypes and shapes, and not contents."""
        return (
            isinstance(other, TensorType) and self.dims == other.dims and self.dtype == other.dtype
        )

    def __hash__(self) -> int:
        return hash((self.dtype, self.dims))

    def __repr__(self) -> str:
        return dtype_name(self.dtype) + ("[...]" if self.dims is None else show_shape(self.dims))


class LazyItems(Sequence[TensorType]):
    """The types of a run-time sequence's tensors, each found when a shape rule asks for it."""

    def __init__(self, data: list[Data] | PersistentList) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Any]:
        return (without_contents(lazy_type_of(item)) for item in self._data)

    def __getitem__(self, index: Any) -> Any:
        return without_contents(lazy_type_of(self._data[index]))


@dataclass(frozen=True)
class SequenceType:
    """A list of values. A dim in which they may differ is an `unknown_dim` of `element`."""

    element: Type
    items: tuple[TensorType, ...] | LazyItems | None = None
    """The type of each item, where their number is known."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "element", without_contents(self.element))
        if isinstance(self.items, tuple):
            object.__setattr__(self, "items", tuple(t.without_contents() for t in self.items))

    def __repr__(self) -> str:
        return f"sequence of {self.element}"


@dataclass(frozen=True)
class OptionalType:
    """A value that may be absent. At run time it is that value itself, or None."""

    element: Type

    def __repr__(self) -> str:
        return f"optional {self.element}"


@dataclass(frozen=True)
class MapType:
    key: DType
    element: Type

    def __repr__(self) -> str:
        return f"map from {dtype_name(self.key)} to {self.element}"


class TypedMap(dict[Any, Any]):
    """A map at run time, with the dtypes that its Python keys and values do not tell."""

    def __init__(self, items: Iterable[tuple[Any, Any]], type_: MapType) -> None:
        super().__init__(items)
        self.type = type_


@dataclass(frozen=True)
class UnknownType:
    """The type of a value that inference has not reached, or whose rule needs run-time facts."""

    def __repr__(self) -> str:
        return "unknown"


UNKNOWN = UnknownType()
Type: TypeAlias = TensorType | SequenceType | OptionalType | MapType | UnknownType


def show_shape(dims: Iterable[Dim | None]) -> str:
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in dims) + "]"


def require_possible(dims: Sequence[Dim]) -> None:
    """Refuse a shape that no array can have. The strides of an empty one must fit too."""
    RANK.require(len(dims))
    sizes = [dim for dim in dims if isinstance(dim, int) and dim]
    if min(sizes, default=0) < 0:
        raise ShapeError(f"no tensor has the shape {show_shape(dims)}", *sizes)
    if math.prod(sizes) > _MAX_ELEMENTS:
        raise InputError(f"a tensor of shape {show_shape(dims)} needs more memory than there is")


def least_bytes(type_: Type) -> int:
    """Return the bytes that a value certainly takes. A symbolic size may be 0."""
    if isinstance(type_, SequenceType) and isinstance(type_.items, tuple):
        return sum(map(least_bytes, type_.items))
    if isinstance(type_, TensorType) and (shape := type_.static_shape) is not None:
        return math.prod(shape) * type_.dtype.itemsize
    return 0


def without_contents(type_: Type) -> Type:
    return type_.without_contents() if isinstance(type_, TensorType) else type_


def without_shape(type_: Type) -> Type:
    return type_.with_shape(None) if isinstance(type_, TensorType) else type_


def known_dims(type_: Type) -> Shape:
    return (type_.dims or ()) if isinstance(type_, TensorType) else ()


def map_dims(type_: Type, function: Callable[[Dim], Dim]) -> Type:
    """Apply `function` to each dim of a tensor of known rank, and drop its contents."""
    if isinstance(type_, TensorType) and type_.dims is not None:
        return type_.with_shape(map(function, type_.dims))
    return type_


def is_known(type_: Type) -> bool:
    """Return whether a plan can be made for values of this type."""
    return type_.dims is not None if isinstance(type_, TensorType) else type_ != UNKNOWN


def is_fully_known(type_: Type) -> bool:
    """Return whether the type gives a value's contents, as numbers or as dims."""
    if not isinstance(type_, TensorType):
        return False
    entries = type_.symbolic
    return type_.value is not None or (entries is not None and None not in list(entries.flat))


def bound_symbols(type_: Type | None) -> frozenset[str]:
    """Return the symbols that have a size wherever a value of this type exists."""
    if isinstance(type_, TensorType):
        dims = type_.dims or ()
        return symbols_of(dims if type_.symbolic is None else (*dims, *type_.symbolic.flat))
    if isinstance(type_, SequenceType) and isinstance(type_.items, tuple):
        return frozenset().union(*map(bound_symbols, type_.items))
    return frozenset()


def join(a: Type, b: Type) -> Type:
    """Return the narrowest type that covers both: that of a value which may be either."""
    if isinstance(a, OptionalType) or isinstance(b, OptionalType):
        a, b = (t.element if isinstance(t, OptionalType) else t for t in (a, b))
        return OptionalType(join(a, b))
    if isinstance(a, TensorType) and isinstance(b, TensorType) and a.dtype == b.dtype:
        if a.dims is None or b.dims is None or a.rank != b.rank:
            return a.with_shape(None)
        pairs = zip(a.dims, b.dims, strict=True)
        return a.with_shape(x if x == y else unknown_dim() for x, y in pairs)
    if isinstance(a, SequenceType) and isinstance(b, SequenceType):
        if a.items == () or b.items == ():
            element = b.element if a.items == () else a.element
        else:
            element = join(a.element, b.element)
        return SequenceType(element, a.items if a.items == b.items else None)
    return a if a == b else UNKNOWN


def sequence_of(items: Iterable[Type]) -> SequenceType:
    types = list(items)
    element = types[0] if types else UNKNOWN
    for item in dict.fromkeys(types[1:]):
        element = join(element, item)
    tensors = tuple(item for item in types if isinstance(item, TensorType))
    return SequenceType(element, tensors if len(tensors) == len(types) else None)


def read_only(data: Data) -> Data:
    if isinstance(data, np.ndarray):
        data = data.view()
        data.flags.writeable = False
    return data


def is_array(data: Data) -> bool:
    return isinstance(data, np.ndarray) or hasattr(data, "__dlpack__")


def is_sequence(data: Data) -> bool:
    return isinstance(data, list | PersistentList)


def as_plain(data: Data) -> Data:
    return list(data) if isinstance(data, PersistentList) else data


def lazy_type_of(data: Data) -> Type:
    """Return `type_of(data)` in constant time: a sequence's items are typed on demand."""
    if not is_sequence(data):
        return type_of(data)
    if not data:
        return SequenceType(UNKNOWN, ())
    if is_array(first := data[0]):
        return SequenceType(TensorType(first.dtype, None), LazyItems(data))
    return SequenceType(type_of(first) if isinstance(first, dict) else UNKNOWN)


def type_of(data: Data) -> Type:
    """Return the type of a run-time value. That of a host array holds it as its contents."""
    if isinstance(data, np.ndarray):
        return TensorType.of(data)
    if is_array(data):
        return TensorType(data.dtype, data.shape)
    if is_sequence(data):
        return sequence_of(map(type_of, data))
    if isinstance(data, TypedMap):
        return data.type
    if isinstance(data, dict):
        key, item = next(iter(data.items()), (0, 0.0))
        element = TensorType(STRING if isinstance(item, str) else FLOAT32, ())
        return MapType(STRING if isinstance(key, str) else INT64, element)
    return OptionalType(UNKNOWN)
