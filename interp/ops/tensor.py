"""`Tensor`, the handle that expansions and graphs are written with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from interp.ir.dims import Dim, Expr, Shape
from interp.ir.dtypes import FLOAT32, INT64, Array, DType, is_narrow_float
from interp.ir.graph import Node, Value
from interp.ir.types import UNKNOWN, TensorType, Undetermined
from interp.ops.registry import find_operator
from interp.ops.semantics import check_arity, infer_contents, infer_types

if TYPE_CHECKING:
    from interp.ops.operator import Operator

Operand: TypeAlias = "Tensor | Array | Dim | float | Sequence[Dim]"
"""Where a tensor is expected, dims and lists of them stand for int64, and floats for float32."""
Axes: TypeAlias = int | Sequence[int] | None


class Tensor:
    """A value of a graph. Using one adds nodes, infers their types, and folds what is constant."""

    __slots__ = ("value",)
    __array_ufunc__ = None  # Makes `array + tensor` come here.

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
        """`other` as a tensor; a number or a dim takes this one's dtype."""
        if isinstance(other, Tensor | np.ndarray):
            return as_tensor(other)
        if self.value.type == UNKNOWN:
            return _op("CastLike")(np.array(other), self)
        if isinstance(other, int | float):
            return as_tensor(np.array(other).astype(self.dtype))
        return as_tensor(other).astype(self.dtype)

    def astype(self, dtype: DType) -> Tensor:
        if isinstance(self.value.type, TensorType) and self.dtype == dtype:
            return self
        return _op("Cast", to=dtype)(self)

    def widened(self) -> Tensor:
        """In float32, if this is a narrower float."""
        return self.astype(FLOAT32) if is_narrow_float(self.dtype) else self

    def zeros_like(self) -> Tensor:
        return _op("interp::ZerosLike")(self)

    def reshape(self, *shape: Dim) -> Tensor:
        """As in NumPy: one size may be -1, and 0 means 0."""
        return _op("Reshape", allowzero=True)(self, shape)

    def transpose(self, *perm: int) -> Tensor:
        return _op("Transpose", perm=perm or None)(self)

    def swapaxes(self, a: int, b: int) -> Tensor:
        perm = list(range(self.rank))
        perm[a], perm[b] = perm[b], perm[a]
        return self.transpose(*perm)

    def unsqueeze(self, *axes: int) -> Tensor:
        return _op("Unsqueeze")(self, axes)

    def squeeze(self, *axes: int) -> Tensor:
        return _op("Squeeze")(self, axes)

    def broadcast_to(self, *shape: Dim) -> Tensor:
        return _op("Expand")(self, shape)

    def narrow(self, axis: int, start: Dim, stop: Dim, step: int = 1) -> Tensor:
        """A slice along one axis."""
        return _op("Slice")(self, [start], [stop], [axis], [step])

    def sum(self, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceSum", axes, keepdims)

    def mean(self, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMean", axes, keepdims)

    def max(self, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMax", axes, keepdims)

    def min(self, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMin", axes, keepdims)

    def _reduce(self, name: str, axes: Axes, keepdims: bool) -> Tensor:
        op = _op(name, keepdims=keepdims, noop_with_empty_axes=axes is not None)
        return op(self, [axes] if isinstance(axes, int) else axes)

    def equals(self, other: Operand) -> Tensor:
        return _op("Equal")(self, self.like(other))

    def __add__(self, other: Operand) -> Tensor:
        return _op("Add")(self, self.like(other))

    def __radd__(self, other: Operand) -> Tensor:
        return self.like(other) + self

    def __sub__(self, other: Operand) -> Tensor:
        return _op("Sub")(self, self.like(other))

    def __rsub__(self, other: Operand) -> Tensor:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Tensor:
        return _op("Mul")(self, self.like(other))

    def __rmul__(self, other: Operand) -> Tensor:
        return self.like(other) * self

    def __truediv__(self, other: Operand) -> Tensor:
        """ONNX's Div, which truncates integers."""
        return _op("Div")(self, self.like(other))

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.like(other) / self

    def __pow__(self, other: Operand) -> Tensor:
        return _op("Pow")(self, self.like(other))

    def __matmul__(self, other: Operand) -> Tensor:
        return _op("MatMul")(self, other)

    def __neg__(self) -> Tensor:
        return _op("Neg")(self)

    def __abs__(self) -> Tensor:
        return _op("Abs")(self)

    def __lt__(self, other: Operand) -> Tensor:
        return _op("Less")(self, self.like(other))

    def __le__(self, other: Operand) -> Tensor:
        return _op("LessOrEqual")(self, self.like(other))

    def __gt__(self, other: Operand) -> Tensor:
        return _op("Greater")(self, self.like(other))

    def __ge__(self, other: Operand) -> Tensor:
        return _op("GreaterOrEqual")(self, self.like(other))

    def __and__(self, other: Operand) -> Tensor:
        return _op("And")(self, self.like(other))

    def __or__(self, other: Operand) -> Tensor:
        return _op("Or")(self, self.like(other))

    def __invert__(self) -> Tensor:
        return _op("Not")(self)

    def __bool__(self) -> bool:
        raise TypeError("a Tensor has no truth value while its graph is being built")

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
    if isinstance(operand, bool | float):
        return as_tensor(np.array(operand, bool if isinstance(operand, bool) else FLOAT32))
    entries = np.array(operand, dtype=object)
    if any(isinstance(entry, Expr) for entry in entries.flat):
        return Tensor(symbolic_constant(TensorType(INT64, entries.shape, symbolic=entries)))
    return as_tensor(entries.astype(INT64))


def symbolic_constant(type_: TensorType, name: str = "") -> Value:
    """A value whose contents are all dims, which the plan fills in from the sizes of the run."""
    value = Value(name, type_)
    Node(_op("interp::Dims"), [], [value])
    return value


def full(shape: Sequence[Dim], fill: float, dtype: DType = FLOAT32) -> Tensor:
    """A tensor of `shape` in which every element is `fill`."""
    return as_tensor(np.array(fill).astype(dtype)).broadcast_to(*shape)


def where(condition: Tensor, yes: Operand, no: Operand) -> Tensor:
    """Choose by element. A number takes the dtype of the other choice."""
    model = yes if isinstance(yes, Tensor) else as_tensor(no)
    return _op("Where")(condition, model.like(yes), model.like(no))


def concat(parts: Sequence[Operand], axis: int) -> Tensor:
    return _op("Concat", axis=axis)(*parts)


def _op(key: str, **attributes: Any) -> Operator:
    """Operators are written with `Tensor`, so it finds them by name and does not import them."""
    cls = find_operator(key)
    assert cls, key
    return cls(**attributes)
