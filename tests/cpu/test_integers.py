"""GEMMs of bytes, on every kind of dot product, and the quantising around them."""

from dataclasses import replace

import numpy as np
import pytest

import interp
from interp.backends.cpu.target import LEVELS
from tests.cpu.native import TARGETS, Native, check
from tests.cpu.sketch import Sketch, seeded, text_model
from tests.helpers import assert_close, f32, node_model, normal

BYTES = [np.uint8, np.int8]
PLANNED_FOR = {
    "bytes": replace(TARGETS["avx2"], emulated=("avxvnni",)),
    "signed bytes": replace(TARGETS["portable"], level=LEVELS["neon"], emulated=("dotprod",)),
    "small bytes": replace(TARGETS["avx2"], emulated=("avx2",)),
}
"""Targets that have the instructions for each dot product of bytes, or else emulate them."""


def check_exactly(proto, *runs):
    """Run `check`, and on the processors that multiply bytes too. Return the kernels of each."""
    check(proto, *runs, rtol=0, atol=0)
    plain, kernels = interp.load(proto, optimize=False), {}
    for name, target in PLANNED_FOR.items():
        native = Native(plain, target)
        for feeds in runs:
            assert_close(native(feeds), list(plain.run(feeds).values()), rtol=0, atol=0)
        kernels[name] = native.kernels
    return kernels


