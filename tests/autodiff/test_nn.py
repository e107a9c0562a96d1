import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import interp
from tests.autodiff.node_checks import (
    FEW,
    assert_passes,
    check_gradient_model,
    check_node,
    gradients_of,
)
from tests.helpers import assert_close, f32, i64, node_model, normal, parse_model
from tests.ops.test_recurrence import GATES, PARAMETER_COUNTS, all_inputs, cases

X, SCALE, BIAS = normal(2, 4, 3), normal(4, seed=1), normal(4, seed=2)
STATISTICS = [SCALE, BIAS, normal(4, seed=3), abs(normal(4, seed=4))]
Q, K, V = normal(2, 4, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 2)
LABELS = i64([[0, 3, 1], [1, 1, 2]])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Softmax", [X], {"axis": 1}),
        ("Softmax", [X], {"opset": 11}),
        ("LogSoftmax", [X], {"axis": 0}),
        ("Hardmax", [X], {}),
        ("LayerNormalization", [X, normal(3)], {}),
        ("LayerNormalization", [X, normal(4, 1), normal(3)], {"axis": 1, "outputs": 3}),
        ("RMSNormalization", [X, normal(4, 3)], {"axis": -2, "epsilon": 0.1}),
        ("RMSNormalization", [X, normal(3, dtype=np.float64)], {}),
        ("BatchNormalization", [X, *STATISTICS], {}),
        ("BatchNormalization", [X, *STATISTICS], {"training_mode": 1, "outputs": 3}),
        ("InstanceNormalization", [X, SCALE, BIAS], {}),
        ("GroupNormalization", [X, SCALE, BIAS], {"num_groups": 2}),
        ("MeanVarianceNormalization", [X], {"axes": [0, 2]}),
        ("LpNormalization", [X], {"p": 1}),
        ("LpNormalization", [X], {"axis": 1}),
        ("Attention", [Q, K, V, normal(3, 5)], {"is_causal": 1}),
        ("Attention", [Q, K, V, None, K, V], {"softcap": 2.0, "outputs": 4}),
        ("RotaryEmbedding", [Q, normal(4, 2), normal(4, 2, seed=1), LABELS], {"interleaved": 1}),
    ],
)
def test_layers(op, inputs, attributes):
    check_node(op, *inputs, **attributes)


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ([X[..., 0], LABELS[:, 0]], {}),
        ([X, LABELS, abs(SCALE)], {"ignore_index": 1}),
        ([X, LABELS - 1, abs(SCALE)], {"ignore_index": -1}),
    ],
)
def test_losses(op, reduction, inputs, attributes):
    check_node(op, *inputs, reduction=reduction, **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "dy", "message"),
    [
        ("NegativeLogLikelihoodLoss", [X, LABELS - 1], f32(1), "the label -1"),
        ("RNN", [*all_inputs("RNN")[:4], np.int32([4, 1])], normal(3, 1, 2, 2), "length 4"),
    ],
)
def test_bad_data_is_refused_though_no_value_is_asked_for(op, inputs, dy, message):
    proto, feeds = node_model(op, inputs)
    with pytest.raises(interp.InputError, match=message):
        interp.load(proto).backward(feeds, {"y0": dy})


@pytest.mark.parametrize("softcap", [0.0, 2.0])
def test_a_query_that_sees_nothing_has_no_gradient(softcap):
    mask = np.triu(np.full((3, 5), -np.inf, np.float32))
    check_node("Attention", Q, K, V, mask, constants=[3], softcap=softcap)
    dq, *others = gradients_of("Attention", Q, K, V, mask, softcap=softcap)
    assert not dq[:, :, 0].any()
    assert all(np.isfinite(each).all() for each in others)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_a_line_of_nan_spreads_only_if_it_is_used(op):
    x = np.full((2, 2), -np.inf, np.float32)
    assert_close(gradients_of(op, x, dy=f32([[0, 0], [1, 1]])), [f32([[0, 0], [np.nan] * 2])])


def test_norms_of_nothing_have_finite_gradients():
    zeros, dy = f32([[0, 0]]), f32([[1, 3]])
    assert_close(gradients_of("LpNormalization", zeros, dy=dy), [dy])
    found = gradients_of("MeanVarianceNormalization", zeros, dy=dy, axes=[1])
    assert_close(found, [f32([[-1e9, 1e9]])])


