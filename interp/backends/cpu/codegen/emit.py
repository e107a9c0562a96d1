"""Microkernels: functions of integers, whose loops and memory accesses are written in Python.

The body of `for i in code.range(...)` runs once, and emits the body of a native loop.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from interp.backends.cpu.codegen import llvm_ir as ir
from interp.backends.cpu.codegen.numbers import (
    Num,
    call_intrinsic,
    constant,
    ir_type,
    mangled,
    where,
)
from interp.backends.cpu.target import Level, Processor
from interp.ir.dtypes import BOOL, INT32, INT64, UINT8, DType
from interp.program.calls import Derived
from interp.support.records import Record

Index: TypeAlias = Num | int


class Microkernel(Record):
    """The key of an inner loop, and its emitter. Fields are what the code is specialised for."""

    opt_level: ClassVar[int] = 2
    """LLVM's level. 1 takes half the time, and suits code whose inner loops it makes the same."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def dot_products(self, level: Level) -> tuple[str, ...]:
        """Return the `DOT_PRODUCTS` that it is compiled with, where the processor has them."""
        return ()

    def emit(self, code: Code, *arguments: Any, **keywords: Any) -> None:
        """Write the body. The native function has one int64 for each parameter after `code`."""
        raise NotImplementedError

    def llvm_ir(self, processor: Processor, symbol: str) -> str:
        word, count = ir_type(INT64), len(inspect.signature(self.emit).parameters) - 1
        function = ir.Function(ir.Module(), ir.FunctionType(word, [word] * count), symbol)
        function.attributes.add("nounwind")
        builder = ir.IRBuilder(function.append_basic_block())
        self.emit(Code(builder, processor), *(Num(builder, x, INT64) for x in function.args))
        builder.ret(word(0))
        return str(function.module)


class Choice(Record):
    """One of several microkernels, picked by the sizes of a run. None stands for the address 0."""

    index: Derived
    options: tuple[Microkernel | None, ...]


class Variable:
    """A number that a native loop may change."""

    def __init__(self, initial: Num) -> None:
        self._model, self._cell = initial, _alloca(initial.builder, initial.value.type)
        self.value = initial

    @property
    def value(self) -> Num:
        return Num(self._model.builder, self._model.builder.load(self._cell), self._model.dtype)

    @value.setter
    def value(self, new: Num) -> None:
        self._model.builder.store(self._model.like(new).value, self._cell)


class Code:
    """The body of a microkernel as it is emitted: loops, branches, loads and stores."""

    def __init__(self, builder: Any, processor: Processor) -> None:
        self.builder, self.processor, self.lanes = builder, processor, processor.lanes

    def number(self, value: float, dtype: DType = INT64, lanes: int = 1) -> Num:
        return constant(self.builder, value, dtype, lanes)

    def when(self, condition: Num) -> AbstractContextManager[Any]:
        return self.builder.if_then(condition.value)

    def range(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Num]:
        index = Variable(self.number(0) + start)
        test, body, end = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch((index.value < stop).value, body, end)
        self.builder.position_at_end(body)
        yield index.value
        index.value += step
        self.builder.branch(test)
        self.builder.position_at_end(end)

    def spans(self, stop: Num, lanes: int | None = None, start: Index = 0) -> Iterator[Span]:
        """Loop over whole vectors, and then the masked remainder. The body is emitted for both."""
        lanes = lanes or self.lanes
        remainder = (stop - start) & (lanes - 1)
        for index in self.range(start, stop - remainder, lanes):
            yield Span(self, index, lanes)
        with self.when(remainder > 0):
            yield Span(self, stop - remainder, lanes, remainder)

    def wide_spans(self, stop: Num, vectors: int) -> Iterator[Span]:
        """Loop as `spans` does, but several vectors at a time while the row has that many."""
        lanes = vectors * self.lanes
        whole = stop & -lanes if vectors > 1 else self.number(0)
        if vectors > 1:
            yield from (Span(self, index, lanes) for index in self.range(0, whole, lanes))
        yield from self.spans(stop, start=whole)

    def pointer(self, address: Num, offset: Index = 0) -> Any:
        base = self.builder.inttoptr(address.value, ir.PointerType())
        if isinstance(offset, int) and not offset:
            return base
        step = offset if isinstance(offset, Num) else self.number(offset)
        return self.builder.gep(base, [step.value], source_etype=ir.IntType(8))

    def load(self, address: Num, dtype: DType, offset: Index = 0, lanes: int = 1) -> Num:
        """Load a scalar or a vector from `offset` bytes after `address`."""
        stored = _in_memory(dtype)
        value = self.builder.load(
            self.pointer(address, offset), align=1, typ=ir_type(stored, lanes)
        )
        return Num(self.builder, value, stored).astype(dtype)

    def store(self, value: Num, address: Num, offset: Index = 0) -> None:
        stored = value.astype(_in_memory(value.dtype))
        self.builder.store(stored.value, self.pointer(address, offset), align=1)

    def stack(self, size: int) -> Num:
        """Return the address of `size` bytes, which last until the return."""
        cell = _alloca(self.builder, ir.IntType(8), size)
        cell.align = 64
        return Num(self.builder, self.builder.ptrtoint(cell, ir_type(INT64)), INT64)

    def word(self, words: Num, index: Index) -> Num:
        return self.load(words, INT64, index * 8)

    def prefetch(self, address: Num, offset: Index = 0, *, non_temporal: bool = False) -> None:
        """Prefetch into L2, or for one use only. It never faults."""
        read, locality, data = _int32(0), _int32(0 if non_temporal else 2), _int32(1)
        pointer = self.pointer(address, offset)
        call_intrinsic(
            self.builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, locality, data
        )


