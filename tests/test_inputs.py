"""Inputs as people pass them."""

import array

import ml_dtypes
import numpy as np
import pytest

import interp
from tests.helpers import assert_close, f32, i64, parse_model

GRID = np.arange(6, dtype=np.float32).reshape(2, 3)


def identity(type_):
    return interp.load(parse_model(f"g ({type_} x) => ({type_} y) {{ y = Identity(x) }}"))


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = {
    "lists": GRID.tolist(),
    "python integers": [[0, 1, 2], [3, 4, 5]],
    "tuples": ((0.0, 1.0, 2.0), (3.0, 4.0, 5.0)),
    "a list of arrays": list(GRID),
    "float64": GRID.astype(np.float64),
    "float16": GRID.astype(np.float16),
    "bfloat16": GRID.astype(ml_dtypes.bfloat16),
    "uint8": GRID.astype(np.uint8),
    "objects": GRID.astype(object),
    "big-endian": GRID.astype(">f4"),
    "column-major": np.asfortranarray(GRID),
    "strided": np.repeat(GRID, 2, axis=1)[:, ::2],
    "reversed": GRID[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only(GRID),
    "unaligned": unaligned(GRID),
    "a masked array": np.ma.array(GRID),
    "a buffer": memoryview(GRID),
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_array_gives_the_same_result(form, optimize):
    weights = f32([[1, 2], [3, 4], [5, 6]])
    text = "g (float[n,3] x) => (float[n,2] y) { s = Add(x, x) y = MatMul(s, w) }"
    model = interp.load(parse_model(text, w=weights), optimize=optimize)
    assert_close(model.run({"x": FORMS[form]})["y"], 2 * GRID @ weights)


def test_a_broadcast_array_is_read_through_its_strides():
    model = interp.load(parse_model("g (float[n,3] x) => (float[n,3] y) { y = Add(x, x) }"))
    x = np.broadcast_to(f32([1, 2, 3]), (2, 3))
    assert_close(model.run({"x": x})["y"], f32([[2, 4, 6]] * 2))


@pytest.mark.parametrize(
    ("type_", "given", "expected"),
    [
        ("float", 2, f32(2)),
        ("float", np.float64(2.5), f32(2.5)),
        ("float[n]", [10**30, 1], f32([1e30, 1])),
        ("float[n]", [np.nan, -np.inf], f32([np.nan, -np.inf])),
        ("float[n]", [], f32([])),
        ("int64", True, i64(1)),
        ("int64[n]", [], i64([])),
        ("int64[n]", range(3), i64([0, 1, 2])),
        ("int64[n]", array.array("h", [1, -2]), i64([1, -2])),
        ("int64[n]", np.array([2**63 - 1], np.uint64), i64([2**63 - 1])),
        ("int64[n]", np.array([1, 2], ">i4"), i64([1, 2])),
        ("uint64[n]", [2**64 - 1, 0], np.array([2**64 - 1, 0], np.uint64)),
        ("uint8[n]", i64([0, 255]), np.array([0, 255], np.uint8)),
        ("int4[n]", [-8, 7], np.array([-8, 7], ml_dtypes.int4)),
        ("bool[n]", [0, 1], np.array([False, True])),
        ("complex64[n]", [1, 2j], np.array([1, 2j], np.complex64)),
        ("string", "é", np.array("é", object)),
        ("string[n]", np.array(["a", "bc"]), np.array(["a", "bc"], object)),
        ("string[n]", [b"\xc3\xa9", "b"], np.array(["é", "b"], object)),
        ("seq(float[n])", ([1], [2, 3]), [f32([1]), f32([2, 3])]),
        ("optional(float[n])", [1], f32([1])),
        ("optional(float[n])", None, None),
    ],
)
def test_values_that_fit_are_converted(type_, given, expected):
    assert_close(identity(type_).run({"x": given})["y"], expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("type_", "given", "problem"),
    [
        ("float[n,3]", [1, 2, 3], "must have rank 2, but has shape [3]"),
        ("float[n,3]", [[1, 2]], "must have size 3 on axis 1, but is [1, 2]"),
        ("float[n,3]", [[1, 2, 3], [4]], "is not a rectangular array"),
        ("float[n]", ["1.5"], "must be float32, but is text"),
        ("float[n]", [1j], "must be float32, but is complex128"),
        ("float[n]", [1.0, None], "must be float32, but is NoneType and float"),
        ("float[n]", [10**400], "does not fit float32"),
        ("float[n]", None, "must be float32, but is None"),
        ("float[n]", {"a": 1}, "must be float32, but is dict"),
        ("int64[n]", [1.0], "must be int64, but is float64"),
        ("int64[n]", f32([1]), "must be int64, but is float32"),
        ("int64[n]", [2**63, -1], f"holds {2**63}, which does not fit int64"),
        ("uint8[n]", [256], "holds 256, which does not fit uint8"),
        ("uint8[n]", np.array([-1], np.int8), "holds -1, which does not fit uint8"),
        ("bool[n]", [2], "holds 2, which does not fit bool"),
        ("string[n]", [1], "must hold strings, but holds 1"),
        ("string[n]", [b"\xff"], "must be UTF-8 text"),
        ("seq(float[n])", f32([1]), "must be a list"),
        ("map(int64, float)", [1], "must be a dict"),
        ("map(int64, float)", {1: [1, 2]}, "must have one value for each key"),
    ],
)
def test_a_misfit_is_explained_beside_what_the_model_expects(type_, given, problem):
    model = identity(type_)
    with pytest.raises(interp.InputError) as caught:
        model.run({"x": given})
    assert f'the input "x" {problem}' in str(caught.value)
    assert str(caught.value).endswith(f"The model expects:\n  {model.inputs[0]}")


@pytest.mark.parametrize(
    ("inputs", "problem"),
    [
        ({"pixel": [1], "mask": [1]}, r'no input "pixel" \(did you mean "pixels"\?\)'),
        ({"pixels": [1]}, 'no data was given for the input "mask"'),
        ([[1], [1]], "inputs are a dict by name"),
    ],
)
def test_wrong_names_list_all_inputs(inputs, problem):
    text = "g (float[n] pixels, float[n] mask) => (float[n] y) { y = Mul(pixels, mask) }"
    with pytest.raises(interp.InputError, match=problem) as caught:
        interp.load(parse_model(text)).run(inputs)
    assert "pixels: float32[n]\n  mask: float32[n]" in str(caught.value)


def test_the_caller_keeps_its_input_and_owns_the_result():
    x = GRID.copy()
    y = identity("float[2,3]").run({"x": x})["y"]
    y += 1
    assert x.flags.writeable
    assert_close(x, GRID)


def test_a_named_size_that_differs_is_an_error_only_where_it_matters():
    feeds = {"a": np.ones(2), "b": np.ones(3)}
    joined = "g (float[n] a, float[n] b) => (float[m] y) { y = Concat <axis = 0> (a, b) }"
    assert interp.load(parse_model(joined)).run(feeds)["y"].shape == (5,)
    added = "g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }"
    with pytest.raises(interp.InputError, match=r'n is 2 in "a", but 3 in "b"\. The model expects'):
        interp.load(parse_model(added)).run(feeds)


def test_arguments_of_the_wrong_kind_are_input_errors():
    model, x = interp.load(parse_model("g (float[2] x) => (y) { y = Neg(x) }")), np.ones(2)
    for given in (x, [x], (2,)):
        with pytest.raises(interp.InputError, match="a dict by name"):
            model.infer_shapes(given)
    for outputs in (0, [0], model.outputs):
        with pytest.raises(interp.InputError, match="by their names"):
            model.run({"x": x}, outputs)