def test_flex_attention_reaches_the_values_that_its_subgraphs_read():
    proto = parse_model("""
        flex (float[B,4,S,4] q, float[B,2,T,4] k, float[B,2,T,2] v, float[S,T] bias, float gain)
            => (y) {
            y = ai.onnx.preview.FlexAttention <
                score_mod = biased (s) => (t) { t = Add(s, bias) },
                prob_mod = raised (p) => (r) { r = Pow(p, gain) }
            > (q, k, v)
        }""")
    proto.opset_import.append(helper.make_opsetid("ai.onnx.preview", 1))
    assert_passes(
        interp.load(proto), {"q": Q, "k": K, "v": V, "bias": normal(3, 5), "gain": f32(2)}
    )


@pytest.mark.parametrize("op", GATES)
@FEW
@given(data=st.data(), layout=st.integers(0, 1))
def test_recurrences(op, data, layout):
    inputs, options = data.draw(cases(op))
    swapped = (0, 5, 6) * layout
    inputs = [
        x if x is None or i not in swapped else x.swapaxes(0, 1) for i, x in enumerate(inputs)
    ]
    check_node(op, *inputs, layout=layout, **options)


@pytest.mark.parametrize("name", PARAMETER_COUNTS)
def test_gate_activations(name):
    options = {"activations": [name], "activation_alpha": [0.3], "activation_beta": [0.6]}
    proto, feeds = node_model("RNN", all_inputs("RNN", steps=2)[:3], **options)
    assert_passes(interp.load(proto), feeds)


def test_padding_beyond_a_sequence_does_not_reach_the_gradients():
    x, w, r, bias, *_ = all_inputs("GRU")
    expected = gradients_of("GRU", x, w, r, bias, np.int32([3, 1]))
    x[1:, 1] = np.nan
    assert_close(gradients_of("GRU", x, w, r, bias, np.int32([3, 1])), expected)


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (2, 0)])
def test_empty_recurrences(steps, batch):
    inputs = all_inputs("LSTM", steps, batch)[:4]
    assert_close(gradients_of("LSTM", *inputs), list(map(np.zeros_like, inputs)))


@pytest.mark.parametrize(
    ("rule", "heads", "decay", "beta"),
    [
        ("linear", {"q_num_heads": 2, "kv_num_heads": 1}, None, None),
        ("gated", {"q_num_heads": 2, "kv_num_heads": 2}, 4, None),
        ("delta", {"q_num_heads": 1, "kv_num_heads": 1, "v_num_heads": 2, "scale": 0.3}, None, 1),
        ("gated_delta", {"q_num_heads": 4, "kv_num_heads": 2}, 2, 2),
    ],
)
def test_linear_attention(rule, heads, decay, beta):
    count = heads.get("v_num_heads", heads["kv_num_heads"])
    widths = 2 * heads["q_num_heads"], 2 * heads["kv_num_heads"], 3 * count, None, decay, beta
    inputs = [width and normal(2, 3, width, seed=i) / 2 for i, width in enumerate(widths)]
    inputs[3] = None if decay is None else normal(2, count, 2, 3)
    check_node("LinearAttention", *inputs, update_rule=rule, outputs=3, opset=29, **heads)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Softmax", [X], {}),
        ("LogSoftmax", [X], {}),
        ("LayerNormalization", [X, normal(3), normal(3, seed=1)], {"outputs": 3}),
        ("RMSNormalization", [X, normal(3)], {}),
        ("SoftmaxCrossEntropyLoss", [X, LABELS, abs(SCALE)], {"ignore_index": 1}),
        ("LSTM", all_inputs("LSTM", steps=2), {"hidden_size": 2, "outputs": 3}),
        ("GRU", all_inputs("GRU", steps=2)[:3], {"hidden_size": 2, "direction": "reverse"}),
    ],
)
def test_gradients_are_differentiable_and_savable(tmp_path, op, inputs, attributes):
    check_gradient_model(tmp_path, op, *inputs, **attributes)
