"""`Formula`, the microkernel of fused elementwise operators, and the functions that it knows."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from interp.backends.cpu.codegen.emit import Code
from interp.backends.cpu.codegen.numbers import Num, maximum, minimum, where
from interp.backends.cpu.elementwise import functions, halves, trigonometry
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel
from interp.backends.cpu.target import Processor
from interp.ir.dtypes import INT32, DType, is_narrow_float
from interp.program.expressions import Term


def _quotient(a: Num, b: Num) -> Num:
    """Divide by a positive `b`, and truncate. Integers would trap on a masked lane's 0."""
    return (a / b).intrinsic("trunc") if a.dtype.kind == "f" else a / b.at_least(1)


def _remainder(a: Num, b: Num) -> Num:
    rest = a - _quotient(a, b) * b
    return rest.intrinsic("copysign", a) if a.dtype.kind == "f" else rest


def _modulus(a: Num, b: Num) -> Num:
    rest = _remainder(a, b)
    return where(rest < 0, rest + b, abs(rest))


ANY_DTYPE: dict[str, Callable[..., Num]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": abs,
    "Max": lambda *inputs: reduce(maximum, inputs),
    "Min": lambda *inputs: reduce(minimum, inputs),
    "Relu": lambda x: x.at_least(0),
    "Equal": Num.equals,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": operator.invert,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "BitwiseNot": operator.invert,
    "Where": where,
    "Cast": lambda x: x,
}
FLOATS: dict[str, Callable[..., Num]] = {
    "Div": operator.truediv,
    "Reciprocal": lambda x: 1 / x,
    "Sqrt": lambda x: x.intrinsic("sqrt"),
    "Floor": lambda x: x.intrinsic("floor"),
    "Ceil": lambda x: x.intrinsic("ceil"),
    "Round": lambda x: x.intrinsic("rint"),
    "IsNaN": lambda x: ~x.equals(x),
}
FLOAT32_ONLY: dict[str, Callable[..., Num]] = {
    "Exp": functions.exp,
    "Log": functions.log,
    "Log1p": functions.log1p,
    "Sigmoid": functions.sigmoid,
    "Tanh": functions.tanh,
    "Erf": functions.erf,
    "Gelu": functions.gelu,
    "Sin": trigonometry.sin,
    "Cos": trigonometry.cos,
    "Tan": trigonometry.tan,
    "Atan": trigonometry.atan,
}
_VARIANTS: dict[str, Callable[..., Num]] = {
    "GeluTanh": functions.gelu_tanh,
    "HalfPower": lambda x: where(x.equals(-math.inf), math.inf, abs(x.intrinsic("sqrt"))),
    "Pow": functions.power,
    "Quotient": _quotient,
    "Remainder": _remainder,
    "Modulus": _modulus,
    "AtLeast": Num.at_least,
    "AtMost": Num.at_most,
    "CastInRange": lambda x: where(x.equals(x), x, 0).truncated(),
    "FromFloat16": halves.from_float16,
    "FromBfloat16": halves.from_bfloat16,
    "ToFloat16": halves.to_float16,
    "ToBfloat16": halves.to_bfloat16,
    "RoundToFloat16": lambda x: halves.from_float16(halves.to_float16(x)),
    "RoundToBfloat16": lambda x: halves.from_bfloat16(halves.to_bfloat16(x)),
    "BitsAsInt32": lambda x: x.bits(INT32),
}
_FUNCTIONS = ANY_DTYPE | FLOATS | FLOAT32_ONLY | _VARIANTS
_FLOAT16_INSTRUCTIONS: dict[str, Callable[..., Num]] = {
    "FromFloat16": halves.extend_float16,
    "ToFloat16": halves.truncate_to_float16,
    "RoundToFloat16": lambda x: halves.extend_float16(halves.truncate_to_float16(x)),
}
_SLOW = frozenset({*FLOAT32_ONLY, "GeluTanh", "Pow"})


def functions_for(processor: Processor) -> dict[str, Callable[..., Num]]:
    converts_float16 = processor.has("f16c") or processor.has("neon")
    return _FUNCTIONS | _FLOAT16_INSTRUCTIONS if converts_float16 else _FUNCTIONS


class Formula(BlockMicrokernel):
    """A microkernel that stores the last of its terms, or with none copies its one input."""

    opt_level = 1
    terms: tuple[Term, ...] = ()

    def __post_init__(self) -> None:
        layouts = tuple(layout._replace(dtype=_held(layout.dtype)) for layout in self.layouts)
        terms = tuple(term._replace(dtype=_held(term.dtype)) for term in self.terms)
        self.__dict__.update(layouts=layouts, terms=terms)

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        # A polynomial is one long chain of instructions, so several run side by side.
        is_slow = any(term.function in _SLOW for term in self.terms)
        # A downcast is cheapest where its results fill a vector.
        chains = 4 if is_slow or self.layouts[0].dtype.itemsize < 4 else 1
        table = functions_for(code.processor)
        for index in code.range(0, rows):
            result, *inputs = block.row(index)
            for span in code.wide_spans(columns, chains):
                values = [row[span] for row in inputs]
                for function, dtype, arguments in self.terms:
                    values.append(table[function](*(values[i] for i in arguments)).astype(dtype))
                result[span] = values[-1]


def _held(dtype: DType) -> DType:
    """Return the dtype in registers: a float of 16 bits is only converted, so uint16 holds it."""
    return np.dtype(np.uint16) if dtype.itemsize == 2 and is_narrow_float(dtype) else dtype


def cost_of(terms: tuple[Term, ...]) -> int:
    """Return roughly the time for an element, where a copy takes 1."""
    return 1 + sum(4 for term in terms if term.function in _SLOW)
