"""The machine's peak float32 FLOP/s, from a loop of multiply-adds that never leave registers."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import product
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir

_LANES = (4, 8, 16)
_CHAINS = (12, 24)
"""Enough independent sums to hide an FMA's latency, for 16 registers and for 32."""
_STEPS = 10_000_000
_TRIES = 5


def measure_peak(threads: int) -> float:
    """The best rate of any vector width: a loop that this CPU's registers cannot hold is slower."""
    return max(_rate(lanes, chains, threads) for lanes, chains in product(_LANES, _CHAINS))


def _rate(lanes: int, chains: int, threads: int) -> float:
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)
    times = []
    with _compile(_loop(lanes, chains)) as code, ThreadPoolExecutor(threads) as pool:
        loop = signature(code.get_function_address("loop"))
        for _ in range(_TRIES):
            vectors = [(ctypes.c_float * lanes)(*[0.5] * lanes) for _ in range(threads)]
            start = time.perf_counter()
            list(pool.map(loop, [_STEPS] * threads, vectors))
            times.append(time.perf_counter() - start)
    return 2 * lanes * chains * _STEPS * threads / min(times)


def _loop(lanes: int, chains: int) -> Any:
    """`loop(steps, c)` repeats `x = x * c + c` on `chains` vectors, and leaves their sum in `c`."""
    counter, vector = ir.IntType(64), ir.VectorType(ir.FloatType(), lanes)
    module = ir.Module()
    fma = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32")
    signature = ir.FunctionType(ir.VoidType(), [counter, vector.as_pointer()])
    function = ir.Function(module, signature, "loop")
    steps, pointer = function.args
    entry, body, done = (function.append_basic_block() for _ in range(3))

    builder = ir.IRBuilder(entry)
    c = builder.load(pointer, align=4)
    builder.branch(body)

    builder.position_at_end(body)
    step, sums = builder.phi(counter), [builder.phi(vector) for _ in range(chains)]
    updated = [builder.call(fma, [x, c, c]) for x in sums]
    following = builder.add(step, counter(1))
    starts = [counter(0), *(vector([float(chain)] * lanes) for chain in range(chains))]
    for phi, start, again in zip([step, *sums], starts, [following, *updated], strict=True):
        phi.add_incoming(start, entry)
        phi.add_incoming(again, body)
    builder.cbranch(builder.icmp_signed("<", following, steps), body, done)

    builder.position_at_end(done)
    builder.store(reduce(builder.fadd, updated), pointer, align=4)
    builder.ret_void()
    return module


def _compile(module: Any) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=3
    )
    code = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine)
    code.finalize_object()
    return code
