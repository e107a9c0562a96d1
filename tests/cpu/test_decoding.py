"""Attention for a few queries over a KV cache, and the rotary embedding before it."""

import ml_dtypes
import numpy as np
import pytest

from interp.backends.cpu.launch import table
from interp.backends.cpu.memory import CpuMemory
from interp.backends.cpu.prebuild import catalogue
from tests.cpu.native import TARGETS, Native, check
from tests.cpu.sketch import Sketch, seeded, text_model
from tests.helpers import f32, i64, node_model, normal

ROW_MAJOR = "float[b, 2, t, d] k, float[b, 2, t, d] v", ""
TOKEN_MAJOR = (
    "float[t, b, 2, d] keys, float[t, b, 2, d] values",
    "k = Transpose<perm=[1, 2, 0, 3]>(keys); v = Transpose<perm=[1, 2, 0, 3]>(values);",
)


def _over_a_cache(layout, attributes="is_causal=1", heads=6, size=24):
    inputs = f"float[b, {heads}, s, d] q, {layout[0]}, int64[b] n".replace(" d]", f" {size}]")
    return text_model(inputs, f"{layout[1]} y = Attention<{attributes}>(q, k, v, , , , n)")


def _feeds(layout, counts, capacity, queries=1, heads=6, size=24):
    """The slots that no row fills hold NaN."""
    k, v = np.full((2, len(counts), 2, capacity, size), np.nan, np.float32)
    for row, count in enumerate(counts):
        k[row, :, :count], v[row, :, :count] = normal(2, 2, count, size, seed=row)
    caches = {"k": k, "v": v}
    if layout is TOKEN_MAJOR:
        caches = {"keys": k.transpose(2, 0, 1, 3).copy(), "values": v.transpose(2, 0, 1, 3).copy()}
    q = np.stack([normal(heads, queries, size, seed=row) for row in range(len(counts))])
    return {"q": q, "n": i64(counts)} | caches


@pytest.mark.parametrize(
    ("group", "size"), [(1, 64), (2, 256), (3, 80), (5, 96), (7, 3), (16, 128)]
)
def test_groups_and_head_sizes(group, size):
    shape = {"heads": 2 * group, "size": size}
    runs = [_feeds(TOKEN_MAJOR, [600, 1, 67], 600, queries, **shape) for queries in (1, 2)]
    check(_over_a_cache(TOKEN_MAJOR, **shape), *runs, atol=1e-5)


@pytest.mark.parametrize("attributes", ["is_causal=1", "is_causal=1, left_window_size=300"])
def test_neither_the_buffer_nor_the_other_rows_change_a_bit(attributes):
    results = [
        Native(_over_a_cache(layout, attributes), threads=threads)(_feeds(layout, counts, capacity))
        for layout in (ROW_MAJOR, TOKEN_MAJOR)
        for counts, capacity, threads in [([700], 700, 1), ([700], 9000, 3), ([700, 2500], 2500, 2)]
    ]
    assert len({y[0].tobytes() for (y,) in results}) == 1
    assert np.isfinite(results[0][0]).all()


@seeded(0.3)
def test_masks_that_vary_within_a_group(seed):
    s = Sketch(seed)
    heads, shared = s.choice([(4, 1), (6, 2), (10, 2), (3, 3)])
    queries, keys = s.randint(1, 2), s.choice([2, 63, 257, 530])
    q, k, v = normal(2, heads, queries, 8), normal(2, shared, keys, 8), normal(2, shared, keys, 5)
    mask = normal(s.choice([1, 2]), s.choice([1, heads]), s.choice([1, queries]), keys, seed=1)
    options = {"softcap": s.choice([0.0, 2.0])}
    _, kernels = check(*node_model("Attention", [q, k, v, mask], **options), atol=1e-5)
    assert kernels == ["decode"]


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf, 3e38])
@pytest.mark.parametrize("name", "kv")
def test_a_special_number_in_any_split(name, special):
    runs = [_feeds(ROW_MAJOR, [900], 900) for _ in range(3)]
    for feeds, token in zip(runs, (0, 500, 899), strict=True):
        feeds["q"] = f32(np.clip(feeds["q"], -1, 1))
        feeds[name][0, 1, token, 5] = special
    check(_over_a_cache(ROW_MAJOR), *runs, atol=1e-5, rtol=1e-4)


