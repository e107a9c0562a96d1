"""MatMulNBits with `accuracy_level=4`, which rounds its activations to int8 in blocks."""

from dataclasses import replace

import numpy as np
import pytest

import interp
from interp.backends.cpu.codegen.host import host_processor
from interp.backends.cpu.quantized.nbits import int8_gemm
from interp.backends.cpu.target import DOT_PRODUCTS, LEVELS
from tests.cpu.native import TARGETS, Native, check
from tests.cpu.sketch import Sketch, seeded, text_model
from tests.cpu.test_integers import PLANNED_FOR
from tests.helpers import assert_close, f32, node_model, normal

OTHER_TARGETS = [
    *PLANNED_FOR.values(),
    host_processor().without(DOT_PRODUCTS),
    replace(TARGETS["portable"], level=LEVELS["neon"]),
]
"""Those with and without each dot product, which `check` does not try."""


def _model(k, b, scales, zeros=None, bits=4, then="y = Identity(p)", level=4, x="n"):
    n, _, length = b.shape
    sizes = f"K={k}, N={n}, bits={bits}, block_size={length * 8 // bits}, accuracy_level={level}"
    more = {} if zeros is None else {"z": zeros}
    body = f"p = com.microsoft.MatMulNBits<{sizes}>({', '.join(['x, b, s', *more])}); {then}"
    return text_model(f"float[{x}, {k}] x", body, b=b, s=scales, **more)


