"""A result that is exact as written stays exact, and no rewrite changes what a comparison sees."""

import numpy as np
import pytest

import interp
from interp.ops.operator import Operator
from interp.ops.registry import all_operators
from interp.passes import sensitivity
from tests.cpu.native import Native
from tests.cpu.sketch import text_model
from tests.helpers import assert_close, f32, normal
from tests.passes.planning import recognised


def as_written(body, x, **constants):
    """Return the optimised result, which is the very numbers of the graph as written."""
    name = "float" if x.dtype == np.float32 else x.dtype.name
    proto = text_model(f"{name}[{', '.join(map(str, x.shape))}] x", body, **constants)
    y, expected = (interp.load(proto, optimize=flag).run({"x": x})["y"] for flag in (True, False))
    assert_close(y, expected, rtol=0, atol=0)
    return y


def ones(*shape):
    return np.ones(shape, np.float32)


def test_a_mean_of_ones_reaches_one():
    body = "p = MatMul(x, w); m = Div(p, count); y = GreaterOrEqual(m, one)"
    assert as_written(body, ones(1, 100), w=ones(100, 2), count=100.0, one=1.0).all()


@pytest.mark.parametrize(
    ("body", "x", "w"),
    [
        ("p = MatMul(x, w); y = Div(p, n)", ones(5, 49), ones(49, 3)),
        ("p = Gemm<alpha=0.1>(x, w); y = Mul(p, n)", ones(5, 50), ones(50, 3) / 4),
        ("p = Conv(x, w); y = Div(p, n)", ones(1, 1, 9, 9), ones(2, 1, 7, 7)),
        ("p = ConvTranspose(x, w); y = Div(p, n)", ones(1, 49, 2, 2), ones(49, 2, 1, 1)),
        ("p = Div(x, n); y = Conv(p, w)", 49 * ones(1, 1, 9, 9), ones(2, 1, 7, 7)),
        ("p = MatMul(x, w); a = Add(p, n); y = Add(a, tenth)", -ones(5, 49), ones(49, 3)),
    ],
)
def test_exact_sums_stay_exact_in_an_output(body, x, w):
    as_written(body, x, w=w, n=49.0, tenth=0.1)


def test_one_filter_of_whole_numbers_among_trained_ones_stays_exact():
    w = np.column_stack([ones(49), normal(49, 3)])
    proto = text_model("float[2, 49] x", "p = MatMul(x, w); y = Div(p, n)", w=w, n=49.0)
    assert interp.load(proto).run({"x": ones(2, 49)})["y"][:, 0].tolist() == [1, 1]


def test_a_window_of_zeros_gives_the_bias_as_written():
    body = "c = Conv(x, w, b); d = Div(c, n); y = BatchNormalization(d, g, b, b, v)"
    constants = {"w": normal(40, 2, 3, 3), "b": normal(40), "g": normal(40, seed=1), "n": 49.0}
    as_written(body, 0 * ones(1, 2, 4, 4), v=1 + abs(normal(40)), **constants)


def test_an_input_that_is_normalised_to_zeros_gives_exactly_zero():
    body = "s = Mul(x, scale); z = Add(s, shift); y = Conv(z, w)"
    x, scale = f32(np.arange(1, 41)).reshape(1, 40, 1, 1), normal(40, 1, 1)
    assert not as_written(body, x, scale=scale, shift=-x * scale, w=normal(3, 40, 1, 1)).any()


def test_adding_and_taking_off_a_large_number_rounds_to_whole_numbers():
    body = "p = MatMul(x, w); a = Add(p, large); y = Sub(a, large)"
    as_written(body, normal(4, 5), w=normal(5, 3), large=1.5 * 2**23)


