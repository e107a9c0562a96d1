"""Attention in which each query reads a range of keys, and the limits of its arithmetic."""

import ml_dtypes
import numpy as np
import pytest

import interp
from tests.cpu.native import Native, check
from tests.cpu.sketch import text_model
from tests.helpers import assert_close, f32, i64, node_model, normal

LOWEST = np.finfo(np.float32).min
HEADS = "float[b, 4, s, 9] q, float[b, 2, t, 9] k, float[b, 2, t, 5] v"
SPELLED = "t = Transpose<perm=[0, 1, 3, 2]>(k); p = MatMul(q, t);"


def _heads(queries, keys):
    return {"q": normal(2, 4, queries, 9), "k": normal(2, 2, keys, 9), "v": normal(2, 2, keys, 5)}


@pytest.mark.parametrize("attributes", ["is_causal=1", "left_window_size=40, softcap=1.5"])
def test_ranges_with_a_mask_that_pads_on_the_left(attributes):
    """The first causal queries read only keys that the mask holds at its lowest."""
    body = f"y = Attention<{attributes}>(q, k, v, m, , , n)"
    proto = text_model(f"{HEADS}, float[b, 1, 1, t] m, int64[b] n", body)
    runs = [
        _heads(queries, 300) | {"m": padding, "n": i64([300, 170])}
        for queries in (260, 1)
        for hidden in (LOWEST, -np.inf)
        for padding in [f32(np.where(np.arange(300) < [[150], [0]], hidden, 0)[:, None, None])]
    ]
    check(proto, *runs, atol=1e-5)


