"""Dot products of words. A word is four bytes, and holds two or four narrow numbers.

Each lane of a total gains the products of the numbers in that lane's word of two vectors.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from interp.backends.cpu.codegen import llvm_ir as ir
from interp.backends.cpu.codegen.emit import Code
from interp.backends.cpu.codegen.numbers import Num, call_intrinsic, ir_type, where
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel
from interp.backends.cpu.target import Processor
from interp.ir.dtypes import FLOAT32, INT8, INT32, UINT8, DType

INT16: DType = np.dtype(np.int16)
UINT16: DType = np.dtype(np.uint16)
_UINT32: DType = np.dtype(np.uint32)


class _Instruction(NamedTuple):
    lanes: int
    feature: str
    emit: Callable[[Num, Num, Num], Num]


@dataclass(frozen=True)
class Dot:
    """A kind of dot product, and the instructions that compute it."""

    name: str
    left: DType
    right: DType

    total: ClassVar[DType] = INT32

    def is_offered(self, target: Processor) -> bool:
        return any(
            each.lanes == target.lanes
            and (target.has(each.feature) or each.feature in target.emulated)
            for each in _INSTRUCTIONS[self]
        )

    def add_to(self, total: Num, x: Num, weight: Num, target: Processor) -> Num:
        """All three are vectors of words, as int32."""
        for each in _INSTRUCTIONS[self]:
            if each.lanes == total.lanes and target.has(each.feature):
                return each.emit(total, x, weight)
        return self._spelled_out(total, x, weight)

    def _spelled_out(self, total: Num, x: Num, weight: Num) -> Num:
        """What the instructions mean, in arithmetic that any processor has."""
        for a, b in zip(fields_of(x, self.left), fields_of(weight, self.right), strict=True):
            total += a * b
        return total


class _FloatDot(Dot):
    total = FLOAT32

    def _spelled_out(self, total: Num, x: Num, weight: Num) -> Num:
        """The upper pair comes first, and subnormal numbers count as 0 throughout."""
        total = _flushed(total)
        for a, b in ((x & -(1 << 16), weight & -(1 << 16)), (x << 16, weight << 16)):
            total = _flushed(_flushed(a).fma(_flushed(b), total))
        return total.bits(INT32)


def _flushed(word: Num) -> Num:
    x = word.bits(FLOAT32)
    return where(abs(x) < 2.0**-126, x * 0, x)


def fields_of(word: Num, dtype: DType, bits: int | None = None) -> list[Num]:
    """The numbers in a word, lowest first, as int32. They have the signedness of `dtype`."""
    bits = bits or 8 * dtype.itemsize
    word = word.bits(INT32 if dtype.kind == "i" else _UINT32)
    return [((word << (32 - end)) >> (32 - bits)).bits(INT32) for end in range(bits, 33, bits)]


def _call(name: str, result: DType, *operands: Num) -> Num:
    """An instruction whose result is a vector as wide as its operands."""
    builder, size = operands[0].builder, operands[0].lanes * operands[0].dtype.itemsize
    type_ = ir_type(result, size // result.itemsize)
    value = call_intrinsic(builder, f"llvm.{name}", type_, *(x.value for x in operands))
    return Num(builder, value, result)


def _vnni(name: str) -> tuple[_Instruction, ...]:
    """LLVM names the AVX forms after those of AVX-512. All its versions read int32 operands."""

    def emit(total: Num, x: Num, weight: Num) -> Num:
        return _call(f"x86.avx512.{name}.{32 * total.lanes}", INT32, total, x, weight)

    return _Instruction(16, "avx512vnni", emit), _Instruction(8, "avxvnni", emit)


def _before_vnni(emit: Callable[[Num, Num, Num], Num]) -> tuple[_Instruction, ...]:
    return tuple(_Instruction(n, feature, emit) for n, feature in ((16, "avx512bw"), (8, "avx2")))


def _pmaddwd(total: Num, x: Num, weight: Num) -> Num:
    name = {16: "avx512.pmaddw.d.512", 8: "avx2.pmadd.wd", 4: "sse2.pmadd.wd"}[total.lanes]
    return _pinned(total + _call(f"x86.{name}", INT32, x.bits(INT16), weight.bits(INT16)))


def _pinned(total: Num) -> Num:
    """Empty assembly keeps LLVM from regrouping integer sums, for which it lacks the registers."""
    shape = ir.FunctionType(total.value.type, [total.value.type])
    value = total.builder.asm(shape, "", "=v,0", [total.value], side_effect=True)
    return Num(total.builder, value, total.dtype)


def _pmaddubsw(total: Num, x: Num, weight: Num) -> Num:
    name = "x86.avx512.pmaddubs.w.512" if total.lanes == 16 else "x86.avx2.pmadd.ub.sw"
    pairs = _call(name, INT16, x.bits(UINT8), weight.bits(INT8))
    return _pmaddwd(total, pairs, pairs.like(1))


def _sdot(total: Num, x: Num, weight: Num) -> Num:
    return _call("aarch64.neon.sdot.v4i32.v16i8", INT32, total, x.bits(INT8), weight.bits(INT8))


def _vdpbf16ps(total: Num, x: Num, weight: Num) -> Num:
    """llvmlite has no bfloat type. LLVM upgrades this older signature, with int32 operands."""
    name = "x86.avx512bf16.dpbf16ps.512"
    return _call(name, FLOAT32, total.bits(FLOAT32), x, weight).bits(INT32)


BYTES = Dot("bytes", UINT8, INT8)
SIGNED_BYTES = Dot("signed bytes", INT8, INT8)
SMALL_BYTES = Dot("small bytes", UINT8, INT8)
"""Its instruction saturates pairs of products at 16 bits, so it is for `SMALL_WEIGHT` at most."""
SMALL_WEIGHT = 64
SHORTS = Dot("shorts", INT16, INT16)
BFLOAT16S = _FloatDot("bfloat16s", UINT16, UINT16)
"""Its numbers are held as their bits, and its totals are those of float32."""
_INSTRUCTIONS = {
    BYTES: _vnni("vpdpbusd"),
    SIGNED_BYTES: (_Instruction(4, "dotprod", _sdot),),
    SMALL_BYTES: _before_vnni(_pmaddubsw),
    SHORTS: (*_vnni("vpdpwssd"), *_before_vnni(_pmaddwd), _Instruction(4, "sse2", _pmaddwd)),
    BFLOAT16S: (_Instruction(16, "avx512bf16", _vdpbf16ps),),
}
"""The instructions for each kind of dot product, the best first."""


@dataclass(frozen=True)
class DotTile(GemmMicrokernel):
    """Its operands and its sums are words, which all else moves about as if they were float32."""

    dot: Dot = field(kw_only=True)

    def multiply_add(self, code: Code, x: Num, weight: Num, total: Num) -> Num:
        total, x, weight = (each.bits(INT32) for each in (total, x, weight))
        return self.dot.add_to(total, x, weight, code.processor).bits(FLOAT32)

    def add(self, total: Num, earlier: Num) -> Num:
        return (total.bits(self.dot.total) + earlier.bits(self.dot.total)).bits(FLOAT32)