@pytest.mark.parametrize(
    ("rest", "is_folded"),
    [
        ("y = Greater(d, n)", False),
        ("t = Transpose(d); r = Relu(t); y = Floor(r)", False),
        ("y = Round(d)", False),
        ("y = Sign(d)", False),
        ("y = IsInf(d)", False),
        ("y = Cast<to=7>(d)", False),
        ("y = LeakyRelu(d)", True),
        ("y = HardSwish(d)", True),
        ("y = QuantizeLinear(d, n)", False),
        ("y = ArgMax(d)", False),
        ("y = Sqrt(d)", False),
        ("m = ReduceMean(d); y = Less(m, n)", False),
        ("s = Softmax(d); y = Hardmax(s)", False),
        ("q = MatMul(d, whole); y = Floor(q)", False),
        ("s = Mul(d, d); a = Add(s, n); y = Sqrt(a)", True),
        (
            "e = Cast<to=1>(two); s = Pow(d, e); c = CastLike(n, s); a = Add(s, c); y = Sqrt(a)",
            True,
        ),
        ("y, scale, zero = DynamicQuantizeLinear(d)", True),
        ("q = MatMul(d, w); y = Floor(q)", True),
    ],
)
def test_trained_weights_take_a_scale_unless_they_reach_a_decision(rest, is_folded):
    body = f"p = MatMul(x, w); d = Div(p, n); {rest}"
    w = normal(4, 4)
    product, *_ = recognised(body, "float[6, 4] x", w=w, whole=np.rint(w), two=2, n=3.0).nodes
    assert (product.inputs[1].constant == (w / 3 if is_folded else w)).all()


def test_sensitivity_names_only_operators_that_exist():
    def names(kind):
        return {getattr(kind, "name", "")}.union(*map(names, kind.__subclasses__()))

    all_operators()
    listed = [each for each in vars(sensitivity).values() if isinstance(each, set)]
    assert not set().union(*listed) - names(Operator)


def test_the_tail_of_a_spelled_out_gelu_is_zero_to_a_comparison():
    body = """d = Div(x, root); e = Erf(d); g = Add(e, one); m = Mul(x, g); h = Mul(m, half);
        y = Less(h, zero)"""
    y = as_written(body, f32([-8, -1, 1]), root=2**0.5, one=1.0, half=0.5, zero=0.0)
    assert y.tolist() == [False, True, False]


def test_a_spelled_out_norm_divides_before_a_floor():
    body = "p = Mul(x, x); m = ReduceMean(p, axes); r = Sqrt(m); n = Div(x, r); y = Floor(n)"
    assert as_written(body, f32(np.arange(1, 200))[:, None] * ones(2), axes=[1]).all()


@pytest.mark.parametrize(
    "body",
    [
        "NORM; t = Less(rows, two); kept = Compress<axis=0>(n, t); y = Less(kept, two)",
        """s = ReduceSum(x); t = Less(two, s);
        i = If(t) <then_branch = a () => (n) { NORM }, else_branch = b () => (e) { e = Neg(x) }>;
        y = Less(i, two)""",
        "l = Loop(turns, yes, x) <body = b (i, c, v) => (c, n) { NORM }>; y = Less(l, two)",
        "l, y = Loop(turns, yes, x) <body = b (i, c, v) => (c, n, t) { NORM; t = Less(v, two) }>",
    ],
)
def test_a_decision_is_seen_across_graph_breaks_and_subgraphs(body):
    """As written, the square overflows and the norm is 0. The fused operator would give 4."""
    norm = "p = Mul(x, x); m = ReduceMean(p, axes); r = Sqrt(m); n = Div(x, r)"
    constants = {"axes": [1], "two": 2.0, "turns": np.array(20), "yes": np.array(True)}
    body = f"rows = ReduceMin<keepdims=0>(x, axes); {body.replace('NORM', norm)}"
    assert as_written(body, 1e30 * np.eye(3, 16, dtype=np.float32), **constants)[-1].all()


def test_a_dequantised_mask_is_counted_exactly():
    body = """a = DequantizeLinear(x, scale); b = DequantizeLinear(w, scale); p = MatMul(a, b);
        y = Equal(p, count)"""
    codes = np.full((8, 8), 10, np.uint8)
    assert as_written(body, codes, w=codes, scale=0.1, count=8.0).all()


@pytest.mark.parametrize("product", ["Gemm(x, b, c)", "Conv(x, b, c)"])
def test_a_dequantised_gemm_of_16_bits_adds_its_bias_before_it_rounds(product):
    ends = (1,) * ("Conv" in product)
    x, w = (
        np.float16([2048, 1]).reshape(1, 2, *ends),
        np.ones((1, 2, 1) if ends else (2, 1), np.int8),
    )
    body = f"b = DequantizeLinear(w, scale); y = {product}"
    assert as_written(body, x, w=w, scale=np.float16(1), c=np.float16([-2048])) == 1


