"""Compile kernels with numba, and give their primitives a meaning."""

import platform
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, register_jitable

from interp.backends.cpu.codegen import kernel

_OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
"""Options for code that neither raises nor allocates, and so needs no support library."""
_ENTRY = """
define i64 @{symbol}(ptr %arguments, i64 %task, i64 %scratch) nounwind {{
  %result = alloca i64
  %exception = alloca ptr
  call i32 @"{name}"(ptr %result, ptr %exception, ptr %arguments, i64 %task, i64 %scratch)
  %status = load i64, ptr %result
  ret i64 %status
}}
"""
"""A C function that calls one of numba's. numba's own would call Python to report an exception."""
_WORD = ir.IntType(64)
_WORDS = types.CPointer(types.int64)
_FIELDS = {
    "int64": types.int64,
    "float64": types.float64,
    "int64*": _WORDS,
    "float32*": types.CPointer(types.float32),
}


def kernel_ir(function: Callable[[Any, int, int], int], symbol: str) -> str:
    """Return LLVM IR for `int64 symbol(int64 *arguments, int64 task, int64 scratch)`."""
    with _unoptimised():
        text, name = _compiled(function)
    return text + _ENTRY.format(symbol=symbol, name=name)


@contextmanager
def _unoptimised() -> Iterator[None]:
    """Keep numba from optimising for this processor, so that its IR serves every level."""
    with global_compiler_lock:
        config.reload_config()  # Or else numba would, half way through.
        cpu_target.target_context.codegen()  # It keeps the settings that it is made under.
        saved = config.OPT, config.LOOP_VECTORIZE
        config.OPT, config.LOOP_VECTORIZE = 0, 0
        try:
            yield
        finally:
            config.OPT, config.LOOP_VECTORIZE = saved


@cache
def _compiled(function: Callable[[Any, int, int], int]) -> tuple[str, str]:
    while kernel.helpers:
        register_jitable(**_OPTIONS)(kernel.helpers.pop())
    body = numba.njit(**_OPTIONS)(function)
    layout = _numba_type(next(iter(typing.get_type_hints(function).values())))

    def unpack(words: Any) -> Any:
        """Load the kernel's arguments from the block that holds them."""

    @_primitive(unpack, lambda words: layout)
    def _(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load_fields(context, builder, layout, args[0], count())

    def entry(words: Any, task: int, scratch: int) -> int:
        return body(unpack(words), task, scratch)

    compiled = numba.njit(types.int64(_WORDS, types.int64, types.int64), **_OPTIONS)(entry)
    (result,) = compiled.overloads.values()
    return result.library.get_llvm_str(), result.fndesc.llvm_func_name


def _numba_type(hint: Any) -> Any:
    if typing.get_origin(hint) is typing.Annotated:
        return _FIELDS[hint.__metadata__[0]]
    fields = typing.get_type_hints(hint, include_extras=True).values()
    return types.BaseTuple.from_types([_numba_type(field) for field in fields], hint)


def _load_fields(context: Any, builder: Any, type_: Any, words: Any, index: Iterator[int]) -> Any:
    if isinstance(type_, types.BaseTuple):
        fields = [_load_fields(context, builder, field, words, index) for field in type_]
        return context.make_tuple(builder, type_, fields)
    word = builder.load(builder.gep(words, [_WORD(next(index))]))
    convert = builder.inttoptr if isinstance(type_, types.CPointer) else builder.bitcast
    return convert(word, context.get_value_type(type_))


def _primitive(stub: Callable[..., Any], result: Callable[..., Any]) -> Callable[[Any], Any]:
    """Have numba type calls of `stub` by `result`, and compile them by the decorated function."""
    members = {"key": stub, "generic": lambda self, args, keywords: result(*args)(*args)}
    infer_global(stub, types.Function(type(stub.__name__, (AbstractTemplate,), members)))
    return lower_builtin(stub, types.VarArg(types.Any))


def _words(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    return [
        builder.ptrtoint(value, _WORD)
        if isinstance(type_, types.CPointer)
        else context.cast(builder, value, type_, types.int64)
        for type_, value in zip(signature.args, args, strict=True)
    ]


def _atomic_operands(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    _, index, *values = _words(context, builder, signature, args)
    return [builder.gep(args[0], [index]), *values]


@_primitive(kernel.call, lambda microkernel, *arguments: types.int64)
def _call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    microkernel, *arguments = _words(context, builder, signature, args)
    shape = ir.FunctionType(_WORD, [_WORD] * len(arguments))
    return builder.call(builder.inttoptr(microkernel, shape.as_pointer()), arguments)


@_primitive(kernel.elements, lambda address, kind: types.CPointer(kind.instance_type))
def _elements(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.inttoptr(args[0], context.get_value_type(signature.return_type))


@_primitive(kernel.address, lambda array: types.int64)
def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.ptrtoint(args[0], _WORD)


@_primitive(kernel.stack, lambda: _WORDS)
def _stack(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return cgutils.alloca_once(builder, _WORD, size=kernel.STACK_WORDS)


@_primitive(kernel.copy_bytes, lambda to, source, count: types.none)
def _copy_bytes(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    *addresses, size = _words(context, builder, signature, args)
    to, source = (builder.inttoptr(word, cgutils.voidptr_t) for word in addresses)
    cgutils.raw_memcpy(builder, to, source, size, 1)
    return context.get_dummy_value()


@_primitive(kernel.atomic_load, lambda words, index: types.int64)
def _atomic_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load_atomic(*_atomic_operands(context, builder, signature, args), "acquire", 8)


@_primitive(kernel.atomic_store, lambda words, index, value: types.none)
def _atomic_store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    place, value = _atomic_operands(context, builder, signature, args)
    builder.store_atomic(value, place, "release", 8)
    return context.get_dummy_value()


@_primitive(kernel.atomic_add, lambda words, index, value: types.none)
def _atomic_add(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    builder.atomic_rmw("add", *_atomic_operands(context, builder, signature, args), "acq_rel")
    return context.get_dummy_value()


@_primitive(kernel.compare_and_swap, lambda words, index, expected, value: types.boolean)
def _compare_and_swap(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    operands = _atomic_operands(context, builder, signature, args)
    return builder.extract_value(builder.cmpxchg(*operands, "acq_rel", "acquire"), 1)


@_primitive(kernel.pause, lambda: types.none)
def _pause(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    hints = {
        **dict.fromkeys(("x86_64", "amd64"), ("llvm.x86.sse2.pause", [])),
        **dict.fromkeys(("aarch64", "arm64"), ("llvm.aarch64.hint", [ir.IntType(32)(1)])),
    }
    name, operands = hints.get(platform.machine().lower(), ("llvm.donothing", []))
    shape = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    builder.call(cgutils.get_or_insert_function(builder.module, shape, name), operands)
    return context.get_dummy_value()