@pytest.mark.parametrize("special", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("name", "kv")
@pytest.mark.parametrize("optimize", [True, False])
def test_a_token_reaches_only_the_queries_that_read_it(optimize, name, special):
    body = "y = Attention<is_causal=1, left_window_size=20>(q, k, v)"
    model, feeds = interp.load(text_model(HEADS, body), optimize=optimize), _heads(200, 200)
    expected = model.run(feeds)["y"]
    feeds[name][1, 0, 125, 3] = special
    y = model.run(feeds)["y"]
    readers = 1, slice(2), slice(125, 146)
    assert (y[readers] != expected[readers]).any(axis=(0, 2)).all() or name == "k"
    y[readers] = expected[readers]
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("queries", [1, 30])
def test_slots_past_the_length_of_a_cache_are_not_read(queries):
    proto = text_model(f"{HEADS}, int64[b] n", "y = Attention(q, k, v, , , , n)")
    feeds = _heads(queries, 140) | {"n": i64([0, 133])}
    (expected,) = Native(proto)(feeds)
    for cache in (feeds["k"], feeds["v"]):
        cache[0], cache[1, :, 133:] = np.inf, np.nan
    (y,), _ = check(proto, feeds, atol=1e-5)
    np.testing.assert_array_equal(y, expected)
    assert not y[0].any()


@pytest.mark.parametrize("queries", [1, 30])
def test_sinks_and_a_local_window(queries):
    q, k, past = normal(2, queries, 32), normal(2, queries, 16), normal(2, 2, 200, 8)
    total = 200 + queries
    inputs = [q, k, -k, past, past, np.int32([total - 1, 99]), np.array(total, np.int32)]
    options = {"num_heads": 4, "kv_num_heads": 2, "local_window_size": 150, "outputs": 3}
    inputs += [None] * 4 + [f32([0, 3, -np.inf, 100])]
    proto, feeds = node_model("com.microsoft::GroupQueryAttention", inputs, **options)
    _, kernels = check(proto, feeds, all_native=False, atol=1e-5)
    assert ("decode" if queries == 1 else "attention") in kernels


@pytest.mark.parametrize("queries", [1, 20])
def test_huge_values_do_not_overflow_before_they_are_averaged(queries):
    feeds = _heads(queries, 300)
    feeds["v"][0, 0, :, :2] = 3e38, 1e-35
    (y,), _ = check(text_model(HEADS, "y = Attention(q, k, v)"), feeds, atol=1e-5)
    np.testing.assert_allclose(y[0, :2, :, :2] / f32([3e38, 1e-35]), 1, rtol=1e-5)


def test_scales_before_the_matmul_keep_it_from_overflowing():
    body = """t = Transpose<perm=[0, 2, 1]>(x); a = Mul(x, c); e = Mul(t, c); p = MatMul(a, e);
        w = Softmax(p); y = MatMul(w, x)"""
    x = normal(1, 9, 4)
    x[0, 3, 1] = 4e19
    (y,), kernels = check(text_model("float[1, 9, 4] x", body, c=0.25), {"x": x}, atol=1e-5)
    assert "attention" in kernels
    assert np.isfinite(y).all()


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("place", [0, 299])
def test_a_subnormal_weight_counts(place, queries):
    q, k = np.ones((1, 1, queries, 1), np.float32), np.zeros((1, 1, 300, 1), np.float32)
    k[..., 150, :], v = 90, np.zeros((1, 1, 300, 2), np.float32)
    v[..., place, :] = 1e38, np.inf
    (y,), _ = check(*node_model("Attention", [q, k, v]), rtol=1e-4)
    assert_close(y[0, 0, 0], f32([1e38 * np.exp(-90), np.inf]))


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("slope", [0, 3])
def test_a_million_keys_do_not_drift(queries, slope):
    """With a slope, every block of keys has a higher score than all before it."""
    ramp = np.linspace(0, 1, 1_000_000, dtype=np.float32)
    q, v = np.full((1, 1, queries, 1), slope, np.float32), np.stack([ramp * 0 + 0.1, ramp], -1)
    proto, feeds = node_model("Attention", [q, ramp.reshape(1, 1, -1, 1), v[None, None]])
    weights = np.exp(slope * ramp.astype(np.float64))
    expected = np.broadcast_to(f32(weights @ v / weights.sum()), (1, 1, queries, 2))
    assert_close(Native(proto)(feeds), [expected], rtol=1e-5, atol=0)
    assert_close(interp.load(proto, optimize=False).run(feeds)["y0"], expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_scores_of_16_bits_are_rounded_as_written(name, dtype):
    """The lowest mask swamps small scores, and takes those under -16 to -inf in float16."""
    shapes = {"q": "[1, 2, s, 8]", "k": "[1, 2, t, 8]", "v": "[1, 2, t, 8]", "m": "[s, t]"}
    body = f"""{SPELLED} u = Mul(p, c); a = Add(u, m); w = Softmax(a); n = IsNaN(w);
        g = Where(n, zero, w); y = MatMul(g, v)"""
    inputs = ", ".join(f"{name}{shape} {key}" for key, shape in shapes.items())
    proto = text_model(inputs, body, c=np.array(0.3, dtype), zero=np.array(0, dtype))
    q, k, v = (normal(1, 2, length, 8, seed=i) for i, length in enumerate((20, 30, 30)))
    q[..., 1, 0], q[..., 2, 0], k[..., 0] = -40, 300, 4
    mask = np.where(np.arange(20)[:, None] < 2, ml_dtypes.finfo(dtype).min, np.zeros(30))
    feeds = {key: x.astype(dtype) for key, x in zip(shapes, (q, k, v, mask), strict=True)}
    tolerance = 2 * float(ml_dtypes.finfo(dtype).eps)
    single = feeds | {"q": feeds["q"][:, :, :1], "m": feeds["m"][:1]}
    assert "attention" in check(proto, feeds, single, rtol=tolerance, atol=tolerance)[1]


@pytest.mark.parametrize("ending", ["Greater(a, c)", "Cast<to=7>(a)", "Cast<to=10>(a)"])
def test_what_follows_attention_has_its_own_dtype(ending):
    proto = text_model(HEADS, f"a = Attention<is_causal=1>(q, k, v); y = {ending}", c=0.1)
    check(proto, _heads(20, 20), _heads(1, 20), rtol=1e-3)
