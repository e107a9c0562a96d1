"""`Tensor`, the handle that expansions and graphs are written with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from interp.ir.dims import Dim, Expr, Shape
from interp.ir.dtypes import FLOAT32, INT64, Array, DType, is_float, is_integer, is_narrow_float
from interp.ir.graph import Node, Value
from interp.ir.types import UNKNOWN, TensorType, Undetermined, show_shape
from interp.ops.literals import as_dtype, exact_array, holds_symbols, natural_array
from interp.ops.registry import find_operator
from interp.ops.semantics import check_arity, infer_contents, infer_types
from interp.support.errors import ShapeError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from interp.ops.operator import Operator

Operand: TypeAlias = "Tensor | Array | Dim | float | Sequence[Dim]"
"""Anything usable as a tensor. Dims and lists of them stand for int64, and floats for float32."""
Axes: TypeAlias = int | Sequence[int] | None
_Method: TypeAlias = Callable[["Tensor", Operand], "Tensor"]
_END = 2**63 - 1


def _binary(name: str, on_integers: str = "") -> _Method:
    def method(self: Tensor, other: Operand) -> Tensor:
        key = on_integers if on_integers and _holds_integers(self) else name
        return _op(key)(self, self.matched(other))

    return method


def _holds_integers(x: Tensor) -> bool:
    return isinstance(x.value.type, TensorType) and is_integer(x.dtype)


def _unpacked(sizes: tuple[Any, ...]) -> tuple[Any, ...]:
    """Accept `reshape((2, 3))` for `reshape(2, 3)`, as NumPy does."""
    return tuple(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes


def _reflected(method: _Method) -> _Method:
    return lambda self, other: method(self.matched(other), self)


class Tensor:
    """A value of a graph. Using one adds nodes, infers their types, and folds what is constant."""

    __slots__ = ("value",)
    __array_ufunc__ = None  # Makes `array + tensor` call `__radd__`.
    __iter__ = None  # Python would index an axis of symbolic length for ever.

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def type(self) -> TensorType:
        if not isinstance(self.value.type, TensorType):
            raise Undetermined
        return self.value.type

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def constant(self) -> Array | None:
        return self.value.constant

    def like(self, other: Operand) -> Tensor:
        """Return `other` as a tensor. A number or a dim takes this tensor's dtype."""
        if isinstance(other, Tensor | np.ndarray):
            return as_tensor(other)
        if self.value.type == UNKNOWN:
            return _op("CastLike")(np.array(other), self)
        if isinstance(other, int | float):
            return as_tensor(np.array(other).astype(self.dtype))
        return as_tensor(other).astype(self.dtype)

    def matched(self, other: Operand) -> Tensor:
        """Convert as `like` does, arrays too, but refuse a number that would truncate or wrap."""
        if isinstance(other, Tensor) or self.value.type == UNKNOWN or holds_symbols(other):
            return self.like(other)
        return as_tensor(exact_array(other, self.dtype))

    def astype(self, dtype: DTypeLike) -> Tensor:
        dtype = as_dtype(dtype)
        if isinstance(self.value.type, TensorType) and self.dtype == dtype:
            return self
        return _op("Cast", to=dtype)(self)

    def widened(self) -> Tensor:
        """Return this tensor in float32 if it is a narrower float, and otherwise unchanged."""
        return self.astype(FLOAT32) if is_narrow_float(self.dtype) else self

    def zeros_like(self) -> Tensor:
        return _op("interp::ZerosLike")(self)

    def reshape(self, *shape: Dim) -> Tensor:
        """Reshape as NumPy does: one size may be -1, and 0 means 0."""
        return _op("Reshape", allowzero=True)(self, _unpacked(shape))

    def transpose(self, *perm: int) -> Tensor:
        return _op("Transpose", perm=_unpacked(perm) or None)(self)

    def swapaxes(self, a: int, b: int) -> Tensor:
        perm = list(range(self.rank))
        perm[a], perm[b] = perm[b], perm[a]
        return self.transpose(*perm)

    def unsqueeze(self, *axes: int) -> Tensor:
        return _op("Unsqueeze")(self, axes)

    def squeeze(self, *axes: int) -> Tensor:
        return _op("Squeeze")(self, axes)

    def broadcast_to(self, *shape: Dim) -> Tensor:
        return _op("Expand")(self, _unpacked(shape))

    def narrow(self, axis: int, start: Dim | Tensor, stop: Dim | Tensor, step: int = 1) -> Tensor:
        """Slice one axis."""
        ends = (e.astype(INT64).reshape(1) if isinstance(e, Tensor) else [e] for e in (start, stop))
        return _op("Slice")(self, *ends, [axis], [step])

    def take(self, indices: Operand, axis: int) -> Tensor:
        return _op("Gather", axis=axis)(self, indices)

    def __getitem__(self, key: object) -> Tensor:
        return _subscript(self, key)

    def flip(self, axis: int) -> Tensor:
        return self.narrow(axis, -1, -(2**63), -1)

    def scatter_add(self, axis: int, indices: Tensor, updates: Tensor) -> Tensor:
        """Return a copy with each update added where its index points along `axis`."""
        return _op("ScatterElements", axis=axis, reduction="add")(self, indices, updates)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceSum", axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMean", axis, keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMax", axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMin", axis, keepdims)

    def _reduce(self, name: str, axes: Axes, keepdims: bool) -> Tensor:
        op = _op(name, keepdims=keepdims, noop_with_empty_axes=axes is not None)
        return op(self, [axes] if isinstance(axes, int) else axes)

    equals = _binary("Equal")
    __add__, __sub__, __mul__ = _binary("Add"), _binary("Sub"), _binary("Mul")
    __truediv__ = _binary("Div")
    """ONNX's Div, which truncates integers."""
    __mod__, __pow__, __matmul__ = _binary("Mod"), _binary("Pow"), _binary("MatMul")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__ = _binary("And", on_integers="BitwiseAnd")
    __or__ = _binary("Or", on_integers="BitwiseOr")
    __xor__ = _binary("Xor", on_integers="BitwiseXor")

    def __floordiv__(self, other: Operand) -> Tensor:
        """Divide as Python does. Flooring a rounded quotient would make `1 // 0.1` 10, not 9."""
        divisor = self.matched(other)
        if is_integer(self.dtype):
            quotient = self / divisor
            rest = self - quotient * divisor
        else:
            rest = _op("Mod", fmod=True)(self, divisor)
            quotient = _op("Round")((self - where(divisor == 0, 0, rest)) / divisor)
        was_rounded_up = ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))
        return quotient - was_rounded_up.astype(self.dtype)

    __radd__, __rsub__, __rmul__ = _reflected(__add__), _reflected(__sub__), _reflected(__mul__)
    __rtruediv__, __rfloordiv__ = _reflected(__truediv__), _reflected(__floordiv__)
    __rmod__, __rpow__ = _reflected(__mod__), _reflected(__pow__)
    __rmatmul__ = _reflected(__matmul__)
    __rand__, __ror__, __rxor__ = _reflected(__and__), _reflected(__or__), _reflected(__xor__)

    def __eq__(self, other: Any) -> Tensor:
        """Compare by element. A tensor differs from None, so `None in tensors` still works."""
        return NotImplemented if other is None else self.equals(other)

    def __ne__(self, other: Any) -> Tensor:
        return NotImplemented if other is None else ~self.equals(other)

    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return _op("Neg")(self)

    def __abs__(self) -> Tensor:
        return _op("Abs")(self)

    def __invert__(self) -> Tensor:
        return _op("BitwiseNot" if _holds_integers(self) else "Not")(self)

    def __bool__(self) -> bool:
        raise TypeError("a Tensor has no truth value while its graph is being built: use `where`")

    def __repr__(self) -> str:
        return f"Tensor({self.value.type})"