def test_a_decision_behind_an_integer_gemm_leaves_the_fusions_before_it():
    body = """p = Mul(x, x); m = ReduceMean(p, axes); r = Sqrt(m); n = Div(x, r);
        q, scale, zero = DynamicQuantizeLinear(n); i = MatMulInteger(q, w, zero);
        f = Cast<to=1>(i); s = Mul(f, scale); y = ArgMax(s)"""
    native = Native(text_model("float[4, 8] x", body, axes=[1], w=np.ones((8, 3), np.int8)))
    native({"x": normal(4, 8)})
    assert "normalize" in native.kernels


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("source", ["Identity(x)", "Transpose<perm=[0, 1, 3, 2]>(x)"])
def test_a_resized_image_is_truncated_to_the_same_bytes(mode, source):
    body = f'i = {source}; r = Resize<mode="{mode}">(i, , , sizes); y = Cast<to=2>(r)'
    proto = text_model("float[1, 3, h, w] x", body, sizes=[1, 3, 20, 21])
    models = [interp.load(proto, optimize=flag) for flag in (True, False)]
    for sizes in ((17, 13), (17, 43), (43, 17), (29, 31)):
        y, expected = (model.run({"x": 255 * ones(1, 3, *sizes)})["y"] for model in models)
        assert_close(y, expected, rtol=0, atol=0)


def test_powers_that_float32_holds_are_exact():
    powers = [(b, e) for b in range(-40, 300) for e in range(25) if abs(b) ** e <= 2**24]
    cases = [(b, e, b**e) for b, e in powers] + [(b**4, 0.75, b**3) for b in range(64)]
    base, exponent, power = f32([*cases, (2, -149, 2.0**-149), (10, 10, 1e10)]).T
    proto = text_model("float[n] x, float[n] e", "y = Pow(x, e)")
    assert (interp.load(proto).run({"x": base, "e": exponent})["y"] == power).all()


@pytest.mark.parametrize(
    ("op", "x", "y"),
    [
        ("Exp", [0, -np.inf, -200, 100], [1, 0, 0, np.inf]),
        ("Log", [1, 0, np.inf], [0, -np.inf, np.inf]),
        ("Sigmoid", [0, 20, -200, np.inf], [0.5, 1, 0, 1]),
        ("Tanh", [0, 10, -10, 1e-30], [0, 1, -1, 1e-30]),
        ("Erf", [0, 4, -4], [0, 1, -1]),
        ("Gelu", [0, 10, -20, 1e-30], [0, 10, 0, 5e-31]),
        ("Softplus", [-200, 30], [0, 30]),
        ("Sin", [0, 1e-30], [0, 1e-30]),
        ("Cos", [0], [1]),
    ],
)
def test_functions_are_exact_at_their_fixed_points_and_limits(op, x, y):
    assert (as_written(f"y = {op}(x)", f32(x)) == f32(y)).all()


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_a_norm_divides_exactly(op):
    x = f32(np.arange(1, 200))[:, None] * f32([1, -1] * 7)
    assert (abs(as_written(f"y = {op}<epsilon=0.0>(x, one)", x, one=ones(14))) == 1).all()


@pytest.mark.parametrize("count", [7, 41, 49, 768])
def test_the_norm_of_a_constant_line_is_its_bias(count):
    x = normal(200, 1) * ones(count)
    assert not as_written("y = LayerNormalization(x, one)", x, one=ones(count)).any()


def test_a_subnormal_probability_is_not_zero():
    y = as_written("p = Softmax(x); y = Sign(p)", f32([0, -90, -100, -110, -np.inf]))
    assert y.tolist() == [1, 1, 1, 0, 0]


def test_a_product_is_rounded_before_it_is_added():
    body = "p = Mul(x, w); n = Neg(x); q = Mul(n, w); y = Add(p, q)"
    assert not as_written(body, normal(99), w=normal(99, seed=1)).any()
