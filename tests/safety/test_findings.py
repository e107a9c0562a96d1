"""Kinds of fault that mutants have shown, each with the right result."""

import ml_dtypes
import numpy as np
import pytest

import interp
from tests.helpers import assert_close, f32, i64, node_model, normal, parse_model, run_model

X = normal(4)
COMPLEX = np.array(2 + 1j, np.complex64)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Erf", [COMPLEX]),
        ("Range", [COMPLEX] * 3),
        ("OneHot", [i64([0]), COMPLEX, f32([0, 1])]),
        ("TopK", [COMPLEX[None], i64([1])]),
        ("ArgMax", [COMPLEX[None]]),
        ("Pad", [X, np.ones(2, ml_dtypes.uint2)]),
        ("BitwiseNot", [np.ones(2, ml_dtypes.int4)]),
    ],
)
def test_a_dtype_that_has_no_order_or_cannot_count_is_refused(op, inputs):
    proto, feeds = node_model(op, inputs, constants=range(len(inputs)))
    with pytest.raises(interp.ShapeError, match=r"must have an? (real|integer) type"):
        interp.load(proto).run(feeds)


def test_a_diagonal_whose_first_axis_is_1_in_this_run():
    proto, _ = node_model("Einsum", [normal(3, 5, 5)], symbolic=True, equation="...ii->...i")
    model = interp.load(proto)
    with pytest.raises(interp.ShapeError, match="1 ≠ 5"):
        model.run({"x0": normal(3, 1, 5)})
    assert_close(model.run({"x0": normal(3, 1, 1)})["y0"], normal(3, 1, 1)[..., 0])


def test_more_axes_to_reduce_than_there_are():
    x = normal(2, 3)
    proto, feeds = node_model("ReduceMax", [x, i64([1, 1, -1])], keepdims=0)
    assert_close(run_model(proto, feeds), [x.max(1)])


@pytest.mark.parametrize("opset", [-1, 2**32 + 1])
def test_an_opset_that_cannot_be(opset):
    with pytest.raises(interp.ModelError, match="opset of version"):
        interp.load(parse_model("g (float x) => (y) { y = Neg(x) }", opset))