def apply(op: Operator, *operands: Operand | None, outputs: int | None = None) -> list[Tensor]:
    """Add a node, and return its first `outputs` results: by default, all that it can give."""
    inputs = [None if operand is None else as_tensor(operand).value for operand in operands]
    while inputs and inputs[-1] is None:
        inputs.pop()
    check_arity(op, [value is not None for value in inputs])
    input_types = [value.type if value else None for value in inputs]
    types = infer_types(op, input_types)
    if types is None:
        types = [UNKNOWN] * (outputs or getattr(op, "outputs", 1))
    else:
        types = infer_contents(op, input_types, types, fold=True)
    results = [Value(type=type_) for type_ in types[:outputs]]
    if any(result.constant is None for result in results):
        Node(op, inputs, results)
    return [Tensor(result) for result in results]


def as_tensor(operand: Operand) -> Tensor:
    if isinstance(operand, Tensor):
        return operand
    if isinstance(operand, np.ndarray | np.generic):
        return Tensor(Value.of(np.asarray(operand)))
    if holds_symbols(operand):
        entries = np.array(operand, dtype=object)
        return Tensor(symbolic_constant(TensorType(INT64, entries.shape, symbolic=entries)))
    return as_tensor(natural_array(operand))


def symbolic_constant(type_: TensorType, name: str = "") -> Value:
    """Return a value whose contents are dims, which the plan fills in from the run's sizes."""
    value = Value(name, type_)
    Node(_op("interp::Dims"), [], [value])
    return value


