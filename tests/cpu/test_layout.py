"""Views, and the kernels that copy, join, pad and gather."""

import numpy as np
import pytest

import interp
from tests.cpu.native import Native, check
from tests.cpu.sketch import Sketch, quarters, seeded, text_model
from tests.helpers import i64, node_model

DTYPES = [np.float32] * 4 + [np.int64, np.float16, np.uint8, bool]
FAR = 2**63 - 1


def _regrouped(s, shape):
    """Another shape with as many elements: neighbours are joined, and factors split off."""
    result = [1]
    for size in shape:
        factor = s.choice([n for n in range(1, size + 1) if size % n == 0])
        result[-1] *= factor
        result += s.choice([[size // factor], [size // factor, 1]])
    return result


@seeded(1.5)
def test_chains_of_views(seed):
    s = Sketch(seed)
    shape = [s.choice([1, 2, 3, 4, 6, 9]) for _ in range(s.randint(1, 4))]
    y = s.operand(shape, s.choice(DTYPES))
    for _ in range(s.randint(1, 3)):
        order = s.sample(range(len(shape)), len(shape))
        if s.random() < 0.5:
            y, shape = s.node("Transpose", y, perm=order), [shape[axis] for axis in order]
        elif len(shape) < 5:
            y = s.node("Reshape", y, i64(shape := _regrouped(s, shape)))
    s.check(y)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize("shape", [(7, 9), (8, 16), (3, 1000), (1000, 3), (131, 259), (3, 17, 140)])
def test_transposition(shape, dtype):
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    check(*node_model("Transpose", [x], symbolic=True))


@seeded()
def test_concat(seed):
    s = Sketch(seed)
    shape, dtype = s.sizes(s.randint(1, 3), most=1000), s.choice(DTYPES)
    axis = s.randrange(len(shape))
    parts = [s.operand([*shape[:axis], n, *shape[axis + 1 :]], dtype) for n in s.sizes(3)]
    parts.append(s.input(s.data([*shape[:axis], 0, *shape[axis + 1 :]], dtype)))
    y = s.node("Concat", *s.sample(parts, 4), parts[0], axis=axis - s.choice([0, len(shape)]))
    s.check(s.node("Transpose", y) if seed % 2 else y)


@seeded()
def test_pad(seed):
    s = Sketch(seed)
    shape, dtype = s.sizes(s.randint(1, 4), most=1000), s.choice(DTYPES)
    mode = s.choice(["constant", "edge", "reflect", "wrap"])
    most = [{"reflect": size - 1, "wrap": size}.get(mode, 9) for size in shape * 2]
    pads = i64([s.choice([0, min(1, limit), s.randint(0, limit), limit]) for limit in most])
    fill = s.choice([None, s.data([], dtype), s.operand([], dtype)])
    y = s.node("Pad", s.operand(shape, dtype), pads, fill, mode=mode)
    s.check(s.node("Transpose", y) if seed % 2 else y)


def test_margins_that_follow_from_sizes_may_be_empty():
    body = """n = Shape(x); over = Mod(n, four); pads = Concat<axis=0>(over, over);
        y = Pad<mode="edge">(x, pads)"""
    proto = text_model("float[n] x", body, four=[4])
    check(proto, *({"x": quarters(n)} for n in (5, 8, 3, 4, 1)))


@seeded()
def test_gather(seed):
    s = Sketch(seed)
    shape = s.sizes(s.randint(1, 3))
    axis, counts = s.randrange(-len(shape), len(shape)), s.sizes(s.randint(0, 2), most=100)
    indices = np.random.default_rng(seed).integers(-shape[axis], shape[axis], counts)
    indices = indices.astype(s.choice([np.int32, np.int64]))
    indices = s.choice([indices, s.input(indices), s.node("Transpose", s.input(indices))])
    s.check(s.node("Gather", s.operand(shape, s.choice(DTYPES)), indices, axis=axis))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("index", [5, -6, 2**32, FAR - 1, -FAR - 1])
def test_gather_refuses_an_index_out_of_range(index, threads):
    good = np.arange(5000) % 10 - 5
    proto, feeds = node_model("Gather", [quarters(5, 40), good], symbolic=True)
    native = Native(proto, threads=threads)
    with pytest.raises(interp.InputError, match=rf"Gather.*the index {index} is outside \[-5, 4\]"):
        native(feeds | {"x1": np.where(np.arange(5000) == 4321, index, good)})
    np.testing.assert_array_equal(native(feeds)[0], feeds["x0"][good])


def test_a_constant_index_is_checked_against_each_size():
    native = Native(text_model("float[n, 2] x", "y = Gather(x, index)", index=3))
    np.testing.assert_array_equal(native({"x": quarters(4, 2)})[0], quarters(4, 2)[3])
    with pytest.raises(interp.Error, match="index 3"):
        native({"x": quarters(3, 2)})


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [
        (2, 6, 1),
        (-4, FAR, 3),
        (5, -7, -2),
        (-1, -FAR, -1),
        (0, FAR, FAR),
        (-1, -FAR, -FAR - 1),
        (0, FAR, 2**61),
    ],
)
def test_slices_are_clamped_to_each_size(start, end, step):
    body = "part = Slice(x, start, end, axis, step); y = Neg(part)"
    proto = text_model("float[3, n] x", body, start=[start], end=[end], axis=[1], step=[step])
    check(proto, *({"x": quarters(3, n)} for n in (9, 20, 5, 2, 1, 0, 3, 9)), all_native=False)


def test_sizes_as_data():
    body = """shape = Shape(x); n = Gather(shape, zero); last = Add(n, step);
        back = Range(last, step, step); y = Gather(x, back); z = Cast<to=1>(shape)"""
    proto = text_model("float[n, m] x", body, "y z", zero=0, step=-1)
    check(proto, *({"x": quarters(n, 3)} for n in (4, 1, 70)))
