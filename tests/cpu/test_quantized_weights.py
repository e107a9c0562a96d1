"""GEMMs that read quantised weights as codes: MatMulNBits, and DequantizeLinear before them."""

import ml_dtypes
import numpy as np
import pytest

import interp
from interp.ir.dtypes import finite_range
from interp.runtime.recording import recording
from models.agreement import relative_error
from tests.cpu.native import Native, check
from tests.cpu.sketch import Sketch, quarters, seeded, text_model
from tests.cpu.test_integers import BYTES, check_exactly
from tests.helpers import f32, node_model, normal

CODES = [*BYTES, ml_dtypes.int4, ml_dtypes.uint4]


def _codes(s, shape, dtype):
    low, high = finite_range(np.dtype(dtype))
    numbers = np.random.default_rng(s.getrandbits(32)).integers(low, high + 1, shape)
    return np.asarray(numbers).astype(dtype)


def _scales(s, shape):
    """Return powers of two, so that the order of a sum does not show."""
    return f32(2.0 ** np.random.default_rng(s.getrandbits(32)).integers(-2, 1, shape))


def _dequantized(s, codes, shape, dtype, **attributes):
    zeros = s.choice([None, _codes(s, shape, dtype)])
    return s.node("DequantizeLinear", codes, _scales(s, shape), zeros, **attributes)


