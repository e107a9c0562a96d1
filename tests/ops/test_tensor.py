"""`Tensor` follows NumPy, on both paths and with symbolic sizes."""

import operator as python

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

import interp
from interp import functions as fn
from tests.helpers import assert_close, f32, i64, normal

COMPARISONS = [python.lt, python.le, python.gt, python.ge, python.eq, python.ne]
ARITHMETIC = [python.add, python.sub, python.mul, python.floordiv, python.mod]
BITS = [python.and_, python.or_, python.xor]


def computed(function, *arrays, paths=(False, True)):
    """The results of `function`, traced over symbolic sizes. They are the same on all paths."""
    feeds = {f"x{i}": x for i, x in enumerate(arrays)}
    types = {k: (x.dtype, [f"{k}_{axis}" for axis in range(x.ndim)]) for k, x in feeds.items()}

    def traced(**tensors):
        results = function(*tensors.values())
        return {f"y{i}": y for i, y in enumerate(results)}

    first, *others = (
        list(interp.build(traced, types, optimize=path).run(feeds).values()) for path in paths
    )
    for other in others:
        assert_close(other, first, rtol=1e-5, atol=1e-6)
    return first


def assert_like_numpy(function, *arrays, **options):
    with np.errstate(all="ignore"):
        expected = [np.asarray(y) for y in function(*arrays)]
    assert_close(computed(function, *arrays, **options), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("dtype", "operators", "scalar"),
    [
        ("float32", [*ARITHMETIC, *COMPARISONS, python.truediv], -2.5),
        ("float64", [*ARITHMETIC, *COMPARISONS, python.truediv], 0.1),
        ("int64", [*ARITHMETIC, *COMPARISONS, *BITS], -3),
        ("uint8", [*ARITHMETIC, *COMPARISONS, *BITS], 200),
        ("bool", [python.eq, python.ne, *BITS], True),
    ],
)
def test_operators_take_a_scalar_or_an_array_on_either_side(dtype, operators, scalar):
    a, b = i64([7, -7, 7, -7, 6, 1, -3]).astype(dtype), i64([2, 2, -2, -2, 3, 1, 9]).astype(dtype)
    if dtype == "bool":
        a[::2], b[:3] = False, False

    def results(x, y):
        pairs = [(x, y), (x, scalar), (scalar, y), (a, y), (x, b)]
        return [op(*pair) for op in operators for pair in pairs]

    assert_like_numpy(results, a, b, paths=[False])
    assert_like_numpy(lambda x, y: [op(x, y) for op in operators], a, b, paths=[True])


