import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

import interp
from tests.helpers import assert_close, f32, i64, node_model, ort_node, run_node

REGRESSOR, CLASSIFIER = "ai.onnx.ml::TreeEnsembleRegressor", "ai.onnx.ml::TreeEnsembleClassifier"
ENSEMBLE = "ai.onnx.ml::TreeEnsemble"
MODES = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
SEEDS = st.integers(0, 10_000)


def features(rng, dtype=np.float32):
    """Few distinct values, so that many lie exactly at a threshold."""
    return rng.choice([-1, 0, 1, 2, np.nan], (12, 3)).astype(dtype)


def full_trees(rng, votes, targets):
    """Complete trees of 1, 3 and 15 nodes, in which node i has the children 2i+1 and 2i+2."""
    nodes = [(tree, i, i < size // 2) for tree, size in enumerate((1, 3, 15)) for i in range(size)]
    cast = [(tree, i, k) for tree, i, inner in nodes if not inner for k in range(targets)]
    return {
        "nodes_treeids": [tree for tree, _, _ in nodes],
        "nodes_nodeids": [i for _, i, _ in nodes],
        "nodes_modes": [str(rng.choice(MODES)) if inner else "LEAF" for _, _, inner in nodes],
        "nodes_truenodeids": [(2 * i + 1) * inner for _, i, inner in nodes],
        "nodes_falsenodeids": [(2 * i + 2) * inner for _, i, inner in nodes],
        "nodes_featureids": rng.integers(0, 3, len(nodes)).tolist(),
        "nodes_values": rng.choice([0.0, 1.0], len(nodes)).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(nodes)).tolist(),
        f"{votes}_treeids": [tree for tree, _, _ in cast],
        f"{votes}_nodeids": [i for _, i, _ in cast],
        f"{votes}_ids": [k for _, _, k in cast],
        f"{votes}_weights": rng.uniform(0.01, 0.3, len(cast)).tolist(),
    }


@given(
    SEEDS,
    st.sampled_from(["SUM", "AVERAGE", "MIN", "MAX"]),
    st.sampled_from(["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]),
)
def test_regressor_against_onnx_runtime(seed, aggregate, transform):
    rng = np.random.default_rng(seed)
    options = full_trees(rng, "target", 2) | {"n_targets": 2, "base_values": [0.01, 0.02]}
    options |= {"aggregate_function": aggregate, "post_transform": transform, "opset": 3}
    x = features(rng)
    assert_close(
        run_node(REGRESSOR, x, **options),
        ort_node(REGRESSOR, x, **options),
        atol=1e-3 if transform == "PROBIT" else 1e-5,
    )


@pytest.mark.parametrize(
    ("voted", "attributes"),
    [
        (3, {"classlabels_strings": ["a", "b", "c"], "post_transform": "SOFTMAX"}),
        (3, {"classlabels_int64s": [7, 5, 6], "base_values": [0.1, 0.0, -0.1]}),
        (1, {"classlabels_int64s": [7, 5]}),
        (1, {"classlabels_strings": ["no", "yes"], "base_values": [0.05]}),
    ],
)
def test_classifier_against_onnx_runtime(voted, attributes):
    rng = np.random.default_rng(voted)
    options, x = full_trees(rng, "class", voted) | attributes | {"outputs": 2}, features(rng)
    assert_close(run_node(CLASSIFIER, x, **options), ort_node(CLASSIFIER, x, **options))


STUMP = {
    "nodes_treeids": [4, 4, 4],
    "nodes_nodeids": [9, 2, 5],
    "nodes_modes": ["LEAF", "BRANCH_LEQ", "LEAF"],
    "nodes_featureids": [0, 1, 0],
    "nodes_values": [0.0, 0.5, 0.0],
    "nodes_truenodeids": [0, 9, 0],
    "nodes_falsenodeids": [0, 5, 0],
}
VOTES = {"treeids": [4, 4], "nodeids": [5, 9], "ids": [0, 0], "weights": [2.0, -1.0]}
REGRESSION = STUMP | {f"target_{name}": table for name, table in VOTES.items()}


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (i64([[9, 0], [0, 1]]), [[-1], [2]]),
        (f32([0, 1]), [[2]]),
        (np.zeros((0, 2)), np.zeros((0, 1))),
    ],
)
def test_nodes_come_in_any_order_and_rows_in_any_number(x, expected):
    assert_close(run_node(REGRESSOR, x, **REGRESSION), f32(expected))


def test_many_rows():
    x = np.random.default_rng(0).random((70_000, 2))
    assert_close(run_node(REGRESSOR, x, **REGRESSION), f32(np.where(x[:, 1:] <= 0.5, -1, 2)))


def test_thresholds_may_be_doubles():
    exact = numpy_helper.from_array(np.array([0, 1 + 1e-12, 0]))
    options = REGRESSION | {"nodes_values": None, "nodes_values_as_tensor": exact, "opset": 3}
    x = np.array([[0, 1 + 1e-12], [0, 1 + 2e-12]])
    assert_close(run_node(REGRESSOR, x, **options), f32([[-1], [2]]))


def test_a_margin_scores_the_second_class():
    options = STUMP | {f"class_{name}": table for name, table in VOTES.items()}
    options |= {"classlabels_int64s": [7, 8], "post_transform": "LOGISTIC", "outputs": 2}
    expected = 1 / (1 + np.exp(f32([[-1, 1], [2, -2]])))
    assert_close(run_node(CLASSIFIER, f32([[0, 0], [0, 1]]), **options), [i64([7, 8]), expected])


def test_too_few_features():
    with pytest.raises(interp.ShapeError, match="features must be at least 2"):
        run_node(REGRESSOR, f32([[1]]), **REGRESSION)


def ensemble(dtype=np.float32, **changes):
    """Node 0 tests for a set, and leads to node 1, which has a threshold, or node 2, with a set."""
    return {
        "opset": 5,
        "n_targets": 2,
        "tree_roots": [0, 1],
        "nodes_featureids": [0, 1, 2],
        "nodes_modes": numpy_helper.from_array(np.uint8([6, 3, 6])),
        "nodes_splits": numpy_helper.from_array(np.zeros(3, dtype)),
        "membership_values": numpy_helper.from_array(np.array([-1, 2, np.nan, 1, np.nan], dtype)),
        "nodes_missing_value_tracks_true": [1, 0, 0],
        "nodes_trueleafs": [0, 1, 1],
        "nodes_truenodeids": [1, 0, 2],
        "nodes_falseleafs": [0, 1, 1],
        "nodes_falsenodeids": [2, 1, 3],
        "leaf_targetids": [0, 1, 0, 1],
        "leaf_weights": numpy_helper.from_array(np.array([1, -2, 4, 8], dtype)),
    } | changes


@pytest.mark.parametrize("aggregate", range(4))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ensemble_against_onnx_runtime(dtype, aggregate):
    x, options = (
        features(np.random.default_rng(1), dtype),
        ensemble(dtype, aggregate_function=aggregate),
    )
    assert_close(run_node(ENSEMBLE, x, **options), ort_node(ENSEMBLE, x, **options))


def test_ensemble_in_float16():
    y = run_node(ENSEMBLE, np.float16([[0, 1, 1]]), **ensemble(np.float16))
    assert_close(y, np.float16([[5, 0]]))


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        (REGRESSOR, REGRESSION | {"nodes_truenodeids": [0, 2, 0]}, "cycle"),
        (REGRESSOR, REGRESSION | {"nodes_truenodeids": [0, 3, 0]}, "name no node"),
        (REGRESSOR, REGRESSION | {"nodes_nodeids": [5, 2, 5]}, "two nodes"),
        (REGRESSOR, REGRESSION | {"nodes_values": [0.5]}, "1 nodes_values, but needs 3"),
        (REGRESSOR, REGRESSION | {"nodes_values": ["a", "b", "c"]}, "nodes_values to hold"),
        (REGRESSOR, REGRESSION | {"nodes_featureids": [0, -1, 0]}, "no feature"),
        (REGRESSOR, REGRESSION | {"nodes_modes": ["LEAF", "SPLIT", "LEAF"]}, "SPLIT"),
        (REGRESSOR, REGRESSION | {"target_ids": [0, 1]}, "target_ids"),
        (REGRESSOR, REGRESSION | {"base_values": [1.0, 2.0]}, "base_values"),
        (REGRESSOR, {}, "0 trees"),
        (CLASSIFIER, STUMP, "classlabels"),
        (ENSEMBLE, ensemble(nodes_trueleafs=[0, 0, 1]), "cycle"),
        (ENSEMBLE, ensemble(nodes_falsenodeids=[2, 1, 4]), "no node or leaf"),
        (ENSEMBLE, ensemble(tree_roots=[3]), "tree_roots"),
        (ENSEMBLE, ensemble(membership_values=None), "0 sets"),
    ],
)
def test_damaged_tables_are_refused_on_loading(op, options, message):
    with pytest.raises(interp.ModelError, match=message):
        interp.load(node_model(op, [f32([[0, 0, 0]])], **options)[0])
