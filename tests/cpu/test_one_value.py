"""Every reader of a value of 16 bits sees the number that the graph as written gives it."""

import ml_dtypes
import numpy as np
import pytest

import interp
from tests.cpu.native import TARGETS, Native
from tests.cpu.sketch import text_model
from tests.helpers import assert_close, normal

HALVES = pytest.mark.parametrize(
    "dtype", [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)], ids=str
)
NUMBERS = {"warmth": 0.7, "zero": 0, "least": -np.inf, "step": 0.05, "tiny": 1e-7, "two": 2}


def as_written(body, x, outputs="y", target=None, **constants):
    """Return the results, which are the very numbers of the graph as written, and the kernels."""
    numbers = {name: np.asarray(number).astype(x.dtype) for name, number in NUMBERS.items()}
    shape = ", ".join(map(str, x.shape))
    proto = text_model(f"{x.dtype.name}[{shape}] x", body, outputs, one=[1], **numbers, **constants)
    native = Native(proto, target)
    results = native({"x": x})
    expected = interp.load(proto, optimize=False).run({"x": x})
    assert_close(results, list(expected.values()), rtol=0, atol=0)
    return results, native.kernels


@HALVES
def test_top_k_sampling_keeps_the_top(dtype):
    body = """s = Div(x, warmth); top, at = TopK(s, one); below = Less(s, top);
        kept = Where(below, least, s); y = Softmax(kept)"""
    (y,), _ = as_written(body, normal(500, 100).astype(dtype))
    assert_close(y.astype(np.float32).sum(1), np.ones(500, np.float32), rtol=0.01)


@pytest.mark.parametrize("level", TARGETS)
def test_an_overflow_is_seen_by_the_test_and_by_the_choice(level):
    body = "s = Mul(x, x); i = IsInf(s); y = Where(i, zero, s)"
    (y,), kernels = as_written(body, np.float16([1, 300, 2]), target=TARGETS[level])
    assert (y.tolist(), kernels) == ([1, 0, 4], ["formula"])


@HALVES
@pytest.mark.parametrize(
    "rest",
    [
        "y = Floor(s)",
        "y = Cast<to=6>(s)",
        "y = Cast<to=1>(s)",
        "y = ArgMax<axis=1>(s)",
        "y = QuantizeLinear(s, step)",
        "m = ReduceMax(s, one); y = Equal(s, m)",
        "m = Mul(s, warmth); d = Sub(m, x); y = Sign(d)",
        "m = Mul(s, s); y = Div(m, s)",
        "m = Mul(s, tiny); y = Div(m, tiny)",
        "t = Transpose(s); a = Add(t, step); y = Sub(a, t)",
        "y = Loop(one, yes, s) <body = b (i, c, v) => (c, r) { r = Sub(v, x) }>",
    ],
)
def test_a_reader_sees_the_rounded_number(dtype, rest):
    x = (normal(40, 64) * 100 + 200).astype(dtype)
    as_written(f"s = Div(x, warmth); {rest}", x, yes=np.array(True))


@HALVES
def test_an_output_is_the_number_that_other_readers_see(dtype):
    as_written("s = Div(x, warmth); y = Sub(s, x)", normal(99).astype(dtype), "s y")


@HALVES
def test_the_sums_of_a_product_are_rounded_before_its_epilogue(dtype):
    x, w = (np.round(normal(*shape) * 30).astype(dtype) for shape in ((9, 50), (50, 7)))
    body = "p = MatMul(x, w); a = Add(p, two); y = Div(a, warmth)"
    assert as_written(body, x, w=w)[1] == ["formula", "matmul"]


def test_a_spelled_out_norm_overflows_as_written():
    body = "p = Mul(x, x); m = ReduceMean(p, one); r = Sqrt(m); y = Div(x, r)"
    (y,), _ = as_written(body, np.float16([[300, 1], [3, -3]]))
    assert y.tolist() == [[0, 0], [1, -1]]


@pytest.mark.parametrize(("rest", "is_fused"), [("Neg(o)", True), ("IsNaN(o)", False)])
def test_attention_is_one_kernel_unless_a_test_could_tell(rest, is_fused):
    body = f"k = Transpose(x); s = MatMul(x, k); p = Softmax(s); o = MatMul(p, x); y = {rest}"
    native = Native(text_model("float16[20, 8] x", body))
    native({"x": normal(20, 8, dtype=np.float16)})
    assert any("attention" in kernel for kernel in native.kernels) == is_fused
    assert "numpy" not in native.kernels
