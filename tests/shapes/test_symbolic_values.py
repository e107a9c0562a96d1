"""The shape arithmetic that exporters write yields symbolic sizes."""

import numpy as np
import pytest

import interp
from interp.ir.dims import is_data_dependent, symbol_name
from interp.ir.types import show_shape
from tests.helpers import assert_close, f32, i64, normal, ort_model, parse_model, run_model

CONSTANTS = {
    **{f"i{n}": i64(n) for n in range(4)},
    **{f"v{n}": i64([n]) for n in range(7)},
    "last": i64([-1]),
    "end": i64([2**63 - 1]),
    "front": i64([1 - 2**63]),
    "pairs": i64([-1, 2]),
    "table": normal(512, 4),
    "half": f32(0.5),
}
PRELUDE = """
    s = Shape(x)
    n0 = Gather(s, i0)  n = Unsqueeze(n0, v0)
    t0 = Gather(s, i1)  t = Unsqueeze(t0, v0)
"""
TORCH_PAD = """
    given = Concat<axis=0>(v0, v0, v1, t)
    count = Shape(given)
    missing = Sub(v6, count)
    zeros = ConstantOfShape<value=int64[1] {0}>(missing)
    all = Concat<axis=0>(given, zeros)
    rows = Reshape(all, pairs)
    flipped = Slice(rows, last, front, v0, last)
    columns = Transpose<perm=[1, 0]>(flipped)
    flat = Reshape(columns, last)
    pads = Cast<to=7>(flat)
    y = Pad(x, pads, half)
"""
TORCH_EXPAND = """
    given = Concat<axis=0>(n, last, t, last)
    wanted = Reshape(given, last)
    count = Shape(wanted)
    ones = ConstantOfShape<value=int64[1] {1}>(count)
    minus = Mul(ones, last)
    kept = Equal(wanted, minus)
    to = Where(kept, ones, wanted)
    y = Expand(v2, to)
"""
CHAINS = {
    "heads": ("to = Concat<axis=0>(n, t, v2, last) y = Reshape(x, to)", "[n, t, 2, 3]"),
    "sliced shape": (
        "lead = Slice(s, v0, last) to = Concat<axis=0>(lead, v3, v2) y = Reshape(x, to)",
        "[n, t, 3, 2]",
    ),
    "split shape": (
        "a, b, c = Split<num_outputs=3>(s) to = Concat<axis=0>(b, c, a) y = Reshape(x, to)",
        "[t, 6, n]",
    ),
    "product": ("p = Mul(n, t) to = Concat<axis=0>(p, last) y = Reshape(x, to)", "[n*t, 6]"),
    "reduced shape": ("to = ReduceProd(s) y = Reshape(x, to)", "[6*n*t]"),
    "summed shape": ("to = ReduceSum(s) y = ConstantOfShape(to)", "[n+t+6]"),
    "size": ("c = Size(x) h = Div(c, i2) y = Range(i0, h, i1)", "[3*n*t]"),
    "through int32": ("a = Cast<to=6>(s) b = Cast<to=7>(a) y = ConstantOfShape(b)", "[n, t, 6]"),
    "padded shape": (
        "p = Concat<axis=0>(v1, v0) a = Pad(s, p) to = Max(a, v1) y = Reshape(x, to)",
        "[1, n, t, 6]",
    ),
    "assigned size": ("to = ScatterElements(s, v2, n) y = ConstantOfShape(to)", "[n, t, n]"),
    "range of sizes": ("e = Add(t0, i2) to = Range(t0, e, i1) y = ConstantOfShape(to)", "[t, t+1]"),
    "strided range": ("y = Range(i0, t0, i2)", "[(t+1)//2]"),
    "positions": ("y = Slice(table, v0, t, v0)", "[min(t, 512), 4]"),
    "last step": ("y = Slice(x, last, end, v1)", "[n, 1, 6]"),
    "tile": ("r = Concat<axis=0>(v2, v1, t) y = Tile(x, r)", "[2*n, t, 6*t]"),
    "top k": ("y, where = TopK<axis=1>(x, t)", "[n, t, 6]"),
    "one hot": ("on = Concat<axis=0>(v0, v1) y = OneHot(s, t0, on)", "[3, t]"),
    "torch's pad": (TORCH_PAD, "[n, 2*t+1, 6]"),
    "torch's expand": (TORCH_EXPAND, "[n, 1, t, 1]"),
}


def model_of(body, inputs=""):
    text = f"g (float[n, t, 6] x {inputs}) => (y) {{ {PRELUDE} {body} }}"
    return parse_model(text, **CONSTANTS)


@pytest.mark.parametrize(("body", "shape"), CHAINS.values(), ids=CHAINS)
def test_chains_give_symbolic_sizes(body, shape):
    proto = model_of(body)
    assert show_shape(interp.load(proto).infer_shapes()["y"].shape) == shape
    for feeds in ({"x": normal(2, 5, 6)}, {"x": normal(1, 1, 6)}):
        assert_close(run_model(proto, feeds), ort_model(proto, feeds))


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("to = Concat<axis=0>(n, k, last) y = Reshape(x, to)", "[n, ?, ?]"),
        ("to = Concat<axis=0>(n, k) y = ConstantOfShape(to)", "[n, ?]"),
        ("p = Concat<axis=0>(v0, k, v1, v0, v0, v1) y = Pad(x, p)", "[n, ?, 8]"),
        ("r = Concat<axis=0>(k, v1, v2) y = Tile(x, r)", "[?, t, 12]"),
        ("y = Slice(x, v0, k, v1)", "[n, ?, 6]"),
        ("y, where = TopK(x, k)", "[n, t, ?]"),
        ("y = NonZero(x)", "[3, ?]"),
    ],
)
def test_data_hides_only_the_sizes_that_it_decides(body, shape):
    proto = model_of(body, ", int64[1] k")
    dims = interp.load(proto).infer_shapes()["y"].shape
    assert show_shape(None if is_data_dependent(symbol_name(d) or "") else d for d in dims) == shape
    feeds = {"x": normal(2, 5, 6), "k": i64([3])}
    assert_close(run_model(proto, feeds), ort_model(proto, feeds))


def test_a_shape_of_unknown_length_leaves_the_dtype_known():
    info = interp.load(model_of("y = Reshape(x, k)", ", int64[r] k")).infer_shapes()["y"]
    assert (info.dtype, info.shape) == (np.float32, None)