def _weights(k, n, bits=4, block=32, seed=0):
    blocks, rng = -(-k // block), np.random.default_rng(seed)
    return rng.integers(0, 256, (n, blocks, block * bits // 8), np.uint8), normal(n, blocks)


def _check_everywhere(proto, feeds, **tolerances):
    (y,), kernels = check(proto, feeds, **tolerances)
    for target in OTHER_TARGETS:
        assert_close(Native(proto, target)(feeds), [y], **tolerances)
    return y, kernels


@seeded(0.4)
def test_any_sizes_and_formats(seed):
    """Every block peaks at 127 times a power of two, so all sums are exact in any order."""
    s, rng = Sketch(seed), np.random.default_rng(seed)
    bits, block = s.choice([2, 4, 4, 8]), s.choice([16, 32, 32, 64, 128, 256])
    k, n = s.choice([5, 32, 100, 300]), s.choice([1, 31, 65, 300])
    b, _ = _weights(k, n, bits, block, seed)
    blocks, outer = b.shape[1], s.choice([[], [1], [2, 2], [7], [3, 9]])
    x = f32(rng.integers(-40, 41, (*outer, k))) + f32(s.choice([0, 0.25, 0.5]))
    x[..., ::block] = s.choice([-127, 127])
    packed = rng.integers(0, 256, (n, -(-blocks * bits // 8)), np.uint8)
    zeros = s.choice([None, packed, f32(rng.integers(0, 2 << bits, (n, blocks)) / 2)])
    scales = f32(rng.choice([-1, 1, 2], (n, blocks)))
    sizes = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": 4}
    a = s.input(x.T.copy() / 4)
    a = s.node("Transpose", a) if s.random() < 0.5 else s.input(x / 4)
    bias = s.choice([None, s.data((n,))])
    y = s.node("MatMulNBits", a, b, scales, zeros, None, bias, domain="com.microsoft", **sizes)
    proto = s.model(s.node("Relu", y) if s.random() < 0.5 else y)
    _, kernels = _check_everywhere(proto, s.feeds, rtol=0, atol=0)
    assert kernels[-2:] == ["round to int8", f"matmul of int8 by {bits}-bit weights"]


@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 256), (8, 256)])
def test_the_largest_products_do_not_saturate(bits, block):
    b = np.full((3, 512 // block, block * bits // 8), 0xFF, np.uint8)
    x = np.repeat(f32([[127], [-127]]), 512, axis=1)
    proto = _model(512, b, np.ones(b.shape[:2], np.float32), bits=bits)
    y, _ = _check_everywhere(proto, {"x": x}, rtol=0, atol=0)
    assert (y == x[:, :1] * 512 * (2 ** (bits - 1) - 1)).all()


@pytest.mark.parametrize("kept", [0xFFFF_0000, 0xFFFF_E000, 0xFFFF_FFFF], ids=hex)
@pytest.mark.parametrize("level", [0, 4])
def test_scales_lose_no_bits(kept, level):
    b, scales = _weights(64, 40)
    scales = ((abs(scales) + 0.1).view(np.uint32) & kept).view(np.float32)
    x = 127 * np.eye(64, dtype=np.float32)[[3, 40]]
    check(_model(64, b, scales, level=level), {"x": x}, rtol=2e-7, atol=0)


def test_what_odd_blocks_give():
    b, scales = _weights(80, 20)
    x = np.tile(normal(80), (9, 1))
    x[0, 5], x[1, 79], x[2, 33], x[3, 0] = np.nan, np.nan, np.inf, -np.inf
    x[4], x[5], x[6, :32], x[7, :32] = 0, 1e-37, 0, 1e-42
    x[8] *= 2.0**-110
    y, _ = _check_everywhere(_model(80, b, scales), {"x": x}, rtol=1e-4, atol=0)
    assert np.isnan(y[:4]).all()
    assert not y[4:6].any()
    assert (y[6] == y[7]).all()
    assert y[8].all()


@pytest.mark.parametrize("target", [*TARGETS.values(), *OTHER_TARGETS])
def test_a_row_does_not_depend_on_the_others(target):
    native, x = Native(_model(200, *_weights(200, 70), normal(70, 7)), target), normal(31, 200)
    (whole,) = native({"x": x})
    for rows in slice(0, 1), slice(30, 31), slice(5, 8), slice(3, 20):
        assert native({"x": x[rows]})[0].tobytes() == whole[rows].tobytes()


def test_readers_of_one_value_round_it_once():
    again = "q = com.microsoft.MatMulNBits<K=64, N=9, block_size=32, accuracy_level=4>(x, b, t)"
    proto = _model(64, *_weights(64, 9), then=f"t = Neg(s); {again}; y = Mul(p, q)")
    _, kernels = check(proto, {"x": normal(3, 64)}, rtol=1e-4)
    assert kernels.count("round to int8") == 1


@pytest.mark.parametrize(("level", "block"), [(0, 32), (1, 32), (2, 32), (3, 32), (4, 512)])
def test_other_levels_and_larger_blocks_stay_float32(level, block):
    b, scales = _weights(512, 9, block=block)
    feeds = {"x": normal(2, 512)}
    (y,), kernels = check(_model(512, b, scales, level=level), feeds, atol=1e-3)
    assert kernels == ["matmul of 4-bit weights"]
    assert (y == Native(_model(512, b, scales, level=0))(feeds)[0]).all()


@pytest.mark.parametrize("optimize", [False, True])
def test_the_gradient_passes_straight_through_the_rounding(optimize):
    feeds, seeds, weights = {"x": normal(3, 50)}, {"y": normal(3, 9)}, _weights(50, 9)
    models = (interp.load(_model(50, *weights, level=n), optimize=optimize) for n in (4, 0))
    assert_close(*(model.backward(feeds, seeds)["x"] for model in models))


def test_halves_are_rounded_from_their_own_values():
    b, scales = _weights(64, 9)
    inputs = [normal(5, 64, dtype=np.float16), b, scales.astype(np.float16)]
    sizes = {"K": 64, "N": 9, "block_size": 32, "accuracy_level": 4}
    model = node_model("com.microsoft::MatMulNBits", inputs, constants=[1, 2], **sizes)
    assert "matmul of int8 by 4-bit weights" in check(*model, rtol=1e-3, atol=0)[1]


def test_streaming_the_weights_changes_no_bit(monkeypatch):
    proto, feeds = _model(200, *_weights(200, 70)), {"x": normal(1, 200)}
    (cached,) = Native(proto)(feeds)
    monkeypatch.setattr(int8_gemm, "_STREAMED_BYTES", 0)
    (streamed,) = Native(proto, replace(host_processor(), streams_past_l3=True))(feeds)
    assert streamed.tobytes() == cached.tobytes()
