import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from tests.helpers import assert_close, f32, normal, ort_node, run_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
OUTPUTS = {"RNN": 2, "GRU": 2, "LSTM": 3}
FLAGS = {"RNN": [], "GRU": ["linear_before_reset"], "LSTM": ["input_forget"]}
DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}
PARAMETER_COUNTS = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], 0),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], 1),
    **dict.fromkeys(["Affine", "ScaledTanh", "HardSigmoid"], 2),
}


def all_inputs(op, steps=3, batch=2, size=4, hidden=2, directions=1):
    width, state = GATES[op] * hidden, (directions, batch, hidden)
    shapes = [(steps, batch, size), (directions, width, size), (directions, width, hidden)]
    shapes += [(directions, 2 * width), state, state, (directions, 3 * hidden)]
    inputs = [normal(*shape, seed=seed) / 2 for seed, shape in enumerate(shapes)]
    inputs.insert(4, np.full(batch, steps, np.int32))
    return inputs if op == "LSTM" else inputs[:6]


@st.composite
def cases(draw, op):
    steps, batch, size, hidden = (draw(st.integers(1, 4)) for _ in range(4))
    direction = draw(st.sampled_from(list(DIRECTIONS)))
    inputs = all_inputs(op, steps, batch, size, hidden, DIRECTIONS[direction])
    inputs[4] = np.array([draw(st.integers(0, steps)) for _ in range(batch)], np.int32)
    inputs[3:] = [x if draw(st.booleans()) else None for x in inputs[3:]]
    options = {"direction": direction, "hidden_size": hidden, "outputs": OUTPUTS[op]}
    options |= {flag: draw(st.integers(0, 1)) for flag in FLAGS[op]}
    return inputs, options | draw(st.sampled_from([{}, {"clip": 0.25}]))


@pytest.mark.parametrize("op", GATES)
@given(data=st.data())
def test_both_layouts_agree_with_onnxruntime(op, data):
    inputs, options = data.draw(cases(op))
    y, *states = ort_node(op, *inputs, **options)
    if layout := data.draw(st.integers(0, 1)):
        swapped = (0, 5, 6)
        inputs = [
            x.swapaxes(0, 1) if i in swapped and x is not None else x for i, x in enumerate(inputs)
        ]
        y, states = np.moveaxis(y, 2, 0), [state.swapaxes(0, 1) for state in states]
    assert_close(run_node(op, *inputs, layout=layout, **options), [y, *states])


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
@given(data=st.data())
def test_activations_use_up_their_parameters_in_order(op, data):
    choice = st.sampled_from(list(PARAMETER_COUNTS))
    names = [data.draw(choice) for _ in range(2 * FUNCTIONS[op])]
    options = {"activations": names, "direction": "bidirectional", "hidden_size": 2}
    for index, key in enumerate(["activation_alpha", "activation_beta"]):
        if takers := sum(PARAMETER_COUNTS[name] > index for name in names):
            options[key] = np.linspace(0.2 + index / 10, 0.7, takers).tolist()
    inputs = all_inputs(op, steps=2, directions=2)
    assert_close(run_node(op, *inputs, **options), ort_node(op, *inputs, **options), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("LeakyRelu", [-0.01, 0.5, 1]),
        ("ThresholdedRelu", [0, 0, 1]),
        ("HardSigmoid", [0.3, 0.6, 0.7]),
        ("Elu", [np.expm1(-1), 0.5, 1]),
        ("Affine", [-1, 0.5, 1]),
        ("relu", [0, 0.5, 1]),
    ],
)
def test_default_parameters_of_activations(name, expected):
    x = f32([-1, 0.5, 1]).reshape(3, 1, 1)
    y = run_node("RNN", x, f32([[[1]]]), f32([[[0]]]), activations=[name])
    assert_close(y.ravel(), f32(expected))


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_dtypes(op, dtype):
    inputs = [x.astype(dtype) for x in all_inputs(op)[:4]]
    expected = ort_node(op, *(x.astype(np.float32) for x in inputs), hidden_size=2)
    assert_close(run_node(op, *inputs, rtol=1e-2), expected.astype(dtype), rtol=1e-2)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0)])
def test_empty_tensors(op, steps, batch):
    y, last = run_node(op, *all_inputs(op, steps, batch), outputs=2)
    assert y.shape == (steps, 1, batch, 2)
    assert_close(last, np.zeros((1, batch, 2), np.float32))


@pytest.mark.parametrize("op", GATES)
def test_opset_1(op):
    inputs = all_inputs(op)
    expected = ort_node(op, *inputs, hidden_size=2)
    assert_close(run_node(op, *inputs, opset=1, output_sequence=1), expected)


@pytest.mark.parametrize(
    ("replaced", "attributes", "message"),
    [
        ({}, {"hidden_size": 3}, "hidden_size"),
        ({}, {"direction": "bidirectional"}, "shape of W"),
        ({}, {"direction": "sideways"}, "direction"),
        ({}, {"activations": ["Tanh"]}, "needs 3 activations"),
        ({}, {"activations": ["Tanh", "Tanh", "Gelu"]}, '"Gelu"'),
        ({}, {"clip": -1.0}, "clip"),
        ({3: normal(1, 8)}, {}, "shape of B"),
        ({4: np.array([1, 4], np.int32)}, {}, r"length 4 is outside \[0, 3\]"),
        ({4: np.array([-1, 1], np.int32)}, {}, "length -1 is outside"),
        ({5: normal(1, 1, 2)}, {}, "initial_h"),
        ({6: normal(1, 1, 2)}, {}, "initial_c"),
        ({7: normal(1, 8)}, {}, "shape of P"),
    ],
)
def test_errors(replaced, attributes, message):
    inputs = [replaced.get(index, x) for index, x in enumerate(all_inputs("LSTM"))]
    with pytest.raises(interp.Error, match=message):
        run_node("LSTM", *inputs, **attributes)
