"""Gradients of tensors with sizes of 0 and 1."""

import numpy as np
import pytest

import interp
from tests.autodiff.examples import NODES, example
from tests.autodiff.node_checks import float_names
from tests.helpers import assert_close, i64, node_model, normal, ort_model, parse_model
from tests.saving import checked_save

SLICES = {
    "the first row": "y = Slice(x, zero, one)",
    "the last row": "y = Slice(x, last, end)",
    "the first row, backwards": "y = Slice(x, zero, far, zero, last)",
    "a row that data selects": """sums = ReduceSum <keepdims = 0> (x, one) yes = Equal(sums, sums)
        rows = Compress <axis = 0> (x, yes) y = Slice(rows, zero, one)""",
    "a row in a branch": """y = If(true) <then_branch = a () => (t) { t = Slice(x, zero, one) },
        else_branch = b () => (e) { e = Slice(x, last, end) }>""",
}
BOUNDS = {"zero": [0], "one": [1], "last": [-1], "end": [2**63 - 1], "far": [-(2**63)]}


def slicing(name, rows="n"):
    constants = {key: i64(bound) for key, bound in BOUNDS.items()}
    text = f"g (float[{rows}, 3] x) => (float[1, 3] y) {{ {SLICES[name]} }}"
    return parse_model(text, true=np.array(True), **constants)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("declared", ["n", 0])
@pytest.mark.parametrize("name", SLICES)
def test_a_row_of_no_rows(name, declared, optimize):
    model = interp.load(slicing(name, declared), optimize=optimize)
    for rows in (1, 0, 1) if declared else (0,):
        x, dy = normal(rows, 3), normal(rows, 3, seed=1)
        assert_close(model.backward({"x": x}, {"y": dy})["x"], dy)


def test_a_saved_gradient_takes_no_rows(tmp_path):
    saved = checked_save(interp.load(slicing("the first row")).gradient(["y"]), tmp_path)
    assert_close(ort_model(saved, dict.fromkeys(["x", "y@grad"], normal(0, 3))), [normal(0, 3)] * 2)


def test_a_gradient_of_the_wrong_size_is_still_refused():
    with pytest.raises(interp.Error, match="gradient"):
        interp.load(slicing("the first row")).backward({"x": normal(2, 3)}, {"y": normal(2, 3)})


def test_the_bias_of_an_empty_image_has_a_gradient():
    proto, feeds = node_model("ConvTranspose", [normal(1, 2, 0), normal(2, 1, 3), normal(1)])
    grads = interp.load(proto).backward(feeds, {"y0": np.ones((1, 1, 2), np.float32)})
    assert_close(list(grads.values()), [normal(1, 2, 0), 0 * feeds["x1"], np.float32([2])])


def test_empty_index_tuples_gather_the_whole_tensor():
    proto, feeds = node_model("GatherND", [normal(3), np.zeros((2, 0), np.int64)])
    assert_close(
        interp.load(proto).backward(feeds, {"y0": normal(2, 3)})["x0"], normal(2, 3).sum(0)
    )


def test_the_inverse_transform_of_no_bins_is_zero():
    case = example("DFT", normal(2, 0, 2), i64(600), i64(1), inverse=1, onesided=1)
    model, feeds = case.model()
    assert not model.run(feeds)["y0"].any()


def shrunk(inputs, size):
    """Every axis as long as the first input's first is cut to `size`, in all but index lists."""
    length = inputs[0].shape[0]
    return [
        x
        if x is None or (x.ndim == 1 and x.dtype.kind == "i")
        else x[(*(slice(size if n == length else None) for n in x.shape), ...)]
        for x in inputs
    ]


BATCHED = {
    case.op: case
    for case in NODES
    if np.ndim(case.inputs[0]) > 1 and not case.op.startswith("interp::")
}


@pytest.mark.parametrize("size", [0, 1])
def test_symbolic_sizes_agree_with_static_ones(size):
    checked = 0
    for op, inputs, options in BATCHED.values():
        small = shrunk(inputs, size)
        wrt = float_names(small, options.get("constants", ()))
        steering = [i for i in range(len(small)) if f"x{i}" not in wrt]
        static, symbolic = (
            node_model(op, small, **options | {"constants": steering, "symbolic": symbolic})
            for symbolic in (False, True)
        )
        models, feeds = [interp.load(p, optimize=False) for p, _ in (static, symbolic)], static[1]
        try:
            results = models[0].run(feeds)
        except (interp.ShapeError, interp.InputError):
            continue  # The operator has no meaning for these sizes.
        seeds = {k: np.ones_like(y) for k, y in results.items() if y.dtype.kind == "f"}
        if seeds and wrt and op != "Dropout":
            expected, actual = (list(m.backward(feeds, seeds, wrt).values()) for m in models)
            assert [g.shape for g in expected] == [feeds[name].shape for name in wrt], op
            assert_close(actual, expected)
            checked += 1
    assert checked > len(BATCHED) // 2


def test_the_gradient_of_a_selection_of_nothing():
    text = "g (float[n] x) => (y) { kept = Greater(x, zero) y = Compress(x, kept) }"
    model = interp.load(parse_model(text, zero=np.float32(0)))
    for x, expected in ([-1, -2], [0, 0]), ([-1, 2], [0, 1]):
        seeds = {"y": np.ones(sum(expected), np.float32)}
        assert model.backward({"x": np.float32(x)}, seeds)["x"].tolist() == expected
