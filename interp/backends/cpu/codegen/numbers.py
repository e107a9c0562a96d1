"""Scalars and vectors of LLVM IR that read like NumPy arithmetic."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np

from interp.backends.cpu.codegen import llvm_ir as ir
from interp.ir.dtypes import BOOL, FLOAT32, INT32, INT64, DType

Operand: TypeAlias = "Num | float"


@cache
def ir_type(dtype: DType, lanes: int = 1) -> Any:
    """Return the type in registers, where a bool is one bit."""
    floats = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
    element = floats.get(dtype.name) or ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def mangled(type_: Any) -> str:
    """Return a type as the names of intrinsics spell it."""
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{mangled(type_.element)}"
    return "p0" if isinstance(type_, ir.PointerType) else type_.intrinsic_name


def call_intrinsic(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    shape = ir.FunctionType(result, [operand.type for operand in operands])
    function = builder.module.globals.get(name) or ir.Function(builder.module, shape, name)
    return builder.call(function, operands)


def constant(builder: Any, number: float, dtype: DType = INT64, lanes: int = 1) -> Num:
    exact = float(dtype.type(number)).hex() if dtype.kind == "f" else int(number)
    return Num(builder, _constant(exact, dtype, lanes), dtype)


@lru_cache(maxsize=1024)  # A constant keeps its text, which for a vector is slow to make.
def _constant(exact: str | int, dtype: DType, lanes: int) -> Any:
    """Return an LLVM constant. A float comes as hexadecimal text, in which -0 differs from 0."""
    item = ir_type(dtype)(float.fromhex(exact) if isinstance(exact, str) else exact)
    return item if lanes == 1 else ir_type(dtype, lanes)(item)


class Num:
    """An LLVM scalar or vector. Beside a vector, a scalar or a Python number is broadcast."""

    def __init__(self, builder: Any, value: Any, dtype: DType) -> None:
        self.builder, self.value, self.dtype = builder, value, dtype
        self.lanes: int = getattr(value.type, "count", 1)

    def like(self, other: Operand) -> Num:
        if isinstance(other, Num):
            return other.splat(self.lanes)
        return constant(self.builder, other, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Num:
        if self.lanes >= lanes:
            return self
        undefined = ir_type(self.dtype, lanes)(ir.Undefined)
        first = self.builder.insert_element(undefined, self.value, _constant(0, INT32, 1))
        zeros = _constant(0, INT32, lanes)
        return self._new(self.builder.shuffle_vector(first, undefined, zeros))

    def shuffle(self, other: Num, picks: list[int]) -> Num:
        """Pick lanes by their index, where those of `other` follow this vector's."""
        mask = ir.VectorType(ir.IntType(32), len(picks))(picks)
        return self._new(self.builder.shuffle_vector(self.value, other.value, mask))

    def lane(self, index: int) -> Num:
        return self._new(self.builder.extract_element(self.value, ir.IntType(32)(index)))

    def intrinsic(self, name: str, *others: Operand) -> Num:
        """Call one of LLVM's functions whose operands and result have one type."""
        lanes = max(x.lanes for x in (self, *others) if isinstance(x, Num))
        operands = [self.splat(lanes).like(x).value for x in (self, *others)]
        type_ = operands[0].type
        return self._new(
            call_intrinsic(self.builder, f"llvm.{name}.{mangled(type_)}", type_, *operands)
        )

    def fma(self, factor: Operand, term: Operand) -> Num:
        """Return `self * factor + term`, rounded once if the processor can."""
        return self.intrinsic("fmuladd", factor, term)

    def bits(self, dtype: DType) -> Num:
        """Reinterpret the bits as another dtype, in as many lanes as they fill."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self._new(self.builder.bitcast(self.value, ir_type(dtype, lanes)), dtype)

    def truncated(self) -> Num:
        """Convert a float that lies in the range of int32, in one instruction."""
        return self._new(self.builder.fptosi(self.value, ir_type(INT32, self.lanes)), INT32)

    def astype(self, dtype: DType) -> Num:
        """Convert as NumPy does. A float that is out of range for int64 saturates."""
        source, builder, type_ = self.dtype, self.builder, ir_type(dtype, self.lanes)
        if dtype == source:
            return self
        if dtype == BOOL:
            return ~self.equals(0)
        if source == FLOAT32 and dtype.kind != "f" and dtype.itemsize <= 4:
            return self._low_word().astype(dtype)
        if source.kind == "f" and dtype.kind != "f":
            wide = np.dtype(np.uint64) if dtype == np.uint64 else INT64
            result = ir_type(wide, self.lanes)
            name = f"llvm.fpto{'s' if wide == INT64 else 'u'}i.sat.{mangled(result)}"
            name += f".{mangled(self.value.type)}"
            return self._new(call_intrinsic(builder, name, result, self.value), wide).astype(dtype)
        if source.kind == "f":
            convert = builder.fpext if dtype.itemsize > source.itemsize else builder.fptrunc
        elif dtype.kind == "f":
            convert = builder.sitofp if source.kind == "i" else builder.uitofp
        elif dtype.itemsize < source.itemsize:
            convert = builder.trunc
        else:
            convert = builder.sext if source.kind == "i" else builder.zext
        return self._new(convert(self.value, type_), dtype)

    def _low_word(self) -> Num:
        """Return the low 32 bits of a float32 as an integer. Few processors convert vectors to 64.

        Taking off multiples of 2³² is exact, and changes only floats that are whole already.
        """
        rest = self - (self * 2.0**-32).intrinsic("rint") * 2.0**32
        rest = where(rest < 2.0**31, rest, where(rest.equals(rest), -rest, 0))
        return where(self >= 2.0**63, -1, rest).truncated()

    def _new(self, value: Any, dtype: DType | None = None) -> Num:
        return Num(self.builder, value, self.dtype if dtype is None else dtype)

    def _pair(self, other: Operand) -> tuple[Any, Any]:
        other = self.like(other)
        return self.splat(other.lanes).value, other.value

    def _apply(self, on_floats: str, on_integers: str, other: Operand) -> Num:
        instruction = on_floats if self.dtype.kind == "f" else on_integers
        return self._new(getattr(self.builder, instruction)(*self._pair(other)))

    def _compare(self, relation: str, other: Operand) -> Num:
        kinds = {"f": self.builder.fcmp_ordered, "i": self.builder.icmp_signed}
        compare = kinds.get(self.dtype.kind, self.builder.icmp_unsigned)
        return self._new(compare(relation, *self._pair(other)), BOOL)

    def __add__(self, other: Operand) -> Num:
        return self._apply("fadd", "add", other)

    def __sub__(self, other: Operand) -> Num:
        return self._apply("fsub", "sub", other)

    def __mul__(self, other: Operand) -> Num:
        return self._apply("fmul", "mul", other)

    def __truediv__(self, other: Operand) -> Num:
        return self._apply("fdiv", "sdiv", other)

    def __and__(self, other: Operand) -> Num:
        return self._apply("", "and_", other)

    def __or__(self, other: Operand) -> Num:
        return self._apply("", "or_", other)

    def __xor__(self, other: Operand) -> Num:
        return self._apply("", "xor", other)

    def __lshift__(self, other: Operand) -> Num:
        return self._apply("", "shl", other)

    def __rshift__(self, other: Operand) -> Num:
        return self._apply("", "ashr" if self.dtype.kind == "i" else "lshr", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Num:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Num:
        return self.like(other) / self

    def __neg__(self) -> Num:
        return self._new(self.builder.fneg(self.value)) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Num:
        return self.intrinsic("fabs") if self.dtype.kind == "f" else where(self < 0, -self, self)

    def __invert__(self) -> Num:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __lt__(self, other: Operand) -> Num:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Num:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Num:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Num:
        return self._compare(">=", other)

    def equals(self, other: Operand) -> Num:
        return self._compare("==", other)

    def at_least(self, low: Operand) -> Num:
        """Clamp from below, in one instruction. A NaN is kept here, and ignored in `low`."""
        return where(self < low, low, self)

    def at_most(self, high: Operand) -> Num:
        return where(self > high, high, self)


def where(condition: Num, yes: Operand, no: Operand) -> Num:
    lanes = max(x.lanes for x in (condition, yes, no) if isinstance(x, Num))
    model = next(x for x in (yes, no) if isinstance(x, Num)).splat(lanes)
    chosen = model.builder.select(condition.value, model.like(yes).value, model.like(no).value)
    return Num(model.builder, chosen, model.dtype)


def maximum(a: Num, b: Num) -> Num:
    """Return the greater, or NaN if either is."""
    return where(b.equals(b), a.at_least(b), b)


def minimum(a: Num, b: Num) -> Num:
    return where(b.equals(b), a.at_most(b), b)