@dataclass(frozen=True)
class Span:
    """One vector's worth of a row, from element `start` on."""

    code: Code
    start: Num
    lanes: int
    count: Num | None = None
    """How many lanes lie inside the row, if not all do."""

    def masked(self, value: Num, otherwise: float) -> Num:
        return value if self.count is None else where(self._mask(), value, otherwise)

    def load(self, row: Num, dtype: DType, stride: Num | None = None) -> Num:
        """Load this span of a row, whose elements are adjacent or else `stride` bytes apart."""
        code, stored = self.code, _in_memory(dtype)
        if stride is not None:
            return self._gather(row + self.start * stride, stored, stride).astype(dtype)
        offset = self.start * dtype.itemsize
        if self.count is None:
            return code.load(row, dtype, offset, self.lanes)
        type_ = ir_type(stored, self.lanes)
        operands = code.pointer(row, offset), _int32(1), self._mask().value, type_(None)
        value = call_intrinsic(
            code.builder, f"llvm.masked.load.{mangled(type_)}.p0", type_, *operands
        )
        return Num(code.builder, value, stored).astype(dtype)

    def store(self, value: Num, row: Num, stride: Num | None = None) -> None:
        code, value = self.code, value.splat(self.lanes).astype(_in_memory(value.dtype))
        offset = self.start * value.dtype.itemsize
        if stride is None and self.count is None:
            code.store(value, row, offset)
        elif stride is None:
            name = f"llvm.masked.store.{mangled(value.value.type)}.p0"
            operands = value.value, code.pointer(row, offset), _int32(1), self._mask().value
            call_intrinsic(code.builder, name, ir.VoidType(), *operands)
        else:
            for lane in code.range(0, self.lanes if self.count is None else self.count):
                item = Num(
                    code.builder, code.builder.extract_element(value.value, lane.value), value.dtype
                )
                code.store(item, row, (self.start + lane) * stride)

    def _gather(self, first: Num, dtype: DType, stride: Num) -> Num:
        """Load strided elements. Lanes outside the row repeat its last one."""
        code, vector = self.code, ir_type(dtype, self.lanes)(ir.Undefined)
        for lane in range(self.lanes):
            index = code.number(lane) if self.count is None else (self.count - 1).at_most(lane)
            item = code.load(first, dtype, index * stride)
            vector = code.builder.insert_element(vector, item.value, _int32(lane))
        return Num(code.builder, vector, dtype)

    def _mask(self) -> Num:
        assert self.count is not None
        indices = ir_type(INT32, self.lanes)(list(range(self.lanes)))
        return Num(self.code.builder, indices, INT32) < self.count.astype(INT32)


def across_lanes(vector: Num, combine: Callable[[Num, Num], Num]) -> Num:
    """Combine all lanes, as a tree."""
    while (half := vector.lanes // 2) > 1:
        low, high = (vector.shuffle(vector, [*range(i, i + half)]) for i in (0, half))
        vector = combine(low, high)
    return combine(vector.lane(0), vector.lane(1))


def any_lane(flags: Num) -> Num:
    """Return whether any lane of a vector of bools is true."""
    name = f"llvm.vector.reduce.or.{mangled(flags.value.type)}"
    return Num(flags.builder, call_intrinsic(flags.builder, name, ir_type(BOOL), flags.value), BOOL)


def _alloca(builder: Any, type_: Any, count: int | None = None) -> Any:
    entry = ir.IRBuilder(builder.function.entry_basic_block)
    entry.position_at_start(entry.block)
    cell = entry.alloca(type_, count)
    builder.position_at_end(builder.block)
    return cell


def _int32(value: int) -> Any:
    return ir.IntType(32)(value)


def _in_memory(dtype: DType) -> DType:
    return UINT8 if dtype == BOOL else dtype
