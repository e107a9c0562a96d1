"""Fused elementwise arithmetic, in every dtype that has kernels."""

import numpy as np
import pytest
from onnx import helper

from interp.backends.cpu.elementwise.formula import ANY_DTYPE, FLOATS
from tests.cpu.native import check
from tests.cpu.sketch import Sketch, quarters, seeded, text_model
from tests.helpers import assert_close, f32, node_model

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["float32", "float64", "bool", *INTEGERS]
ON_NUMBERS = {"Add": 2, "Sub": 2, "Mul": 2, "Abs": 1, "Max": 3, "Min": 3, "Equal": 2, "Less": 2}
ON_NUMBERS |= {"LessOrEqual": 2, "Greater": 2, "GreaterOrEqual": 2}
ON_SIGNED = {"Neg": 1, "Relu": 1}
ON_BITS = {"BitwiseAnd": 2, "BitwiseOr": 2, "BitwiseXor": 2, "BitwiseNot": 1}
ON_FLOATS = dict.fromkeys(["Reciprocal", "Sqrt", "Floor", "Ceil", "Round", "IsNaN"], 1) | {"Div": 2}
OPERATORS = {
    "f": ON_NUMBERS | ON_SIGNED | ON_FLOATS,
    "i": ON_NUMBERS | ON_SIGNED | ON_BITS,
    "u": ON_NUMBERS | ON_BITS,
    "b": {"And": 2, "Or": 2, "Xor": 2, "Not": 1, "Equal": 2},
}
"""For each kind of dtype, the operators and their numbers of inputs."""


def extremes(dtype):
    if dtype == "bool":
        return np.array([False, True, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 100, info.min, info.min + 1, info.max // 2 + 1, info.max], dtype)
    info = np.finfo(dtype)
    sizes = [0, 0.5, 1, 1.5, 2.5, 300.7, 2**23 + 1, 3e9, 1e19, info.smallest_subnormal, info.max]
    return np.array([*sizes, *np.negative(sizes), np.inf, -np.inf, np.nan], dtype)


def test_the_tables_here_cover_the_exact_functions():
    assert {*ANY_DTYPE, *FLOATS} <= {"Where", "Cast"}.union(*OPERATORS.values())


@pytest.mark.parametrize("dtype", DTYPES)
def test_operators_are_exact_on_all_pairs_of_extremes(dtype):
    s, values = Sketch(0), extremes(dtype)
    a, b = (s.input(x.ravel()) for x in np.meshgrid(values, values))
    c = s.input(np.resize(values[1:], values.size**2))
    results = [s.node(op, *(a, b, c)[:n]) for op, n in OPERATORS[values.dtype.kind].items()]
    s.check(*results, s.node("Where", s.node("Equal", a, c), a, b), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_casts(dtype):
    s = Sketch(0)
    x = s.input(np.resize(extremes(dtype), 41))
    codes = (helper.np_dtype_to_tensor_dtype(np.dtype(to)) for to in DTYPES if to != dtype)
    s.check(*(s.node("Cast", x, to=code) for code in codes), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32"])
def test_casts_wrap_around_every_power_of_two(dtype):
    s, powers = Sketch(0), f32(2.0 ** np.arange(-2, 70))
    sizes = np.concatenate([powers, 3 * powers, *(np.nextafter(powers, to) for to in (0, np.inf))])
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    s.check(s.node("Cast", s.input(f32([sizes, -sizes])), to=code), rtol=0, atol=0)


@pytest.mark.parametrize("exponent", [2, 3, 4, -1, -2, 0.5, -0.5])
def test_simple_powers(exponent):
    x = f32([0, -0.0, 0.3, -1.7, 1e9, 1e-9, 1e30, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):  # Given a scalar, NumPy takes a root, which is NaN at -inf.
        expected = f32(np.power(x, np.full(x.shape, float(exponent))))
    results, kernels = check(
        *node_model("Pow", [x, f32(exponent)], constants=[1]), rtol=3e-7, atol=0
    )
    assert_close(results, [expected], rtol=3e-7, atol=0)
    assert kernels == ["formula"]


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "float32", "float64"])
def test_division_by_constants_that_need_no_check(dtype):
    s, values = Sketch(0), extremes(dtype)
    x = s.input(np.append(values, np.array([-7, -8, -0.0, -1e-9, 5.25]).astype(dtype))[:, None])
    divisors = np.array([1, 2, 64] if "float" in dtype else [1, 7, 64], dtype)
    results = [s.node("Mod", x, divisors, fmod=fmod) for fmod in (0, 1)]
    s.check(*results, s.node("Div", x, divisors), rtol=0, atol=0)


@pytest.mark.parametrize("bound", [0.5, -np.inf, np.nan])
@pytest.mark.parametrize("op", ["Max", "Min"])
def test_a_constant_bound_keeps_nan(op, bound):
    check(*node_model(op, [extremes("float32"), f32(bound)], constants=[1]))


@seeded(1.5)
def test_formulas_over_views(seed):
    s = Sketch(seed)
    shape = s.sizes(s.randint(0, 4), most=40_000)
    dtype = s.choice([np.float32, np.float32, np.float32, np.float64, np.int8, np.int64])
    values = [s.operand(shape, dtype)]
    for _ in range(s.randint(1, 4)):
        other = s.choice([s.choice(values), s.operand(s.stretchable(shape), dtype)])
        values.append(s.node(s.choice(["Add", "Sub", "Max"]), *s.sample([values[-1], other], 2)))
    s.check(s.node("Transpose", values[-1]), s.choice(values[1:]), rtol=0, atol=0)


@pytest.mark.parametrize("columns", [1, 3, 63, 64, 65, 129, 16_385])
def test_tails_of_slow_functions(columns):
    proto = text_model("float[n, m] x, float[n, 1] b", "t = Tanh(x); y = Add(t, b)")
    check(proto, {"x": quarters(3, columns), "b": quarters(3, 1)})


@pytest.mark.parametrize("anchored", [False, True])
def test_more_operands_than_a_kernel_has_room_for(anchored):
    s = Sketch(0)
    y = s.input(s.data([3, 5]))
    y = s.node("MatMul", y, s.data([5, 5])) if anchored else y
    s.check(s.node("Sum", y, *(s.input(s.data([3, 5]), fixed=True) for _ in range(70))))


def test_one_operator_with_more_operands_than_that():
    check(*node_model("Max", [quarters(3, seed=i) for i in range(70)]), all_native=False)