def test_floor_division_of_floats_at_the_edges():
    edges = np.array([0.1, 1, -1, 0, 1e300, -1e-300, 6, -0.3])
    divisors = np.append(edges, [np.inf, -np.inf, np.nan])
    assert_like_numpy(lambda a, b: [a // b, a % b], edges[:, None], divisors[None])


def test_floor_division_of_integers_does_not_overflow():
    a, b = i64([-(2**63), 2**63 - 1, -(2**63), 2**62 + 1]), i64([3, -2, 2**63 - 1, -(2**63)])
    assert_like_numpy(lambda a, b: [a // b, a % b], a, b)


def test_powers_products_and_signs():
    m = normal(3, 3)
    assert_like_numpy(lambda x: [x**2, 2**x, abs(x) ** 0.5, abs(m) ** x, -x], normal(3, 3, seed=1))
    assert_like_numpy(lambda x: [m @ x, x @ m, m[0] @ x], np.eye(3, dtype="f") * 2)
    assert_like_numpy(lambda n, b: [~n, ~b, 2**n, n**3], i64([0, 5]), np.array([True, False]))


def test_division_of_integers_truncates():
    assert computed(lambda n: [n / 2], i64([7, -7]))[0].tolist() == [3, -3]


def test_sizes_mix_with_tensors_on_either_side():
    def results(x):
        n = x.shape[0]
        return [n + x, n - x, n * x, n // x, n % x, n == x, n != x, n < x, n / x, x / n, x[n - 1]]

    assert_like_numpy(results, f32([1, 2, 3]))


def test_constants_take_the_dtype_of_the_tensor():
    (y,) = computed(lambda x: [x * [0.1, 0.2] + np.eye(2)[0] + np.int8(1)], f32([1, 1]))
    assert_close(y, f32([2.1, 1.2]), rtol=1e-6, atol=0)
    assert_like_numpy(lambda x: [x * [0.1, 0.2]], np.ones(2))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n: n * 0.5, "0.5 does not fit in uint8"),
        (lambda n: 2.5 < n, "2.5 does not fit"),  # noqa: SIM300
        (lambda n: n + np.float32(0.25), "0.25 does not fit"),
        (lambda n: n + [1, 1.5, 2], "1.5 does not fit"),  # noqa: RUF005
        (lambda n: n**np.nan, "nan does not fit"),
        (lambda n: n + 256, "256 does not fit"),
        (lambda n: n * -1, "-1 does not fit"),
        (lambda n: fn.where(n > 0, n, 0.5), "0.5 does not fit"),
        (lambda n: fn.maximum(0.5, n), "0.5 does not fit"),
        (lambda n: interp.full([2], 0.5, "int32"), "0.5 does not fit in int32"),
        (lambda n: n.astype("floot"), "'floot' is not a dtype"),
        (lambda n: n[3], "the index 3 is outside"),
        (lambda n: n[[0, -4]], "the index -4 is outside"),
        (lambda n: n[0, 0], "too many"),
        (lambda n: n[..., ...], "only one ellipsis"),
        (lambda n: n[None][[0], [1]], "only one array"),
        (lambda n: n[n > 0], "`where`"),
        (lambda n: n[True], "must be an integer"),
        (lambda n: n[0.5:], "must be an integer"),
        (lambda n: n[::0], "step"),
        (lambda n: fn.op("Nope", n), "no operator Nope"),
        (lambda n: fn.op("Abs", n, axis=1), "Abs: has the unknown attribute axis"),
        (lambda n: fn.op("Abs", n, outputs=2), "cannot give 2 outputs"),
    ],
)
def test_mistakes_are_named(function, message):
    with pytest.raises(interp.Error, match=message):
        interp.build(function, {"n": ("uint8", [3])})


@pytest.mark.parametrize(
    "arguments",
    [
        (3, 1),
        (None, 1),
        (["n"], 1),
        ([2.5], 1),
        ([-1], 1),
        ([[1], [1, 2]], 1),
        ([2], "one"),
        ([2], None),
        ([2], [[1], [1, 2]]),
        ([2], 1, "float33"),
        ([2], 1, ("f4", -1)),
    ],
    ids=str,
)
def test_full_refuses_bad_arguments(arguments):
    with pytest.raises(interp.Error):
        interp.full(*arguments)


def test_tensors_can_be_keys_and_have_no_truth_value():
    a, b = fn.as_tensor(1.0), fn.as_tensor(1.0)
    assert {a: 1, b: 2}[b] == 2
    assert None not in [a, b]
    for misuse in (bool, list, np.exp):
        with pytest.raises(TypeError):
            misuse(a == b)


@given(st.data(), array_shapes(max_dims=3, max_side=4))
def test_basic_indexing(data, shape):
    key = data.draw(basic_indices(shape, allow_newaxis=True))
    assert_like_numpy(lambda x: [x[key]], normal(*shape), paths=[False])


def test_slices_clamp_as_numpy_does():
    bounds = [None, -9, -3, -1, 0, 2, 9]
    parts = [slice(a, b, step) for a in bounds for b in bounds for step in (1, 2, -1, -2)]
    assert_like_numpy(lambda x: [x[part] for part in parts], normal(4))


def test_bounds_may_be_sizes_and_tensors():
    def results(x, k):
        n = x.shape[0]
        return [x[: n // 2], x[n - 2 :: -1], x[k:], x[k::-1], x[k], x[1:].reshape(n - 1, 1)]

    for size in (2, 5):
        assert_like_numpy(results, normal(size), i64(1))


def test_one_array_among_the_indices():
    def results(x, i):
        return [x[i], x[:, i], x[..., [1, 0]], x[0, :, i], x[:, 1, i], x[i, None, 0], x[0, ..., i]]

    assert_like_numpy(results, normal(2, 3, 4), i64([[1, -1, 0]]))


def test_functions():
    x = normal(2, 3)
    e = np.exp(x)
    expected = [
        (fn.exp, e),
        (lambda x: fn.log(fn.sqrt(fn.exp(x))), x / 2),
        (lambda x: fn.sin(x) + fn.cos(x) * fn.tanh(x), np.sin(x) + np.cos(x) * np.tanh(x)),
        (lambda x: fn.erf(x * 0), x * 0),
        (fn.sigmoid, e / (1 + e)),
        (fn.relu, np.maximum(x, 0)),
        (fn.softmax, e / e.sum(-1, keepdims=True)),
        (lambda x: fn.log_softmax(x, 0), x - np.log(e.sum(0))),
        (lambda x: fn.cross_entropy(x, [2, 0]), (np.log(e.sum(1)) - x[[0, 1], [2, 0]]).mean()),
        (lambda x: fn.minimum(fn.maximum(0, x), 0.5), x.clip(0, 0.5)),
        (lambda x: fn.where(x > 0, 0.5, 0), np.where(x > 0, f32(0.5), 0)),
        (lambda x: fn.stack([x, -x], -1), np.stack([x, -x], -1)),
        (lambda x: x.reshape((3, 2)).sum(axis=1), x.reshape(3, 2).sum(1)),
        (lambda x: fn.concat([x, x]), np.concatenate([x, x])),
        (lambda x: interp.full(x.shape, 7, np.int32), np.full((2, 3), 7, np.int32)),
        (lambda x: fn.op("Transpose", x, perm=[1, 0]), x.T),
        (lambda x: fn.op("Cast", x, to="float64"), x.astype(np.float64)),
        (lambda x: fn.op("TopK", x, [1], outputs=2)[1], x.argmax(1, keepdims=True)),
        (lambda x: fn.op("Split", x, outputs=2)[1], x[1:]),
    ]
    results = computed(lambda x: [function(x) for function, _ in expected], x)
    assert_close(results, [np.asarray(y) for _, y in expected], rtol=1e-5, atol=1e-6)
