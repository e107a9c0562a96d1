"""Operators that are loops by nature: recurrences, RoiAlign, suppression and trees."""

import numpy as np
import pytest

import interp
from interp.backends import native_operators
from tests.cpu.native import Native, check
from tests.cpu.sketch import Sketch, seeded
from tests.helpers import f32, i64, node_model, normal
from tests.ops.test_ml_trees import CLASSIFIER, ENSEMBLE, REGRESSOR, ensemble, full_trees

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


@seeded()
def test_roi_align(seed):
    s, rng = Sketch(seed), np.random.default_rng(seed)
    batch, regions, sizes = s.randint(1, 3), s.randint(1, 6), s.choices([1, 2, 5, 12], k=2)
    x = s.operand([batch, *s.sizes(1), *sizes])
    corners = rng.uniform(-4, 16, (regions, 4)) * s.choice([0.3, 1, 1, 50])
    corners = s.input(f32(corners.round() if s.random() < 0.5 else corners))
    images = s.input(rng.integers(0, batch, regions, s.choice([np.int32, np.int64])))
    attributes = {
        "mode": s.choice(["avg", "max"]),
        "coordinate_transformation_mode": s.choice(["half_pixel", "output_half_pixel"]),
        "output_height": s.randint(1, 4),
        "output_width": s.randint(1, 4),
        "sampling_ratio": s.choice([0, 0, 1, 2, 3]),
        "spatial_scale": s.choice([1.0, 0.5, 0.3]),
    }
    assert "roi_align" in s.check(s.node("RoiAlign", x, corners, images, **attributes))


@pytest.mark.parametrize(
    ("corner", "image", "message"),
    [
        (1, 2, r"index 2 is outside \[0, 1\]"),
        (1, -1, "index -1 is outside"),
        (1, -(2**63), "batch index"),
        (np.nan, 0, "far from any image"),
        (-1e30, 0, "far from any image"),
    ],
)
def test_regions_are_checked(corner, image, message):
    inputs = normal(2, 3, 4, 4), f32([[0, 0, 1, 1], [0, 0, 1, corner]]), i64([0, image])
    proto, feeds = node_model("RoiAlign", inputs)
    with pytest.raises(interp.InputError, match=message):
        Native(proto)(feeds)


@seeded()
def test_suppression(seed):
    s, rng = Sketch(seed), np.random.default_rng(seed)
    images, classes, count = (
        s.choice([0, 1, 1, 2, 3]),
        s.randint(1, 3),
        s.choice([0, 1, 5, 40, 150]),
    )
    odd = [np.nan, np.inf, -np.inf, -0.0]
    boxes = rng.choice([*range(6)] * 30 + odd, (images, count, 4))
    scores = rng.choice([*np.linspace(-1, 1, 21), *odd], (images, classes, count))
    dtype = s.choice([np.float32] * 4 + [np.float16, np.float64])
    limit, overlap = i64(s.choice([-1, 0, 1, 4, 4, 2**62, 2**62])), f32(s.choice([0, 0.2, 0.5, 1]))
    inputs = boxes.astype(dtype), scores.astype(dtype), limit, overlap, s.choice([None, f32(0.1)])
    check(*node_model("NonMaxSuppression", inputs, center_point_box=s.choice([0, 1])))


def _features(s, dtypes):
    dtype = s.choice(dtypes)
    values = [-1, 0, 1, 2] + [np.nan, np.inf] * (np.dtype(dtype).kind == "f")
    shape = s.choice([(3,), (0, 3), (1, 3), (50, 4), (700, 3)])
    return np.random.default_rng(s.getrandbits(32)).choice(values, shape).astype(dtype)


@seeded()
def test_named_trees(seed):
    s, rng = Sketch(seed), np.random.default_rng(seed)
    if s.random() < 0.3:
        op, options = CLASSIFIER, {"outputs": 2, "classlabels_int64s": [7, 8, 9]}
        options |= full_trees(rng, "class", 3)
    else:  # The third target gets no votes.
        op, options = REGRESSOR, full_trees(rng, "target", 2) | {"n_targets": 3}
        options["aggregate_function"] = s.choice(["SUM", "AVERAGE", "MIN", "MAX"])
    x = _features(s, [np.float32, np.float64, np.int32, np.int64])
    check(*node_model(op, [x], opset=3, **options), rtol=0, atol=0)


@seeded(0.5)
def test_trees_with_sets(seed):
    s = Sketch(seed)
    x = _features(s, [np.float16, np.float32, np.float64])
    roots = s.choices(range(3), k=s.choice([1, 2, 300]))
    options = ensemble(x.dtype, aggregate_function=s.randrange(4), tree_roots=roots)
    check(*node_model(ENSEMBLE, [x], **options), rtol=0, atol=0)


def test_loops_are_listed_as_native():
    loops = {*CELLS, "RoiAlign", "NonMaxSuppression", CLASSIFIER, ENSEMBLE, REGRESSOR}
    assert loops <= native_operators()
