"""The backward pass of attention, whose kernel computes the scores again."""

import numpy as np
import onnx
import pytest

import interp
from tests.autodiff.node_checks import assert_passes
from tests.cpu.native import TARGETS, Native
from tests.cpu.sketch import text_model
from tests.cpu.threaded import run_threaded
from tests.helpers import assert_close, f32, i64, normal, ort_model
from tests.passes.planning import Definitions, planned

HEADS = "float[b, 4, s, 19] q, float[b, 2, t, 19] k, float[b, 2, t, 5] v"
OPERANDS = "float[b, 2, s, 8] q, float[b, 2, t, 8] k, float[b, 2, t, 5] v"
QK = "r = Transpose<perm=[0, 1, 3, 2]>(k); p = MatMul(q, r);"
PLAIN = "w = Softmax(x); y = MatMul(w, v)"
GUARDED = "w = Softmax(x); n = IsNaN(w); g = Where(n, zero, w); y = MatMul(g, v)"


def _gradient(inputs, body, wrt="qkv", **options):
    proto = text_model(inputs, body, c=0.3, zero=0.0)
    return interp.load(proto, **options).gradient(["y"], list(wrt))


def _feeds(model, queries, keys):
    sizes = {"b": 2, "s": queries, "t": keys}
    feeds = {}
    for seed, info in enumerate(model.inputs):
        x = normal(*(sizes.get(str(dim), dim) for dim in info.shape), seed=seed)
        feeds[info.name] = x > -1 if info.dtype == bool else np.asarray(x).astype(info.dtype)
    return feeds


def _check(model, feeds, tolerance=2e-5):
    """Check that kernels, definition and expansion agree. Return the kernels' names."""
    written = interp.Model(model.source, "cpu", None, optimize=False).run(feeds)
    expected, options = list(written.values()), {"rtol": tolerance, "atol": tolerance}
    assert_close(planned(model, Definitions())(feeds), expected, **options)
    for target in TARGETS.values():
        native = Native(model, target)
        assert_close(native(feeds), expected, **options)
    return native.kernels


@pytest.mark.parametrize(
    ("attributes", "mask", "queries", "keys"),
    [
        ("is_causal=1", "[1, t]", 270, 270),
        ("left_window_size=30, softcap=1.5", "[s, t]", 70, 300),
        ("scale=0.2", "[b, 1, 1, t]", 300, 1),
    ],
)
def test_the_kernel(attributes, mask, queries, keys):
    body = f"y = Attention<{attributes}>(q, k, v, m)"
    model = _gradient(f"{HEADS}, float{mask} m", body, "qkvm")
    kernels = _check(model, _feeds(model, queries, keys), 1e-4)
    assert [kernels.count(name) for name in ("attention", "attention_gradient")] == [1, 1]


@pytest.mark.parametrize(("queries", "keys"), [(800, 520), (520, 800)])
def test_the_same_bits_on_any_number_of_threads(queries, keys):
    inputs = "float[1, 1, s, 4] q, float[1, 1, t, 4] k, float[1, 1, t, 4] v"
    model = _gradient(inputs, "y = Attention<is_causal=1>(q, k, v)")
    feeds = _feeds(model, queries, keys)
    expected = Native(model)(feeds)
    for threads in (2, 5):
        for found in zip(
            run_threaded(Native(model, threads=threads), feeds), expected, strict=True
        ):
            np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("optimize", [True, False])
def test_gradients_stay_among_the_tokens_that_meet(optimize):
    body = "y = Attention<is_causal=1, left_window_size=9>(q, k, v, , , , n)"
    model = _gradient(f"{OPERANDS}, int64[b] n", body, optimize=optimize)
    clean = _feeds(model, 90, 100) | {"n": i64([90, 90])}
    expected = model.run(clean)
    for name in ("q", "k", "v", "y@grad"):
        feeds = {key: x.copy() for key, x in clean.items()}
        feeds["k"][:, :, 90:] = feeds["v"][:, :, 90:] = feeds[name][0, 1, 50, 2] = np.nan
        results = model.run(feeds)
        assert np.isnan(results["q@grad"][0, 1, 50]).all()
        for key, found in results.items():
            found[0, 1, 41:60] = expected[key][0, 1, 41:60]
            np.testing.assert_array_equal(found, expected[key])


@pytest.mark.parametrize(
    ("others", "body", "wrt"),
    [
        ("", f"{QK} x = Div(p, c); {PLAIN}", "qkv"),
        ("", f"{QK} x = Mul(p, c); {PLAIN}", "v"),
        ("", f"a = Mul(q, c); {QK.replace('(q', '(a')} x = Identity(p); {PLAIN}", "q"),
        (", float f", f"{QK} x = Mul(p, f); {PLAIN}", "qkv"),
        (", float[b, 1, 1, t] m", f"{QK} x = Add(p, m); {GUARDED}", "qkvm"),
        (", float[s, t] m", f"{QK} x = Add(m, p); {PLAIN}", "km"),
        (", bool[s, t] f", f"{QK} u = Mul(p, c); x = Where(f, u, c); {GUARDED}", "qkv"),
    ],
)
def test_attention_that_is_spelled_out(others, body, wrt):
    model = _gradient(OPERANDS + others, body, wrt)
    kernels = _check(model, _feeds(model, 20, 30))
    assert [name for name in kernels if "attention" in name or name == "softmax"] == [
        "attention",
        "attention_gradient",
    ]


