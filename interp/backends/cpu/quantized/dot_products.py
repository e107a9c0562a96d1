"""Dot-product instructions, such as VNNI's, and the GEMM microkernel that uses them.

Each 32-bit lane of the operands holds two or four narrow numbers. The same lane of the accumulator
gains their dot product.
"""

from collections.abc import Callable
from dataclasses import field
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen import llvm_ir as ir
from interp.backends.cpu.codegen.emit import Code
from interp.backends.cpu.codegen.numbers import Num, call_intrinsic, ir_type, where
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel
from interp.backends.cpu.target import DOT_PRODUCTS, Level, Processor
from interp.ir.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from interp.support.records import Record

INT16: DType = np.dtype(np.int16)
UINT16: DType = np.dtype(np.uint16)


class _Instruction(NamedTuple):
    lanes: int
    feature: str
    emit: Callable[[Num, Num, Num], Num]


class DotProduct(Record):
    """A kind of dot product: the dtypes of A, of B and of the accumulator."""

    name: str
    a: DType
    b: DType
    acc: DType = INT32

    def is_supported(self, processor: Processor) -> bool:
        return any(
            each.lanes == processor.lanes
            and (processor.has(each.feature) or each.feature in processor.emulated)
            for each in _INSTRUCTIONS[self]
        )

    def emit(self, acc: Num, a: Num, b: Num, processor: Processor) -> Num:
        """Return `acc + a·b`, all as int32 bits, by the best instruction or else by emulation."""
        for each in _INSTRUCTIONS[self]:
            if each.lanes == acc.lanes and processor.has(each.feature):
                return each.emit(acc, a, b)
        if self == BFLOAT16S:
            return _emulate_vdpbf16ps(acc, a, b)
        for x, y in zip(unpack_lanes(a, self.a), unpack_lanes(b, self.b), strict=True):
            acc += x * y
        return acc


def unpack_lanes(x: Num, dtype: DType, bits: int | None = None) -> list[Num]:
    """Return the numbers in each lane, lowest first, as int32. `dtype` gives their signedness."""
    bits = bits or 8 * dtype.itemsize
    x = x.bits(INT32 if dtype.kind == "i" else np.dtype(np.uint32))
    return [((x << (32 - end)) >> (32 - bits)).bits(INT32) for end in range(bits, 33, bits)]


