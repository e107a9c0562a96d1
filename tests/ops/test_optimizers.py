import numpy as np
import pytest

import interp
from tests.helpers import assert_close, f32, i64, normal, reference_node, run_node

DOMAIN = "ai.onnx.preview.training"
MOMENTUM = {"alpha": 0.9, "beta": 0.5, "norm_coefficient": 0.1}


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize(
    ("name", "states", "attributes"),
    [
        ("Adagrad", 1, {"decay_factor": 0.5, "epsilon": 0.1, "norm_coefficient": 0.1}),
        ("Adam", 2, {}),
        ("Adam", 2, {"alpha": 0.5, "beta": 0.8, "norm_coefficient_post": 0.1}),
        ("Momentum", 1, MOMENTUM | {"mode": "standard"}),
        ("Momentum", 1, MOMENTUM | {"mode": "nesterov"}),
    ],
)
def test_each_parameter_is_updated_as_the_reference_does(name, states, attributes, count):
    op, scalars = f"{DOMAIN}::{name}", [f32(0.1), i64(count)]
    groups = [[abs(normal(*shape, seed=i)) for i in range(2 + states)] for shape in ([2, 3], [4])]
    alone = [reference_node(op, *scalars, *g, outputs=1 + states, **attributes) for g in groups]
    together = run_node(op, *scalars, *by_kind(groups), outputs=2 + 2 * states, **attributes)
    assert_close(together, [y.astype(np.float32) for y in by_kind(alone)])


def by_kind(groups):
    return [tensor for kind in zip(*groups, strict=True) for tensor in kind]


def test_the_rate_may_have_another_dtype():
    x, gradient, squares = np.float64([[1], [3], [16]])
    results = run_node(f"{DOMAIN}::Adagrad", f32(0.5), i64(0), x, gradient, squares, outputs=2)
    assert_close(results, [np.float64([0.7]), np.float64([25])])


def test_a_missing_state_is_refused():
    with pytest.raises(interp.ModelError, match="4 tensors for each parameter"):
        run_node(f"{DOMAIN}::Adam", f32(0.1), i64(0), f32([1]), f32([1]), f32([1]))