def codes(s, shape, dtype, spread=256):
    """Return random codes around the middle of the range. Many lie at the ends of the spread."""
    numbers = np.random.default_rng(s.getrandbits(32)).integers(-spread, spread, shape)
    middle = 128 if dtype == np.uint8 else 0
    return np.asarray(middle + numbers.clip(-spread // 2, spread // 2 - 1)).astype(dtype)


class IntegerSketch(Sketch):
    def data(self, shape, dtype=np.float32):
        return codes(self, shape, dtype) if dtype in BYTES else super().data(shape, dtype)

    def zero_point(self, dtype, shapes):
        shape = self.choice(shapes)
        return self.choice([None, self.data(shape, dtype), self.input(self.data(shape, dtype))])

    def right_factor(self, shape, zero_shapes):
        """Return B and its zero point: of 7 bits, symmetric, any constant, or a run's input."""
        dtype, kind = self.choice(BYTES), self.choice(["small", "symmetric", "any", "any", "run"])
        if kind == "run":
            return self.operand(shape, dtype, fixed=True), self.zero_point(dtype, zero_shapes)
        weights = codes(self, shape, dtype, 128 if kind == "small" else 256)
        if kind == "any":
            return weights, self.data(self.choice(zero_shapes), dtype)
        return weights, np.array(128, dtype) if dtype == np.uint8 else None


@seeded(0.5)
def test_matmul(seed):
    s = IntegerSketch(seed)
    (rows, depth), columns, dtype = s.sizes(2), s.choice([1, 7, 64, 125]), s.choice(BYTES)
    outer = s.choice([[], [], [3], [2, 1]])
    a, a_zero = s.operand([*outer, rows, depth], dtype), s.zero_point(dtype, [[], [1], [rows]])
    b, b_zero = s.right_factor([*s.choice([[], [], [3]]), depth, columns], [[], [columns]])
    check_exactly(s.model(s.node("MatMulInteger", a, b, a_zero, b_zero)), s.feeds)


@seeded(0.5)
def test_convolution(seed):
    s = IntegerSketch(seed)
    kernel = [s.choice([1, 2, 3]) for _ in range(s.choice([1, 2, 2]))]
    group, channels, dtype = s.choice([1, 1, 2]), s.choice([1, 3, 4, 8, 18]), s.choice(BYTES)
    filters, sizes = group * s.choice([7, 64]), [s.randint(5, 9) for _ in kernel]
    x = s.operand([2, *sizes, group * channels], dtype)
    x = s.node("Transpose", x, perm=[0, len(sizes) + 1, *range(1, len(sizes) + 1)])
    w, w_zero = s.right_factor([filters, channels, *kernel], [[], [filters]])
    attributes = {name: [s.choice([1, 1, 2]) for _ in kernel] for name in ("strides", "dilations")}
    pads = {"pads": [s.randint(0, 2) for _ in kernel * 2]}
    attributes |= s.choice([{}, pads, pads, {"auto_pad": "SAME_LOWER"}])
    y = s.node("ConvInteger", x, w, s.zero_point(dtype, [[]]), w_zero, group=group, **attributes)
    check_exactly(s.model(y), s.feeds)


@pytest.mark.parametrize("weight", [-128, -65, -64, 64, 65, 127])
def test_the_largest_products_do_not_saturate(weight):
    a, b = np.full((7, 3100), 255, np.uint8), np.full((3100, 7), weight, np.int8)
    proto, feeds = node_model("MatMulInteger", [a, b], constants=[1])
    kernels = check_exactly(proto, feeds)
    assert (interp.load(proto).run(feeds)["y0"] == 3100 * 255 * weight).all()
    assert kernels["bytes"] == ["matmul of bytes"]
    assert kernels["signed bytes"][-1] == "matmul of signed bytes"
    assert abs(weight) <= 64 or "matmul of small bytes" not in kernels["small bytes"]


def test_accumulators_wrap_around():
    a, b = np.zeros((1, 40_000), np.uint8), np.full((40_000, 7), 127, np.int8)
    proto, feeds = node_model(
        "MatMulInteger", [a, b, np.uint8(255), np.int8(-128)], constants=[1, 3]
    )
    check_exactly(proto, feeds)
    assert (interp.load(proto).run(feeds)["y0"] == 2**32 - 40_000 * 255 * 255).all()


def test_a_dynamically_quantised_layer_is_one_gemm():
    body = """q, scale, zero = DynamicQuantizeLinear(x); i = MatMulInteger(q, w, zero);
        f = Cast<to=1>(i); both = Mul(scale, scales); m = Mul(f, both); a = Add(m, bias);
        r = Relu(a); y = Add(r, x)"""
    w = codes(Sketch(0), (64, 64), np.int8)
    proto = text_model("float[n, 64] x", body, w=w, scales=normal(64), bias=normal(64, seed=1))
    kernels = check_exactly(proto, {"x": normal(3, 64)}, {"x": normal(700, 64)})["bytes"]
    assert kernels[-1] == "matmul of bytes"
    assert set(kernels[:-1]) == {"minmax", "formula"}


@pytest.mark.parametrize("special", [-7e8, 3e8, 0, np.inf, -np.inf, np.nan])
def test_the_range_is_found_wherever_it_lies(special):
    proto = text_model("float[n] x", "y, scale, zero = DynamicQuantizeLinear(x)", "y scale zero")
    runs = []
    for size, place in [(1, 0), (70, 69), (16_385, 8192), (50_001, 0), (50_001, 50_000)]:
        runs.append({"x": normal(size)})
        runs[-1]["x"][place] = special
    check(proto, *runs, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_quantising_rounds_to_even_and_saturates(dtype):
    x = f32([*np.arange(-300, 300) / 4, 1e5, -1e5, 3e38, -3e38, np.inf, -np.inf, np.nan])
    check(*node_model("QuantizeLinear", [x, f32(0.5), dtype(3)], constants=[1, 2]), rtol=0, atol=0)


def test_quantised_convolutions_chain():
    body = """a = QLinearConv<pads=[1, 1, 1, 1]>(x, s, z, w, scales, zeros, t, z, bias);
        y = QLinearConv<group=64, strides=[2, 2]>(a, t, z, taps, scales, zeros, t, z)"""
    s = Sketch(0)
    proto = text_model(
        "uint8[n, 3, h, 9] x",
        body,
        s=0.02,
        t=0.11,
        z=np.uint8(117),
        w=codes(s, (64, 3, 3, 3), np.int8),
        taps=codes(s, (64, 1, 3, 3), np.int8),
        scales=abs(normal(64)) / 200,
        zeros=np.zeros(64, np.int8),
        bias=np.arange(64, dtype=np.int32) * 99,
    )
    kernels = check_exactly(proto, {"x": codes(s, (2, 3, 8, 9), np.uint8)})
    assert "conv of bytes" in kernels["bytes"]