@seeded(0.5)
def test_matmul_nbits(seed):
    s = Sketch(seed)
    bits, block = s.choice([2, 4, 4, 8]), s.choice([16, 32, 256])
    depth, columns = s.choice([5, 32, 100, 512]), s.choice([1, 31, 65, 300])
    blocks = -(-depth // block)
    zeros = [
        None,
        _codes(s, (columns, -(-blocks * bits // 8)), np.uint8),
        s.data((columns, blocks)),
    ]
    inputs = [
        s.data((*s.choice([[], [1], [2, 2], [7], [3, 7]]), depth)),
        _codes(s, (columns, blocks, block * bits // 8), np.uint8),
        _scales(s, s.choice([(columns, blocks), columns * blocks])),
        s.choice(zeros),
        None,
        s.choice([None, s.data((columns,))]),
    ]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    model = node_model(
        "com.microsoft::MatMulNBits", inputs, constants=range(1, 6), symbolic=True, **attributes
    )
    assert check(*model, rtol=0, atol=0)[1][-1] == f"matmul of {bits}-bit weights"


@seeded(0.5)
def test_dequantised_weights(seed):
    s = Sketch(seed)
    depth, columns, dtype = s.choice([7, 48, 160]), s.choice([1, 33, 70]), s.choice(CODES)
    form, block = s.choice(["MatMul", "Gemm", "Transpose"]), s.choice([16, 32, 48])
    shape, attributes = s.choice(
        [
            ((), {}),
            ((columns,), {"axis": 1}),
            ((-(-depth // block), columns), {"axis": 0, "block_size": block}),
        ]
    )
    codes = _codes(s, (depth, columns), dtype)
    if form != "MatMul":
        codes, shape = codes.T, shape[::-1]
        attributes["axis"] = 1 - attributes.get("axis", 0)
    w, a = _dequantized(s, codes, shape, dtype, **attributes), s.operand([s.randint(1, 30), depth])
    if form == "Gemm":
        y = s.node("Gemm", a, w, s.weights([columns]), transB=1, alpha=0.5, beta=2.0)
    else:
        y = s.node("MatMul", a, s.node(form, w, perm=[1, 0]) if form == "Transpose" else w)
    assert any(name.endswith("-bit weights") for name in s.check(y, rtol=0, atol=0))


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((32,), {"axis": 0}), ((32, 1), {"block_size": 16}), ((4, 16), {"axis": 0, "block_size": 8})],
)
def test_other_layouts_of_scales_are_folded(shape, attributes):
    s = Sketch(0)
    w = _dequantized(s, _codes(s, (32, 16), np.int8), shape, np.int8, **attributes)
    assert s.check(s.node("MatMul", s.input(quarters(3, 32)), w), rtol=0, atol=0) == ["matmul"]


@pytest.mark.parametrize("left", ["x", "d"], ids=["floats", "codes"])
def test_an_infinite_scale_is_not_taken_out_of_the_sum(left):
    body = f"d = DequantizeLinear(q, one); w = DequantizeLinear(c, s); y = MatMul({left}, w)"
    codes = np.int8([[1, 1], [-2, 1]])
    proto = text_model("float[1, 2] x, int8[1, 2] q", body, one=1.0, c=codes, s=f32([np.inf, 1]))
    (y,), _ = check(proto, {"x": f32([[1, 1]]), "q": np.int8([[1, 1]])})
    np.testing.assert_array_equal(y, [[np.nan, 2]])


def test_several_blocks_of_k():
    s = Sketch(0)
    w = _dequantized(
        s, _codes(s, (8192, 70), ml_dtypes.int4), (512, 70), ml_dtypes.int4, axis=0, block_size=16
    )
    s.check(s.node("MatMul", s.input(quarters(200, 8192)), w), rtol=0, atol=0)


def test_weights_stay_small_and_keep_their_precision():
    codes, x = _codes(Sketch(0), (512, 256), ml_dtypes.int4), normal(1, 512)
    body = "w = DequantizeLinear<axis=0, block_size=32>(codes, scales); y = MatMul(x, w)"
    proto = text_model("float[n, 512] x", body, codes=codes, scales=normal(16, 256))
    with recording() as run:
        y = interp.load(proto, threads=1).run({"x": x})["y"]
    assert sum(step.bytes for step in run.steps) < 0.7 * codes.size
    assert relative_error(y, interp.load(proto, optimize=False).run({"x": x})["y"]) < 1e-6


@seeded(0.5)
def test_dequantised_pairs_are_multiplied_as_integers(seed):
    s = Sketch(seed)
    op, left, right = s.choice(["MatMul", "Gemm", "Conv"]), s.choice(BYTES), s.choice(BYTES)
    x_shape, w_shape, axis, attributes = {
        "MatMul": ((2, 5, 18), (18, 7), -1, {}),
        "Gemm": ((5, 18), (7, 18), 0, {"transB": 1}),
        "Conv": ((2, 3, 5, 6), (7, 3, 3, 2), 0, {"pads": [1, 0, 2, 1]}),
    }[op]
    x = _dequantized(s, s.input(_codes(s, x_shape, left)), s.choice([(), (1,)]), left)
    w = _dequantized(s, _codes(s, w_shape, right), s.choice([(), (7,)]), right, axis=axis)
    bias = [] if op == "MatMul" else [_dequantized(s, _codes(s, (7,), np.int8), (), np.int8)]
    y = s.node(
        "QuantizeLinear", s.node(op, x, w, *bias, **attributes), f32(64), np.array(3, np.int8)
    )
    kernels = check_exactly(s.model(y), s.feeds)
    assert any(name.endswith("of bytes") for name in kernels["bytes"])


def test_dequantised_values_can_still_be_read_and_overridden():
    body = "w = DequantizeLinear(codes, scale); y = MatMul(x, w)"
    codes, x = _codes(Sketch(0), (16, 4), np.int8), quarters(2, 16)
    model = interp.load(text_model("float[2, 16] x", body, codes=codes, scale=0.5))
    results = model.run({"x": x}, outputs=["w", "y"])
    assert (results["w"] == codes / 2).all()
    assert (results["y"] == x @ results["w"]).all()
    assert not model.run({"x": x, "w": 0 * results["w"]})["y"].any()


def test_a_mismatch_names_the_matmul():
    body = "w = DequantizeLinear(codes, scale); y = MatMul(x, w)"
    proto = text_model("float[2, n] x", body, codes=np.ones((16, 4), np.int8), scale=0.5)
    with pytest.raises(interp.ShapeError, match=r"MatMul.*15 ≠ 16"):
        Native(proto)({"x": quarters(2, 15)})


def test_a_quantised_network_is_as_close_to_its_float_twin_as_on_the_definitions():
    layers = (
        "c = Conv<pads=[1, 1, 1, 1]>({x}, {w}); r = Relu(c); f = Flatten(r); y = MatMul({f}, {m})"
    )
    weights = {"w": normal(7, 3, 3, 3), "m": normal(175, 64)}
    twin = text_model("float[n, 3, 5, 5] x", layers.format(x="x", w="w", f="f", m="m"), **weights)
    pair = "q{0} = QuantizeLinear({0}, s{0}, z{0}); d{0} = DequantizeLinear(q{0}, s{0}, z{0}); "
    body = layers.format(x="dx", w="dw", f="df", m="dm").replace("y =", pair.format("f") + "y =")
    scales = {"sx": 0.03, "sw": 0.03, "sf": 0.09, "sm": 0.035}
    zeros = {"zx": np.uint8(120), "zw": np.int8(0), "zf": np.int8(-128), "zm": np.uint8(131)}
    body = "".join(map(pair.format, "xwm")) + body
    proto = text_model("float[n, 3, 5, 5] x", body, **weights, **scales, **zeros)
    feeds, native = {"x": normal(9, 3, 5, 5)}, Native(proto)
    exact, defined = (interp.load(p, optimize=False).run(feeds)["y"] for p in (twin, proto))
    assert relative_error(native(feeds)[0], exact) <= 1.2 * relative_error(defined, exact)
    assert {"conv", "matmul"}.isdisjoint(native.kernels)


def test_single_parameters_may_have_any_rank():
    s, shape = Sketch(0), (1, 1, 1, 1, 1)
    x, w = (
        s.node("DequantizeLinear", codes, _scales(s, shape), _codes(s, shape, np.uint8))
        for codes in (s.input(_codes(s, (3, 20), np.uint8)), _codes(s, (20, 7), np.uint8))
    )
    s.check(s.node("MatMul", x, w), rtol=0, atol=0)


def test_more_blocks_than_a_constant_may_be_broadcast_to():
    columns, blocks = 2100, 512
    b, scales = np.full((columns, blocks, 4), 0xFF, np.uint8), np.ones(columns * blocks, np.float32)
    inputs = [np.ones((1, 16 * blocks), np.float32), b, scales]
    sizes = {"K": 16 * blocks, "N": columns, "bits": 2, "block_size": 16}
    proto, feeds = node_model("com.microsoft::MatMulNBits", inputs, constants=[1, 2], **sizes)
    assert (interp.load(proto).run(feeds)["y0"] == 16 * blocks).all()
