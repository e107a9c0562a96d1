import ml_dtypes
import numpy as np
import onnx.parser
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import interp
from interp.ir.graph import Value, nodes_behind
from interp.ir.types import TensorType
from interp.ops.nn.attention import Attention
from interp.ops.nn.dot_product import DotProductAttention
from interp.ops.semantics import evaluate
from tests.helpers import (
    assert_close,
    f32,
    i64,
    normal,
    ort_node,
    parse_model,
    reference_node,
    run_model,
    run_node,
)

SIZES = st.integers(1, 3)
FLEX = "ai.onnx.preview::FlexAttention"
Q, K, V = normal(2, 4, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 2)


def packed(x):
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


@st.composite
def masks(draw, shape):
    *leading, keys = shape[draw(st.integers(0, 3)) :]
    sizes = [draw(st.sampled_from([size, 1])) for size in leading]
    mask = normal(*sizes, draw(st.sampled_from([keys, max(keys - 1, 1)])), seed=5)
    return draw(st.sampled_from([None, mask, mask > -0.5]))


@st.composite
def attention_cases(draw):
    batch, shared, group, queries, keys, size, value_size = (draw(SIZES) for _ in range(7))
    shapes = [(shared * group, queries, size), (shared, keys, size), (shared, keys, value_size)]
    qkv = [normal(batch, *shape, seed=seed) for seed, shape in enumerate(shapes)]
    softcap = draw(st.sampled_from([0.0, 1.5]))
    options = {
        "is_causal": draw(st.integers(0, 1)),
        "left_window_size": draw(st.integers(-1, 2)),
        "right_window_size": draw(st.integers(-1, 2)),
        "softcap": softcap,
        # The reference caps the scores of mode 0, which the specification leaves raw.
        "qk_matmul_output_mode": draw(st.integers(1 if softcap else 0, 3)),
        "outputs": draw(st.sampled_from([1, 3, 4])),
        **draw(st.sampled_from([{}, {"scale": 0.3}])),
    }
    if draw(st.booleans()):
        qkv = list(map(packed, qkv))
        options |= {"q_num_heads": shared * group, "kv_num_heads": shared}
    past, cache = 0, []
    if (kind := draw(st.sampled_from(["none", "past", "static"]))) == "past":
        past = draw(st.integers(0, 2))
        cache = [normal(batch, shared, past, last, seed=3) for last in (size, value_size)]
    elif kind == "static":
        cache = [None, None, i64([draw(st.integers(0, keys)) for _ in range(batch)])]
    return [*qkv, draw(masks((batch, shared * group, queries, past + keys))), *cache], options


@given(attention_cases())
def test_attention_agrees_with_the_reference(case):
    (q, k, v, mask, *cache), options = case
    actual = run_node("Attention", q, k, v, mask, *cache, opset=25, **options)
    if mask is not None:
        # The reference takes the number of queries from the mask, even where that broadcasts.
        mask = np.broadcast_to(mask, (*mask.shape[:-2], q.shape[-2], mask.shape[-1]))
    assert_close(actual, reference_node("Attention", q, k, v, mask, *cache, opset=25, **options))


def test_the_scores_of_mode_0_are_not_capped():
    scores = run_node("Attention", Q, K, V, softcap=0.5, scale=1.0, outputs=4)[3]
    assert_close(scores, Q @ K.repeat(2, 1).swapaxes(2, 3))


def test_a_mask_of_one_key_broadcasts_in_opset_23_and_is_padded_later():
    mask = np.ones((3, 1), bool)
    assert_close(run_node("Attention", Q, K, V, mask, opset=23), ort_node("Attention", Q, K, V))
    first_only = ort_node("Attention", Q, K[:, :, :1], V[:, :, :1])
    assert_close(run_node("Attention", Q, K, V, mask, opset=24), first_only)


def test_grouped_heads_reach_dot_product_attention_without_copies():
    inputs = [interp.Tensor(Value(type=TensorType(x.dtype, x.shape))) for x in (Q, K, V)]
    (y,) = Attention().expand(*inputs)
    used = {node.op.name for node in nodes_behind([y.value])}
    assert used == {"DotProductAttention", "Reshape", "Unsqueeze"}


@pytest.mark.parametrize(("zero_masked_rows", "hidden"), [(False, np.nan), (True, 0)])
def test_dot_product_attention_on_a_row_that_sees_no_key(zero_masked_rows, hidden):
    core = DotProductAttention(scale=2.0, zero_masked_rows=zero_masked_rows)
    q, k, v = f32([[0], [1]]), f32([[[1], [2]]]), f32([[2], [4]])
    assert_close(evaluate(core, [q, k, v, f32([[0], [-np.inf]])]), [f32([[[3], [hidden]]])])


@pytest.mark.parametrize("op", ["Attention", FLEX])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_dtypes(op, dtype):
    inputs = [x.astype(dtype) for x in (Q, K, V)]
    expected = ort_node("Attention", *(x.astype(np.float32) for x in inputs)).astype(dtype)
    assert_close(run_node(op, *inputs, rtol=1e-2), expected, rtol=1e-2)


def test_values_and_softmax_in_dtypes_of_their_own():
    half = V.astype(np.float16)
    precision = {"softmax_precision": TensorProto.DOUBLE}
    expected = [ort_node("Attention", Q, K, half.astype(np.float32)), K, half]
    assert_close(run_node("Attention", Q, K, half, outputs=3, **precision), expected)


