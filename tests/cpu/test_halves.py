"""float16 and bfloat16: as the dtype of a model, and as the precision of float32 products."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import interp
from models.agreement import relative_error
from tests.cpu.native import TARGETS, Native, check
from tests.cpu.sketch import Sketch, quarters, text_model
from tests.helpers import assert_close, f32, node_model, normal

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16], ids=str)
WITH_BFLOAT16 = replace(TARGETS["avx512"], emulated=("avx512bf16",))
_code = helper.np_dtype_to_tensor_dtype

_NETWORK = """c = Conv<pads=[1, 1, 1, 1]>(x, w, b); n = BatchNormalization(c, b, b, b, positive);
    h = HardSwish(n); p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(h); f = Flatten(p);
    g = Gemm<transB=1>(f, m, b); l = LayerNormalization(g, positive, b); e = Gelu(l);
    y = Softmax(e)"""


def _network(dtype, stored):
    weights = {"w": normal(7, 3, 3, 3), "b": normal(7), "positive": 1 + abs(normal(7))}
    weights["m"] = normal(7, 63)
    name = "float" if dtype == np.float32 else dtype.name
    constants = {key: x.astype(stored).astype(dtype) for key, x in weights.items()}
    return text_model(f"{name}[n, 3, 6, 6] x", _NETWORK, **constants)


def _every(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


@HALVES
@pytest.mark.filterwarnings("ignore:invalid value")  # NumPy's, on signalling NaN.
def test_every_number_is_widened_exactly(dtype):
    (y,), _ = check(*node_model("Cast", [_every(dtype)], to=1), rtol=0, atol=0)
    assert (np.signbit(y) == (np.arange(1 << 16) >= 1 << 15)).all()


@HALVES
def test_narrowing_rounds_to_even_around_every_tie(dtype):
    exact = _every(dtype).astype(np.float32)
    with np.errstate(all="ignore"):
        ties = np.append(exact[:-1] / 2 + exact[1:] / 2, f32([65520, 3.4e38, 3.39e38, 1e-45]))
        x = np.concatenate([exact, ties, *(np.nextafter(ties, to) for to in (-np.inf, np.inf))])
    x = np.append(x, np.uint32([0x7F80_0001, 0xFFFF_FFFF]).view(np.float32))
    (y,), _ = check(*node_model("Cast", [x], to=_code(dtype)), rtol=0, atol=0)
    assert (y[[0, 1 << 15]].view(np.uint16) == [0, 1 << 15]).all()


@HALVES
@pytest.mark.parametrize("other", ["bool", "int8", "int64", "float16", "bfloat16"])
def test_casts_to_and_from_other_dtypes(dtype, other):
    s, x = Sketch(0), f32([0, 1, -1.5, 2.5, 100.7, -128, 2049, 70000, np.inf, np.nan])
    with np.errstate(all="ignore"):
        halves, others = s.input(x.astype(dtype)), s.input(x.astype(other))
    casts = (
        s.node("Cast", halves, to=_code(np.dtype(other))),
        s.node("Cast", others, to=_code(dtype)),
    )
    s.check(*casts, rtol=0, atol=0)


@HALVES
def test_a_model_rounds_as_written_on_the_kernels_of_its_float32_twin(dtype):
    x, proto = normal(2, 3, 6, 6).astype(dtype), _network(dtype, dtype)
    narrow, wide = Native(proto), Native(_network(np.dtype(np.float32), dtype))
    (y,), _ = narrow({"x": x}), wide({"x": x.astype(np.float32)})
    assert_close(y, interp.load(proto, optimize=False).run({"x": x})["y"], rtol=0, atol=0)
    assert [k for k in narrow.kernels if k != "formula"] == [
        k for k in wide.kernels if k != "formula"
    ]


@HALVES
@pytest.mark.parametrize("cast", ["Cast<to={}>(x)", "CastLike(x, like)"])
@pytest.mark.parametrize("between", ["i = Identity(h)", "t = Transpose(h); i = Transpose(t)"])
def test_a_cast_in_the_model_rounds(dtype, cast, between):
    body = f"h = {cast.format(_code(dtype))}; {between}; a = Abs(i); y = Cast<to=1>(a)"
    x = abs(normal(10, 5))
    (y,), _ = check(text_model("float[n, 5] x", body, like=np.ones(1, dtype)), {"x": x})
    assert (y == x.astype(dtype).astype(np.float32)).all()


def test_what_depends_on_the_dtype_keeps_it():
    body = """c = Clip(x); y = Add(c, zero); q = QuantizeLinear(x, scale, origin)"""
    constants = {"zero": np.zeros(2, np.float16)[:, None], "scale": np.float16(0.0123)}
    proto = text_model("float16[n] x", body, "y q", origin=np.int16(0), **constants)
    check(proto, {"x": np.float16([*normal(999) * 9, np.inf, -np.inf])}, rtol=0, atol=0)


@HALVES
def test_tables_and_caches_are_moved_without_conversion(dtype):
    body = "rows = Gather(table, ids); y = Concat<axis=0>(past, rows)"
    proto = text_model(
        f"int64[n] ids, {dtype.name}[m, 9] past", body, table=normal(50, 9, dtype=dtype)
    )
    feeds = {"ids": np.int64([3, 49]), "past": normal(4, 9, dtype=dtype)}
    assert len(check(proto, feeds, rtol=0, atol=0)[1]) <= 3


def test_block_quantised_weights_serve_float16():
    b = np.arange(8 * 16, dtype=np.uint8).reshape(8, 1, 16)
    inputs = [quarters(3, 32, dtype=np.float16), b, np.full(8, 0.5, np.float16)]
    model = node_model(
        "com.microsoft::MatMulNBits", inputs, constants=[1, 2], K=32, N=8, block_size=32
    )
    assert check(*model, rtol=0, atol=0)[1] == ["formula", "matmul of 4-bit weights"]


def _with_precision(proto, target):
    return Native(proto, target, precision="bfloat16")


@pytest.mark.parametrize(
    ("op", "shapes", "attributes"),
    [
        ("MatMul", [(2, 9, 33), (33, 7)], {}),
        ("Conv", [(2, 3, 6, 5), (7, 3, 3, 3), (7,)], {"pads": [1, 1, 0, 2]}),
        ("Conv", [(1, 10, 9), (14, 5, 2), (14,)], {"group": 2}),
    ],
)
def test_bfloat16_precision_rounds_the_factors_only(op, shapes, attributes):
    exact = [normal(*shape) for shape in shapes]
    rounded = [x.astype(BFLOAT16).astype(np.float32) for x in exact[:2]] + exact[2:]
    proto, feeds = node_model(op, exact, constants=[1, 2], symbolic=True, **attributes)
    native = _with_precision(proto, WITH_BFLOAT16)
    twin, twin_feeds = node_model(op, rounded, **attributes)
    (y,) = native(feeds)
    assert relative_error(y, interp.load(twin, optimize=False).run(twin_feeds)["y0"]) < 1e-6
    assert f"{op.lower()} of bfloat16s" in native.kernels


def test_bfloat16_precision_keeps_nan_and_infinity():
    x, w = f32([[1, 1], [np.inf, 1], [np.nan, 1]]), f32([[1, np.nan, -2], [1, 1, 1]])
    proto, feeds = node_model("MatMul", [x, w], constants=[1])
    expected = f32([[2, np.nan, -1], [np.inf, np.nan, -np.inf], [np.nan] * 3])
    assert_close(_with_precision(proto, WITH_BFLOAT16)(feeds), [expected], rtol=0, atol=0)


def test_bfloat16_precision_changes_nothing_without_the_instruction():
    proto, feeds = node_model("MatMul", [normal(5, 20), normal(20, 7)], constants=[1])
    asked, plain = _with_precision(proto, TARGETS["portable"]), Native(proto, TARGETS["portable"])
    assert_close(asked(feeds), plain(feeds), rtol=0, atol=0)
