"""Kinds of fault that mutants have shown, each with the right result."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import interp
from interp.converters.onnx.upgrades import upgraded_operators
from interp.ops.spatial.window import Axis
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


def test_a_huge_declared_size_is_not_spelled_out():
    text = f"g (int64[{2**31}] x) => (y) {{{{ y = {{}} }}}}"
    parts = interp.load(parse_model(text.format("SplitToSequence(x, one)"), one=i64(1)))
    assert str(parts.infer_shapes()["y"].type).startswith("sequence of int64")
    with pytest.raises(interp.ShapeError, match="INTERP_MAX_RANK"):
        interp.load(parse_model(text.format("Unsqueeze(x, x)"))).infer_shapes()


def test_an_empty_tensor_with_a_huge_axis():
    x = np.empty((2**40, 0), np.float32)
    assert interp.load(node_model("Softmax", [x])[0], optimize=False).run({"x0": x})["y0"].size == 0
    with pytest.raises(interp.InputError, match="INTERP_MAX_MEMORY"):
        interp.load(node_model("SplitToSequence", [x])[0]).run({"x0": x})


def test_a_window_far_longer_than_its_input():
    x = normal(1, 3, 2)
    proto, feeds = node_model("LRN", [x], size=2**31, alpha=float(2**31), beta=1.0)
    expected = x / (1 + (x * x).sum(1, keepdims=True))
    assert_close(interp.load(proto, optimize=False).run(feeds)["y0"], expected)


def test_no_tap_that_meets_the_input_is_passed_over():
    fields = ("size", "kernel", "stride", "dilation", "before", "count")
    for values in product((0, 1, 2), (1, 9), (1, 4), (1, 3), (0, 5, 11), (1, 3)):
        size, kernel, stride, dilation, before, count = values
        axis = Axis(**dict(zip(fields, values, strict=True)), after=0)
        places = np.arange(kernel)[:, None] * dilation + np.arange(count) * stride - before
        inside = (places >= 0) & (places < size)
        assert [tap for tap, _, _ in axis.taps()] == np.flatnonzero(inside.any(1)).tolist()
        assert axis.taps_inside().tolist() == inside.sum(0).tolist()


def test_an_einsum_of_many_operands():
    proto, feeds = node_model("Einsum", [f32([1, -1])] * 101, equation=",".join("i" * 101) + "->i")
    assert_close(interp.load(proto, optimize=False).run(feeds)["y0"], f32([1, -1]))


@pytest.mark.parametrize("key", upgraded_operators())
@pytest.mark.parametrize("opset", [1, 9, 12, 21])
def test_an_upgrade_meets_a_node_without_inputs(key, opset):
    domain, _, name = key.rpartition("::")
    node = helper.make_node(name, [], ["y"], domain=domain)
    graph = helper.make_graph([node], "g", [], [helper.make_empty_tensor_value_info("y")])
    with pytest.raises(interp.Error):
        interp.load(helper.make_model(graph, opset_imports=[helper.make_opsetid(domain, opset)]))