class _Measuring(CpuMemory):
    def borrow_arena(self, layout, needed):
        self.total = layout.total
        return super().borrow_arena(layout, needed)


def _layer(name):
    cache = f"{name}[1, 2, c, 16]"
    inputs = f"{name}[1, s, 160] x, {cache} k, {cache} v, int32[1] last, int32[t] tokens"
    body = """size = Size(tokens); total = Cast<to=6>(size); y, k2, v2 =
        com.microsoft.GroupQueryAttention<num_heads=6, kv_num_heads=2>(x, , , k, v, last, total)"""
    return text_model(inputs, body, "y k2 v2")


def _step(length, total, capacity, dtype):
    k, v = normal(2, 1, 2, capacity, 16, dtype=dtype)
    counts = {"last": np.int32([total - 1]), "tokens": np.zeros(total, np.int32)}
    return {"x": normal(1, length, 160, dtype=dtype), "k": k, "v": v} | counts


DTYPES = [("float", np.float32), ("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]


@pytest.mark.parametrize(("name", "dtype"), DTYPES)
def test_temporaries_do_not_grow_with_the_buffer(name, dtype):
    native, totals = Native(_layer(name), memory=_Measuring), set()
    for capacity in (8192, 40_000):
        native(_step(1, 40, capacity, dtype))
        totals.add(native.memory.total)
    assert len(totals) == 1


@pytest.mark.parametrize(("name", "dtype"), DTYPES[1:])
def test_caches_of_16_bits(name, dtype):
    runs = [_step(length, 300, 310, dtype) for length in (1, 70, 70)]
    runs[-1]["v"][0, 1, 100, 3], runs[-1]["x"][0, 40, -1] = np.inf, np.nan
    tolerance = 2 * float(ml_dtypes.finfo(dtype).eps)
    check(_layer(name), *runs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("size", "width"), [(2, 2), (64, 64), (80, 38), (7, 2)])
def test_rotary_embedding(size, width, interleaved):
    angles, positions = normal(50, width // 2), i64([[3, 49, 0], [7, 7, 8]])
    options = {"interleaved": interleaved, "rotary_embedding_dim": width}
    for x, heads in ((normal(2, 4, 3, size), {}), (normal(2, 3, 4 * size), {"num_heads": 4})):
        inputs = [x, np.cos(angles), np.sin(angles), positions]
        _, kernels = check(
            *node_model("RotaryEmbedding", inputs, **options | heads), rtol=0, atol=0
        )
        assert kernels.count("rotation") == 1


def test_layers_share_their_checks_and_their_angles():
    layer = "com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1, do_rotary=1>"
    body = f"""a = {layer}(x, , , k, k, last, total, cos, sin); b = Concat<axis=2>(a, a, a);
        y = {layer}(b, , , k, k, last, total, cos, sin)"""
    constants = {"cos": normal(9, 4), "sin": normal(9, 4, seed=1), "total": np.int32(6)}
    proto = text_model("float[1, 1, 24] x, float[1, 1, 5, 8] k, int32[1] last", body, **constants)
    feeds = {"x": normal(1, 1, 24), "k": normal(1, 1, 5, 8), "last": np.int32([5])}
    _, kernels = check(proto, feeds, atol=1e-5)
    assert [*map(kernels.count, ("check_counts", "gather", "rotation", "decode"))] == [2, 2, 2, 2]


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_catalogue_has_the_microkernels_of_a_causal_layer(target, monkeypatch):
    used, address_of = set(), table.address_of
    monkeypatch.setattr(table, "address_of", lambda key, p: used.add(key) or address_of(key, p))
    Native(_layer("float"), target)(_step(1, 40, 50, np.float32))
    own = {key for key in used if ".attention." in type(key).__module__}
    assert own
    assert own <= set(catalogue.microkernels(target.level))