@pytest.mark.parametrize(("op", "attributes"), [("Attention", {"is_causal": 1}), (FLEX, {})])
@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 3, 5), (2, 0, 5), (2, 3, 0)])
def test_empty_tensors(op, attributes, batch, queries, keys):
    inputs = Q[:batch, :, :queries], K[:batch, :, :keys], V[:batch, :, :keys]
    assert_close(run_node(op, *inputs, **attributes), np.zeros((batch, 4, queries, 2), np.float32))


def test_flex_attention_reads_values_of_the_enclosing_graph():
    proto = parse_model("""
        flex (float[B,4,S,4] q, float[B,2,T,4] k, float[B,2,T,2] v, float[S,T] bias, float gain)
            => (y) {
            y = ai.onnx.preview.FlexAttention <
                score_mod = biased (s) => (t) { t = Add(s, bias) },
                prob_mod = scaled (p) => (r) { r = Mul(p, gain) }
            > (q, k, v)
        }""")
    proto.opset_import.append(helper.make_opsetid("ai.onnx.preview", 1))
    bias = normal(3, 5)
    (y,) = run_model(proto, {"q": Q, "k": K, "v": V, "bias": bias, "gain": f32(3)})
    assert_close(y, 3 * ort_node("Attention", Q, K, V, bias))


@given(st.sampled_from(["linear", "gated", "delta", "gated_delta"]), st.booleans(), st.data())
def test_linear_attention_agrees_with_the_reference(rule, compact, data):
    batch, shared, group, size, value_size = (data.draw(SIZES) for _ in range(5))
    length = data.draw(st.integers(0, 3))
    query_heads, heads = (shared, shared * group) if compact else (shared * group, shared)
    decay_width = data.draw(st.sampled_from([heads, heads * size]))
    beta_width = data.draw(st.sampled_from([heads, 1]))
    widths = query_heads * size, shared * size, heads * value_size, decay_width, beta_width
    q, k, v, decay, beta = (normal(batch, length, w, seed=i) / 2 for i, w in enumerate(widths))
    past = data.draw(st.sampled_from([None, normal(batch, heads, size, value_size)]))
    gates = -abs(decay) if "gated" in rule else None, beta if "delta" in rule else None
    options = {"q_num_heads": query_heads, "kv_num_heads": shared, "v_num_heads": heads * compact}
    options |= {"update_rule": rule, "opset": 29, "outputs": 3}
    expected = reference_node("LinearAttention", q, k, v, past, *gates, **options)
    assert_close(run_node("LinearAttention", q, k, v, past, *gates, **options), expected)


@given(st.booleans(), st.booleans(), st.booleans(), st.integers(0, 2), st.data())
def test_rotary_embedding_agrees_with_the_reference(interleaved, is_packed, by_id, spare, data):
    batch, heads, length, pairs = (data.draw(SIZES) for _ in range(4))
    x = normal(batch, heads, length, 2 * (pairs + spare))
    angles = normal(5, pairs) if by_id else normal(batch, length, pairs)
    positions = np.arange(batch * length).reshape(batch, length) % 5 if by_id else None
    inputs = packed(x) if is_packed else x, np.cos(angles), np.sin(angles), positions
    options = {"interleaved": int(interleaved), "rotary_embedding_dim": 2 * pairs * bool(spare)}
    expected = reference_node("RotaryEmbedding", *inputs, num_heads=heads, **options)
    assert_close(run_node("RotaryEmbedding", *inputs, num_heads=heads, **options), expected)


def body(text):
    return {"score_mod": onnx.parser.parse_graph(f"modify {text}")}


TOKENS, TABLE = normal(1, 3, 4), normal(5, 2)
LINEAR = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "gated", "opset": 29}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Attention", [packed(Q), packed(K), packed(V)], {}, "number of heads"),
        ("Attention", [Q[:, :3], K, V], {}, "multiple of 2"),
        ("Attention", [Q, K[..., :3], V], {}, "the key"),
        ("Attention", [Q, K, V[:, :, :4]], {}, "the value"),
        ("Attention", [Q, K, V, normal(2, 5)], {}, "the mask"),
        ("Attention", [Q, K, V, normal(3, 6)], {"opset": 24}, "the mask"),
        ("Attention", [Q, K, V, None, K], {}, "together"),
        ("Attention", [Q, K, V, None, V, V], {}, "past_key"),
        ("Attention", [Q, K, V], {"left_window_size": -2, "opset": 25}, "left_window_size"),
        (FLEX, [Q, K, V], body("(s) => (t) { t = Transpose(s) }"), "result of score_mod"),
        (FLEX, [Q, K, V], body("(s, u) => (t) { t = Add(s, u) }"), "one input"),
        (FLEX, [Q, K[:1], V[:1]], body("(s) => (t) { t = Neg(s) }"), "the key"),
        ("LinearAttention", [TOKENS] * 3, LINEAR, "needs input decay"),
        ("LinearAttention", [*[TOKENS] * 3, None, normal(1, 3, 6)], LINEAR, "2 or 4, but is 6"),
        ("RotaryEmbedding", [TOKENS, TABLE, TABLE, i64([[0, 1, 2]])], {}, "number of heads"),
        ("RotaryEmbedding", [TOKENS, TABLE, TABLE, i64([[0, 1, 2]])], {"num_heads": 2}, "pairs"),
        ("RotaryEmbedding", [TOKENS, TABLE, TABLE, i64([[0, 1, 5]])], {"num_heads": 1}, "index 5"),
    ],
)
def test_errors(op, inputs, attributes, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, *inputs, **attributes)
