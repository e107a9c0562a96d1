"""RNN, GRU and LSTM."""

import numpy as np
import pytest

import interp
from interp.backends import native_operators
from tests.cpu.native import Native, check
from tests.cpu.sketch import Sketch, seeded
from tests.helpers import node_model, normal
from tests.ops.test_ml_trees import CLASSIFIER, ENSEMBLE, REGRESSOR

CELLS = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}
"""The numbers of gates and of activations."""
BOUNDED = ["Tanh", "Sigmoid", "ScaledTanh", "HardSigmoid", "Softsign"]
UNBOUNDED = ["Relu", "Affine", "LeakyRelu", "ThresholdedRelu", "Elu", "Softplus"]


def _cell_attributes(s, op, directions):
    options = {
        "clip": s.choice([0.5, 3.0]),
        "activations": s.choices(BOUNDED, k=CELLS[op][1] * directions),
        "activation_alpha": [0.5, 0.25],
        "activation_beta": [0.75],
        **{"GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}.get(op, {}),
    }
    if s.random() < 0.8:  # Each choice of functions is compiled, so most cases have the usual.
        options = {name: value for name, value in options.items() if value == 1}
    return {name: value for name, value in options.items() if s.random() < 0.5}


@seeded()
def test_recurrence(seed):
    s = Sketch(seed)
    op, layout = s.choice(["RNN", "GRU", "GRU", "LSTM", "LSTM"]), s.choice([0, 1])
    direction, directions = s.choice([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    steps, batch, (size, hidden) = s.choice([1, 2, 4]), s.choice([1, 2, 7, 13]), s.sizes(2)
    width = CELLS[op][0] * hidden
    state = [batch, directions, hidden] if layout else [directions, batch, hidden]
    lengths = np.array(s.choices(range(steps + 1), k=batch), s.choice([np.int32, np.int64]))
    x = s.operand([batch, steps, size] if layout else [steps, batch, size])
    w, r = s.weights([directions, width, size]), s.weights([directions, width, hidden])
    extras = [[directions, 2 * width], None, state, state, [directions, 3 * hidden]]
    optional = [
        None if s.random() < 0.4 else s.weights(shape) if shape else s.input(lengths)
        for shape in extras[: 5 if op == "LSTM" else 3]
    ]
    attributes = _cell_attributes(s, op, directions) | {"direction": direction, "layout": layout}
    y = s.node(op, x, w, r, *optional, **attributes)
    states = ["last_h", "last_c"][: s.randint(0, 1 + (op == "LSTM"))]
    proto = s.model(*s.choice([[y, *states], states or [y]]))
    proto.graph.node[-1].output.extend(states)
    # Weights this large amplify rounding at every step.
    assert "recurrence" in check(proto, s.feeds, rtol=1e-3, atol=1e-3)[1]


def _cell(op, steps=9, batch=3, size=5, hidden=20):
    width = CELLS[op][0] * hidden
    weights = normal(1, width, size), normal(1, width, hidden), normal(1, 2 * width)
    return [normal(steps, batch, size), *(w / 8 for w in weights)]


@pytest.mark.parametrize(
    ("op", "attributes"),
    [(op, {}) for op in CELLS] + [("RNN", {"activations": [f]}) for f in BOUNDED + UNBOUNDED],
)
def test_recurrence_is_accurate_for_any_number_of_steps(op, attributes):
    proto, feeds = node_model(op, _cell(op), constants=(1, 2, 3), symbolic=True, **attributes)
    check(proto, feeds, {"x0": normal(60, 8, 5)}, {"x0": normal(1, 1, 5)}, atol=2e-6)


@pytest.mark.parametrize("length", [-1, 10, 2**31 - 1])
def test_sequence_lengths_are_checked(length):
    proto, feeds = node_model("GRU", [*_cell("GRU"), np.int32([9, length, 0])])
    with pytest.raises(interp.InputError, match=rf"length {length} is outside \[0, 9\]"):
        Native(proto, threads=2)(feeds)


def test_operators_that_loop_are_listed_as_native():
    loops = {*CELLS, "RoiAlign", "NonMaxSuppression", CLASSIFIER, ENSEMBLE, REGRESSOR}
    assert loops <= native_operators()