def full(shape: Sequence[Dim], fill: Operand, dtype: DTypeLike = FLOAT32) -> Tensor:
    scalar = Tensor(Value(type=TensorType(as_dtype(dtype), ())))
    try:
        return scalar.matched(fill).astype(dtype).broadcast_to(*shape)
    except (TypeError, ValueError) as error:
        raise ShapeError(
            f"full takes a list of sizes and a number, but got {shape!r} and {fill!r}"
        ) from error


def where(condition: Tensor, yes: Operand, no: Operand) -> Tensor:
    """Choose by element. A number takes the dtype of the other choice."""
    return _op("Where")(condition, *matched(yes, no))


def matched(*operands: Operand) -> list[Tensor]:
    """Return tensors of one dtype: that of the first tensor, or else of the first float."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    tensors = tensors or sorted(map(as_tensor, operands), key=lambda x: not is_float(x.dtype))
    return [tensors[0].matched(operand) for operand in operands]


def concat(parts: Sequence[Operand], axis: int = 0) -> Tensor:
    return _op("Concat", axis=axis)(*parts)


def _op(key: str, **attributes: Any) -> Operator:
    """Make an operator by name. Operators import `Tensor`, so it cannot import them."""
    cls = find_operator(key)
    assert cls, key
    return cls(**attributes)


def _subscript(x: Tensor, key: Any) -> Tensor:
    """Return `x[key]`, for integers, slices, None, Ellipsis and at most one array of integers."""
    given = [_checked_index(item) for item in (key if isinstance(key, tuple) else [key])]
    if sum(_rank(item) > 0 for item in given) > 1:
        raise ShapeError("an index may hold only one array: use GatherND for several")
    axis, array_axes = 0, range(0)
    for item in _without_ellipsis(given, x):
        if item is None or isinstance(item, slice):
            x = x.unsqueeze(axis) if item is None else _sliced(x, axis, item)
            axis += 1
        else:
            _require_inside(item, x, axis)
            x = x.take(item, axis)
            array_axes = range(axis, axis + _rank(item)) or array_axes
            axis += _rank(item)
    # NumPy puts the array's axes first if anything stands between it and an integer.
    advanced = [place for place, item in enumerate(given) if _is_advanced(item)]
    if array_axes and advanced[-1] - advanced[0] >= len(advanced):
        x = x.transpose(*array_axes, *(a for a in range(x.rank) if a not in array_axes))
    return x


def _is_advanced(item: object) -> bool:
    """Return whether `item` is an integer or an array: what NumPy calls an advanced index."""
    return not (item is None or item is Ellipsis or isinstance(item, slice))


def _rank(item: Any) -> int:
    return len(getattr(item, "shape", ()))


def _checked_index(item: Any) -> Any:
    if not _is_advanced(item) or isinstance(item, Expr):
        return item
    if not hasattr(item, "dtype"):
        item = np.asarray(item, np.int64 if item == [] else None)
    if not is_integer(item.dtype):
        advice = ": choose by a mask with `where`" if item.dtype == bool else ""
        raise ShapeError(f"an index must be an integer, but is {item.dtype}{advice}")
    return item


def _without_ellipsis(items: list[Any], x: Tensor) -> list[Any]:
    dots = [place for place, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None for item in items) - len(dots)
    if len(dots) > 1:
        raise ShapeError("an index may hold only one ellipsis")
    if used > x.rank:
        raise ShapeError(f"{used} indices are too many for the shape {show_shape(x.shape)}")
    if not dots:
        return items
    return [*items[: dots[0]], *[slice(None)] * (x.rank - used), *items[dots[0] + 1 :]]


def _require_inside(item: Any, x: Tensor, axis: int) -> None:
    """Check constant indices against a fixed size. The run checks all others."""
    size = x.shape[axis]
    if isinstance(size, int) and isinstance(item, np.ndarray | np.generic):
        indices = np.asarray(item, np.int64)
        for index in indices[(indices < -size) | (indices >= size)][:1]:
            raise ShapeError(f"the index {index} is outside an axis of size {size}")


def _sliced(x: Tensor, axis: int, part: slice) -> Tensor:
    start, stop, step = part.start, part.stop, 1 if part.step is None else part.step
    if not isinstance(step, int | np.integer) or step == 0:
        raise ShapeError(f"a slice's step must be an integer other than 0, but is {step}")
    for bound in (start, stop):
        _checked_index(bound)
    if step < 0:  # Going backwards, ONNX clamps a start that lies before the axis; NumPy does not.
        x = x.narrow(axis, -1, -_END, -1)
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
    if start is None and stop is None and abs(step) == 1:
        return x
    start, stop = 0 if start is None else start, _END if stop is None else stop
    return x.narrow(axis, start, stop, abs(int(step)))