@pytest.mark.parametrize("ending", [PLAIN, GUARDED])
def test_rows_that_are_wholly_masked(ending):
    """Two rows are at -inf, of which one has a `dy` of 0. A third is at the lowest float."""
    model = _gradient(f"{OPERANDS}, float[b, 1, s, 1] m", f"{QK} x = Add(p, m); {ending}")
    feeds = _feeds(model, 20, 30)
    feeds["m"][:, 0, 3], feeds["m"][1, 0, 4] = -np.inf, np.finfo(np.float32).min
    feeds["y@grad"][1, :, 3] = 0
    assert "attention_gradient" in _check(model, feeds)


@pytest.mark.parametrize(
    ("others", "body", "wrt"),
    [
        (", float f", f"{QK} x = Mul(p, f); {PLAIN}", "qf"),
        ("", f"{QK} w = Softmax<axis=2>(p); y = MatMul(w, v)", "qkv"),
        ("", f"{QK} w = Softmax(p); z = MatMul(w, v); e = ReduceMax(w); y = Mul(z, e)", "qk"),
        (
            ", float[b, 2, s, 5] a",
            f"""{QK} w = Softmax(p); e = Transpose<perm=[0, 1, 3, 2]>(w); u = MatMul(e, a);
            y = MatMul(w, u)""",
            "q",
        ),
    ],
    ids=["a trained scale", "another axis", "weights read elsewhere", "values made from weights"],
)
def test_near_misses(others, body, wrt):
    model = _gradient(OPERANDS + others, body, wrt)
    assert "attention_gradient" not in _check(model, _feeds(model, 6, 7), 1e-4)


@pytest.mark.parametrize(("queries", "keys"), [(1, 300), (60, 5), (0, 4), (4, 0)])
def test_few_queries_or_keys(queries, keys):
    """With rows of whole vectors, few queries add to the gradients of the keys in place."""
    model = _gradient(HEADS.replace("19]", "16]").replace("5]", "32]"), "y = Attention(q, k, v)")
    _check(model, _feeds(model, queries, keys), 1e-4)


@pytest.mark.parametrize(("queries", "keys"), [(500_000, 2), (1, 500_000)])
def test_long_sums_do_not_drift(queries, keys):
    """Equal scores make each term of each gradient known."""
    inputs = "float[1, 1, s, 1] q, float[1, 1, t, 1] k, float[1, 1, t, 1] v"
    model = _gradient(inputs, "y = Attention(q, k, v)")
    signs, dy = (
        f32(np.arange(keys) % 2 * 2 - 1).reshape(1, 1, -1, 1),
        np.full((1, 1, queries, 1), f32(0.1)),
    )
    _, dq, _, dv = Native(model)({"q": dy * 0, "k": signs, "v": signs, "y@grad": dy})
    assert_close([dq, dv], [dy, abs(signs) * f32(0.1 * queries / keys)], rtol=2e-5, atol=0)


def test_float16():
    body = f"{QK} h = Cast<to=10>(c); x = Mul(p, h); {PLAIN}"
    model = _gradient(OPERANDS.replace("float", "float16"), body)
    assert "attention_gradient" in _check(model, _feeds(model, 20, 30), 5e-3)


def test_a_mask_that_only_takes_its_dtype_from_the_queries_needs_no_gradient():
    """The steps that clear the gradients tell how many there are."""
    counts = []
    for body in ("y = Attention(q, k, v, m)", "e = CastLike(m, q); y = Attention(q, k, v, e)"):
        model = _gradient(f"{OPERANDS}, float[s, t] m", body)
        kernels = _check(model, _feeds(model, 9, 4))
        counts.append(kernels.index("attention_gradient"))
    assert counts[0] == counts[1]


def test_two_attentions_whose_values_are_made_from_each_other_s_weights():
    swap = "Transpose<perm=[0, 1, 3, 2]>"
    body = f"""{QK} w = Softmax(p); e = {swap}(q); f = MatMul(k, e); u = Softmax(f);
        wt = {swap}(w); ut = {swap}(u); a = MatMul(wt, q); g = MatMul(ut, k);
        h = MatMul(w, g); i = MatMul(u, a); y = Add(h, i)"""
    model = interp.load(text_model("float[b, 2, s, 8] q, float[b, 2, s, 8] k", body))
    _check(model, _feeds(model, 6, 6), 1e-4)


def test_sinks():
    layer = "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>"
    body = f"y, a, e = {layer}(q, k, v, , , last, total, , , , , h)"
    inputs = "float[2, s, 16] q, float[2, s, 8] k, float[2, s, 8] v, float[2] h, int32[2] last"
    model = _gradient(f"{inputs}, int32 total", body, "qkvh")
    lengths = {"last": np.int32([69, 40]), "total": np.array(70, np.int32)}
    feeds = {"q": normal(2, 70, 16), "k": normal(2, 70, 8), "v": normal(2, 70, 8, seed=1)}
    feeds |= {"h": f32([2, -1]), "y@grad": normal(2, 70, 16, seed=1)}
    assert "attention_gradient" in _check(model, feeds | lengths)


def test_the_gradient_is_saved_and_has_a_gradient_of_its_own(tmp_path):
    model = _gradient(OPERANDS, "y = Attention<is_causal=1, softcap=2.0>(q, k, v)")
    feeds = _feeds(model, 5, 5)
    model.save(tmp_path / "gradient.onnx")
    saved = ort_model(onnx.load(tmp_path / "gradient.onnx"), feeds)
    assert_close(saved, list(model.run(feeds).values()))
    assert_passes(model, feeds)
