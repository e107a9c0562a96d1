"""Attention by panels of queries and by decoding."""

from functools import partial

import numpy as np
import pytest

from tests.cpu.native import Native, check
from tests.cpu.sketch import Sketch, quarters, seeded, text_model
from tests.cpu.threaded import run_threaded
from tests.helpers import f32, node_model, normal

LOWEST = np.finfo(np.float32).min
QK = "t = Transpose<perm=[0, 2, 1]>(k); p = MatMul(q, t);"
ENDINGS = {
    "plain": "w = Softmax(s); y = MatMul(w, v)",
    "guarded": "w = Softmax(s); n = IsNaN(w); g = Where(n, zero, w); y = MatMul(g, v)",
}
INPUTS = "float[2, s, 12] q, float[2, t, 12] k, float[2, t, 7] v"


@seeded(0.6)
def test_attention(seed):
    s = Sketch(seed)
    queries, keys, key_size, value_size = s.sizes(4, most=200_000)
    keys, key_size, value_size = max(keys, 2), max(key_size, 2), max(value_size, 2)
    batch = [s.choice([1, 2, 3]) for _ in range(s.randint(0, 2))]
    masking = s.sample(["Add", "Where"], s.randint(0, 2))
    operand = partial(s.operand, fixed=bool(masking))
    q = operand([*batch, queries, key_size])
    k = operand([*s.stretchable(batch), key_size, keys])
    v = operand([*s.stretchable(batch), keys, value_size])
    scores = s.node("Mul", s.node("MatMul", q, k), f32(0.25))
    for op in masking:
        shape = s.stretchable([*batch, queries, keys])
        if op == "Add":
            scores = s.node(op, scores, operand(shape))
        else:
            scores = s.node(op, operand(shape, bool), scores, f32(s.choice([-2, LOWEST])))
    y = s.node("MatMul", s.node("Softmax", scores), v)
    assert "attention" in s.check(y, atol=1e-5) or queries <= 8


def _feeds(queries, keys):
    return {"q": normal(2, queries, 12), "k": normal(2, keys, 12), "v": normal(2, keys, 7)}


def test_one_plan_serves_any_numbers_of_queries_and_keys():
    proto = text_model(INPUTS, f"{QK} s = Mul(p, c); {ENDINGS['plain']}", c=0.5)
    sizes = [(70, 300), (1, 300), (2, 17), (3, 1), (5, 129), (300, 8), (33, 64)]
    _, kernels = check(proto, *(_feeds(*each) for each in sizes), atol=1e-5)
    assert kernels == ["decode", "attention"]


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 300), (200, 1), (197, 131)])
def test_shared_heads_and_rows_that_are_all_masked(queries, keys):
    q, k, v = normal(1, 4, queries, 9), normal(1, 2, keys, 9), normal(1, 2, keys, 5)
    mask = quarters(queries, keys, dtype=bool)
    mask[0] = False
    (y,), kernels = check(*node_model("Attention", [q, k, v, mask], symbolic=True), atol=1e-5)
    assert "attention" in kernels
    assert not y[:, :, 0].any()


@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize(("queries", "kernel"), [(1, "decode"), (300, "attention")])
def test_the_same_bits_on_any_number_of_threads(queries, kernel, is_causal):
    """Attention is the only step, so it is what runs threaded. A NaN makes it repair some rows."""
    q, k, v = normal(1, 3, queries, 16), normal(1, 3, 700, 16), normal(1, 3, 700, 16, seed=1)
    v[0, 1, 200, 3] = np.nan
    proto, feeds = node_model("Attention", [q, k, v], is_causal=is_causal)
    alone = Native(proto)
    (expected,) = alone(feeds)
    assert alone.kernels == [kernel]
    for threads in (2, 5):
        (y,) = run_threaded(Native(proto, threads=threads), feeds)
        assert y.tobytes() == expected.tobytes()


def _masks(queries, keys):
    """Return masks: causal, in a window, padded on either side, and with a fully masked row."""
    behind = np.arange(queries)[:, None] + (keys - queries) - np.arange(keys)
    padded = np.broadcast_to(abs(np.arange(keys) - 150) < 10, behind.shape)
    blind = padded & (np.arange(queries) != queries // 2)[:, None]
    return [behind >= 0, (behind >= 0) & (behind < 20), padded, blind]


@pytest.mark.parametrize("ending", ENDINGS)
def test_masked_out_keys(ending):
    body = f"{QK} s = Add(p, m); {ENDINGS[ending]}"
    proto = text_model(f"{INPUTS}, float[s, t] m", body, zero=0.0)
    runs = [
        _feeds(queries, 300) | {"m": f32(np.where(seen, 0, hidden))}
        for queries in (150, 1)
        for seen in _masks(queries, 300)
        for hidden in (-np.inf, LOWEST)
    ]
    assert "maskbounds" in check(proto, *runs, atol=1e-5)[1]


@pytest.mark.parametrize("masking", ["Add(p, m)", "Where(seen, p, m)"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_masked_keys_and_values_that_are_huge_or_not_finite(ending, masking):
    body = f"{QK} seen = Equal(m, zero); s = {masking}; {ENDINGS[ending]}"
    proto, runs = text_model(f"{INPUTS}, float[t] m", body, zero=0.0), []
    for queries in (20, 1):
        feeds = _feeds(queries, 140) | {"m": f32(np.where(np.arange(140) < 9, 0, -2e30))}
        for name in "qkv":
            for special in (np.nan, np.inf, -np.inf, 1e33):
                runs.append(feeds | {name: feeds[name].copy()})
                runs[-1][name][0, -1, -1] = special
    check(proto, *runs, atol=1e-5)


def test_layers_share_what_is_derived_from_their_mask():
    body = "a = Attention(x, x, x, m); y = Attention(a, a, a, m)"
    proto = text_model("float[1, 2, s, 8] x, float[s, s] m", body)
    _, kernels = check(proto, {"x": normal(1, 2, 20, 8), "m": normal(20, 20)}, atol=1e-5)
    assert [*map(kernels.count, ("attention", "maskbounds", "transposition"))] == [2, 1, 1]


def _decoder_layers(dtype="float"):
    layer = "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>"
    body = f"""a, k1, v1 = {layer}(x, x, x, past, past, last, total);
        y, k2, v2 = {layer}(a, x, x, past, past, last, total)"""
    inputs = f"{dtype}[b, s, 48] x, {dtype}[b, 2, p, 24] past, int32[b] last, int32 total"
    return text_model(inputs, body, "y k1 v2")


def _tokens(length, kept, totals, dtype=np.float32):
    batch, total = len(totals), np.array(max(totals), np.int32)
    x, past = normal(batch, length, 48, dtype=dtype), normal(batch, 2, kept, 24, dtype=dtype)
    return {"x": x, "past": past, "last": np.int32(totals) - 1, "total": total}


def test_a_cache_grows_or_is_a_buffer_of_any_length():
    steps = [(1, 5, [6]), (1, 1500, [1501, 683]), (3, 1500, [684, 3]), (4, 2, [2, 6]), (4, 0, [4])]
    check(_decoder_layers(), *(_tokens(*step) for step in steps), all_native=False, atol=1e-5)


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_only_one_step_waits_for_the_length_of_the_caches(name, dtype):
    feeds, tolerance = _tokens(1, 5, [6], dtype), 10 * np.finfo(dtype).eps
    _, kernels = check(_decoder_layers(name), feeds, all_native=False, atol=tolerance)
    assert kernels.count("numpy") == 1
    assert "write_cache" in kernels
