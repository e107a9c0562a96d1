"""Training and differentiating in 16 bits: masters, loss scaling, long sums and checkpoints."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import interp
from tests.helpers import assert_close, f32, i64, normal, parse_model, run_node
from tests.saving import checked_save

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
halves = pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16], ids=str)


def scaling(dtype, **options):
    weights = {"w": np.ones(1, dtype)}
    return interp.build(lambda x, w: x * w, {"x": (dtype, ["n"])}, weights, **options)


def total(value):
    return value("output").sum()


def trained(model, optimizer, steps, x=(1,), loss=total, weights="w"):
    trainer = interp.Trainer(model, loss, weights, optimizer)
    for _ in range(steps):
        trainer.step({"x": np.array(x, model.inputs[0].dtype)})
    return trainer


@halves
def test_small_updates_add_up(dtype, tmp_path):
    trainer = trained(scaling(dtype), interp.SGD(1e-4), 1000)
    assert_close(trainer.state_dict()["w"], f32([0.9]))
    assert_close(trainer.weights["w"], np.array([0.9], dtype), rtol=0, atol=0)
    saved = interp.load(checked_save(trainer.model(), tmp_path))
    assert_close(saved.run({"x": np.ones(1, dtype)})["output"], trainer.weights["w"])


@halves
@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("optimizer", [interp.SGD(1e-5, 0.9), interp.AdamW(1e-5)], ids=str)
def test_masters_follow_float32(dtype, optimizer, optimize):
    narrow, wide = (
        trained(scaling(d, optimize=optimize), optimizer, 8) for d in (dtype, "float32")
    )
    for name in ("w", "w@state0"):
        assert_close(narrow.state_dict()[name], wide.state_dict()[name], rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("x", "loss", "gradient"),
    [
        ([2**-14], lambda value: total(value) * 2**-14, 2**-28),
        ([1000] * 200, total, 200_000),
        ([1] * 100_000, lambda value: value("output").mean(), 1),
    ],
    ids=["underflow", "overflow", "a long mean"],
)
def test_gradients_beyond_the_range_of_float16_count(x, loss, gradient):
    trainer = trained(scaling(np.float16), interp.SGD(0.25 / gradient), 2, x, loss)
    assert_close(trainer.state_dict()["w"], f32([0.5]), rtol=2e-3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_batch_with_nan_is_refused_and_changes_nothing(dtype):
    trainer = trained(scaling(dtype), interp.AdamW(), 1)
    before = trainer.state_dict()
    with pytest.raises(interp.InputError, match="gradient holds NaN or infinity"):
        trainer.step({"x": np.array([1, np.nan], dtype)})
    np.testing.assert_equal(trainer.state_dict(), before)


@halves
def test_resuming_changes_no_bit(dtype, tmp_path):
    model, optimizer, x = scaling(dtype), interp.AdamW(1e-4), [300, 5]
    first, whole, fresh = (trained(model, optimizer, steps, x) for steps in (3, 6, 0))
    np.savez(tmp_path / "state.npz", **first.state_dict())
    with np.load(tmp_path / "state.npz") as state:
        fresh.load_state_dict(state)
    for resumed in (fresh, pickle.loads(pickle.dumps(first))):
        for _ in range(3):
            resumed.step({"x": np.array(x, dtype)})
        np.testing.assert_equal(resumed.state_dict(), whole.state_dict())


@halves
def test_a_float32_start_is_not_rounded(dtype):
    trainer = trained(scaling(dtype), interp.SGD(0), 1, weights={"w": f32([1.0001])})
    assert_close(trainer.state_dict()["w"], f32([1.0001]), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"v": 1}, "only one has v"),
        ({"w@state0": np.ones(2)}, '"w@state0" must have size 1'),
        ({"training@scale": [99, 0]}, "damaged"),
    ],
)
def test_an_unfit_state_is_refused(changes, message):
    trainer = trained(scaling(np.float16), interp.SGD(0.1), 0)
    with pytest.raises(interp.InputError, match=message):
        trainer.load_state_dict(trainer.state_dict() | {"w": [5]} | changes)
    assert trainer.weights["w"] == 1


def test_onnx_optimizers_compute_in_float32():
    op, (x, gradient, zero) = "ai.onnx.preview.training::Adam", np.float16([[1], [1e-4], [0]])
    wide = run_node(op, f32(0.1), i64(1), *f32([x, gradient, zero, zero]), outputs=3)
    narrow = run_node(op, f32(0.1), i64(1), x, gradient, *f32([zero, zero]), outputs=3)
    assert_close(narrow, [wide[0].astype(np.float16), *wide[1:]], atol=0)


READERS = {
    "Loop": 'y = Loop(n, "") <body = b (i, k) => (k, t) { t = Identity(w) }>',
    "Scan": "y = Scan(x) <num_scan_inputs = 1, body = b (row) => (t) { t = Mul(row, w) }>",
    "SequenceMap": """rows = SplitToSequence <keepdims = 0> (x)
        all = SequenceMap(rows) <body = b (row) => (t) { t = Mul(row, w) }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (all)""",
    "many nodes": f"""{" ".join(f"t{i} = Unsqueeze(w, zero)" for i in range(9))}
        y = Concat <axis = 0> ({", ".join(f"t{i}" for i in range(9))})""",
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("reader", READERS)
def test_a_sum_of_many_gradients_is_rounded_once(reader, optimize):
    text = f"g (float16[9, 1] x, float16[1] w) => (y) {{ {READERS[reader]} }}"
    model = interp.load(parse_model(text, n=i64(9), zero=i64([0])), optimize=optimize)
    feeds = {"x": np.ones((9, 1), np.float16), "w": normal(1, dtype=np.float16)}
    seed = np.float16([2048, *[1] * 6, 2, 2048]).reshape(9, 1)
    assert_close(model.backward(feeds, {"y": seed}, ["w"])["w"], np.float16([4104]), rtol=0)
