"""Samples are seeded, and are held to five standard errors of their distributions."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import interp
from tests.helpers import assert_close, f32, i64, node_model, normal, parse_model, run_node

N = 20_000
TRAINING = np.array(True)


def assert_share(hits, chance):
    assert abs(hits.mean() - chance) <= 5 * np.sqrt(chance * (1 - chance) / hits.size)


def draw(name, like, **attributes):
    if like:
        return run_node(f"{name}Like", np.zeros((2, N), np.float32), seed=1.0, **attributes)
    return run_node(name, shape=[2, N], seed=1.0, **attributes)


@pytest.mark.parametrize("like", [False, True])
def test_normal(like):
    y = draw("RandomNormal", like, mean=3.0, scale=2.0)
    assert (y.dtype, y.shape) == (np.float32, (2, N))
    for bound, chance in ((-1, 0.02275), (3, 0.5), (5, 0.84134)):
        assert_share(y < bound, chance)


@pytest.mark.parametrize("like", [False, True])
def test_uniform_excludes_its_upper_bound(like):
    y = draw("RandomUniform", like, low=-1.0, high=3.0, dtype=TensorProto.FLOAT16)
    assert y.dtype == np.float16
    assert -1 <= y.min() <= y.max() < 3
    assert_share(y < 0, 0.25)


@pytest.mark.parametrize("op", ["RandomNormalLike", "RandomUniformLike", "Bernoulli"])
@pytest.mark.parametrize("shape", [(), (0, 2)])
def test_scalars_and_empty_tensors(op, shape):
    y = run_node(op, np.zeros(shape, ml_dtypes.bfloat16), seed=1.0)
    assert (y.dtype, y.shape) == (ml_dtypes.bfloat16, shape)


def test_unseeded_normal():
    """The bounds are ten standard errors, as each run draws anew."""
    proto, feeds = node_model("RandomNormalLike", [np.zeros(N, np.float32)], mean=3.0, scale=2.0)
    [y] = interp.load(proto).run(feeds).values()
    assert y.dtype == np.float32
    np.testing.assert_allclose([y.mean(), y.std()], [3, 2], rtol=0, atol=20 / N**0.5)


def test_bernoulli():
    chances = [0, 0.1, 0.5, 1]
    y = run_node("Bernoulli", f32([chances] * N), seed=2.0, dtype=TensorProto.BOOL)
    for column, chance in zip(y.T, chances, strict=True):
        assert_share(column, chance)


def test_multinomial():
    chances = np.array([[0.2, 0, 0.8], [0, 1, 0], [0.5, 0.5, 0]])
    logits = np.log(chances, where=chances > 0, out=np.full((3, 3), -np.inf)) + 1000
    y = run_node("Multinomial", logits, sample_size=N, seed=3.0)
    assert (y.dtype, y.shape) == (np.int32, (3, N))
    for (row, label), chance in np.ndenumerate(chances):
        assert_share(y[row] == label, chance)


def test_fractional_seeds_differ():
    a, b = (run_node("RandomUniform", shape=[8], seed=seed) for seed in (0.25, 0.5))
    assert (a != b).all()


@pytest.mark.parametrize("optimize", [False, True])
def test_unseeded_nodes_are_neither_folded_nor_merged(optimize):
    body = "a = RandomNormalLike(w) b = RandomNormalLike(w)"
    proto = parse_model(f"g () => (float[8] a, float[8] b) {{ {body} }}", w=normal(8))
    model = interp.load(proto, optimize=optimize)
    first, second = model.run({}), model.run({})
    assert (first["a"] != first["b"]).all()
    assert (first["a"] != second["a"]).all()


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_training_dropout_scales_what_it_keeps(dtype):
    y, kept = run_node("Dropout", np.ones(N, dtype), f32(0.75), TRAINING, seed=4, outputs=2)
    assert_share(kept, 0.25)
    assert_close(y, (kept * 4.0).astype(dtype))


@pytest.mark.parametrize(
    ("others", "options", "mask"),
    [
        ([], {"opset": 6, "is_test": 1}, np.float32),
        ([], {"opset": 7, "ratio": 0.9}, np.float32),
        ([], {"opset": 10, "ratio": 0.9}, bool),
        ([f32(0.9)], {}, bool),
        ([None, ~TRAINING], {}, bool),
        ([f32(0), TRAINING], {}, bool),
    ],
)
def test_other_dropout_keeps_everything(others, options, mask):
    x, others = normal(2, 3), [other if other is None else np.asarray(other) for other in others]
    assert_close(run_node("Dropout", x, *others, outputs=2, **options), [x, np.ones((2, 3), mask)])


def test_dropout_trained_by_default_before_opset_7():
    proto, feeds = node_model("Dropout", [np.ones(N, np.float32)], opset=6)
    assert set(np.unique(interp.load(proto).run(feeds)["y0"])) == {0, 2}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("RandomNormal", [], {"shape": [-1]}, "at least 0"),
        ("RandomUniformLike", [i64([1])], {}, "float"),
        ("Bernoulli", [f32([1.5])], {}, "probability 1.5"),
        ("Multinomial", [f32([1])], {}, "rank 2"),
        ("Multinomial", [f32([[]])], {}, "classes"),
        ("Multinomial", [f32([[-np.inf]])], {}, "nothing but -inf"),
        ("Dropout", [f32([1]), f32(1), TRAINING], {}, "ratio 1"),
    ],
)
def test_bad_nodes_are_refused(op, inputs, attributes, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, *inputs, **attributes)