def _intrinsic(name: str, result: DType, *operands: Num) -> Num:
    """Call an intrinsic whose result is a vector as wide as its operands."""
    builder, size = operands[0].builder, operands[0].lanes * operands[0].dtype.itemsize
    type_ = ir_type(result, size // result.itemsize)
    value = call_intrinsic(builder, f"llvm.{name}", type_, *(x.value for x in operands))
    return Num(builder, value, result)


def _vnni(name: str) -> tuple[_Instruction, ...]:
    def emit(acc: Num, a: Num, b: Num) -> Num:
        # LLVM names the AVX forms after those of AVX-512. All its versions read int32 operands.
        return _intrinsic(f"x86.avx512.{name}.{32 * acc.lanes}", INT32, acc, a, b)

    return _Instruction(16, "avx512vnni", emit), _Instruction(8, "avxvnni", emit)


def _before_vnni(emit: Callable[[Num, Num, Num], Num]) -> tuple[_Instruction, ...]:
    return _Instruction(16, "avx512bw", emit), _Instruction(8, "avx2", emit)


def _pmaddwd(acc: Num, a: Num, b: Num) -> Num:
    name = {16: "avx512.pmaddw.d.512", 8: "avx2.pmadd.wd", 4: "sse2.pmadd.wd"}[acc.lanes]
    acc += _intrinsic(f"x86.{name}", INT32, a.bits(INT16), b.bits(INT16))
    # Empty assembly keeps LLVM from regrouping integer sums, for which it lacks the registers.
    signature = ir.FunctionType(acc.value.type, [acc.value.type])
    pinned = acc.builder.asm(signature, "", "=v,0", [acc.value], side_effect=True)
    return Num(acc.builder, pinned, acc.dtype)


def _pmaddubsw(a: Num, b: Num) -> Num:
    name = {16: "avx512.pmaddubs.w.512", 8: "avx2.pmadd.ub.sw", 4: "ssse3.pmadd.ub.sw.128"}[a.lanes]
    return _intrinsic(f"x86.{name}", INT16, a.bits(UINT8), b.bits(INT8))


def _pmaddubsw_pmaddwd(acc: Num, a: Num, b: Num) -> Num:
    pairs = _pmaddubsw(a, b)
    return _pmaddwd(acc, pairs, pairs.like(1))


def pair_products(unsigned: Num, signed: Num, processor: Processor) -> Num:
    """Multiply the bytes of two int32 vectors, and add neighbours. The sums must fit in int16."""
    if processor.has({16: "avx512bw", 8: "avx2", 4: "ssse3"}[signed.lanes]):
        return _pmaddubsw(unsigned, signed)
    x, y = unsigned.bits(UINT16), signed.bits(INT16)
    return (x & 0xFF).bits(INT16) * (y << 8 >> 8) + (x >> 8).bits(INT16) * (y >> 8)


def _sdot(acc: Num, a: Num, b: Num) -> Num:
    return _intrinsic("aarch64.neon.sdot.v4i32.v16i8", INT32, acc, a.bits(INT8), b.bits(INT8))


def _vdpbf16ps(acc: Num, a: Num, b: Num) -> Num:
    # llvmlite has no bfloat type. LLVM upgrades this older signature, with int32 operands.
    return _intrinsic("x86.avx512bf16.dpbf16ps.512", FLOAT32, acc.bits(FLOAT32), a, b).bits(INT32)


def _emulate_vdpbf16ps(acc: Num, a: Num, b: Num) -> Num:
    """Add the upper pair first, and flush subnormals to 0 throughout, as the instruction does."""

    def flushed(bits: Num) -> Num:
        x = bits.bits(FLOAT32)
        return where(abs(x) < 2.0**-126, x * 0, x)

    acc = flushed(acc)
    for x, y in ((a & -(1 << 16), b & -(1 << 16)), (a << 16, b << 16)):
        acc = flushed(flushed(x).fma(flushed(y), acc))
    return acc.bits(INT32)


BYTES = DotProduct("bytes", UINT8, INT8)
SIGNED_BYTES = DotProduct("signed bytes", INT8, INT8)
SMALL_BYTES = DotProduct("small bytes", UINT8, INT8)
MAX_SMALL_WEIGHT = 64
"""The largest magnitude of B for `SMALL_BYTES`, which saturates pairs of products at 16 bits."""
SHORTS = DotProduct("shorts", INT16, INT16)
BFLOAT16S = DotProduct("bfloat16s", UINT16, UINT16, FLOAT32)
_INSTRUCTIONS = {
    BYTES: _vnni("vpdpbusd"),
    SIGNED_BYTES: (_Instruction(4, "dotprod", _sdot),),
    SMALL_BYTES: _before_vnni(_pmaddubsw_pmaddwd),
    SHORTS: (*_vnni("vpdpwssd"), *_before_vnni(_pmaddwd), _Instruction(4, "sse2", _pmaddwd)),
    BFLOAT16S: (_Instruction(16, "avx512bf16", _vdpbf16ps),),
}
"""The best instruction comes first."""


class DotMicrokernel(GemmMicrokernel):
    """The GEMM microkernel with a dot product in place of the fma. It moves lanes as float32."""

    dot: DotProduct = field(kw_only=True)

    def dot_products(self, level: Level) -> tuple[str, ...]:
        return DOT_PRODUCTS

    def multiply_add(self, code: Code, a: Num, b: Num, acc: Num) -> Num:
        acc, a, b = (each.bits(INT32) for each in (acc, a, b))
        return self.dot.emit(acc, a, b, code.processor).bits(FLOAT32)

    def add(self, acc: Num, earlier: Num) -> Num:
        return (acc.bits(self.dot.acc) + earlier.bits(self.dot.acc)).bits(FLOAT32)
