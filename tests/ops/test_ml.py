import numpy as np
import pytest
from onnx import numpy_helper

import interp
from tests.helpers import (
    assert_close,
    f32,
    i64,
    node_model,
    normal,
    ort_model,
    ort_node,
    parse_model,
    run_model,
    run_node,
)

X = normal(6, 3)
HOLES = f32([[1, np.nan, 0], [np.nan, -2, 0], [0, 0, 0]])
WORDS = np.array([["b", "?"], ["a", "b"]], object)
VECTORIZE = 'DictVectorizer <string_vocabulary = ["a"]>'
CATEGORIES = {"cats_strings": ["a", "b"], "cats_int64s": [5, 1]}


def floats(count, seed=0):
    return normal(count, seed=seed).tolist()


def on_map(types, node):
    return parse_model(f"g (map({types}) x) => (y) {{ y = ai.onnx.ml.{node} (x) }}")


def linear(rows, **more):
    return {"coefficients": floats(3 * rows), "intercepts": floats(rows), **more}


def machine(kernel, classes, **more):
    pairs = classes * (classes - 1) // 2
    return {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": floats(6 * classes),
        "vectors_per_class": [1, 3, 2, 2][:classes],
        "coefficients": floats(2 * classes * (classes - 1), seed=1),
        "rho": floats(pairs),
        "classlabels_ints": list(range(10, 10 + classes)),
        "outputs": 2,
        **more,
    }


SUPPORTED = {
    "n_supports": 2,
    "support_vectors": floats(6),
    "coefficients": [1.0, -2.0],
    "rho": [0.5],
}
SUPPORTED |= {"kernel_type": "RBF", "kernel_params": [0.2, 0.0, 0.0]}
AGREED = [
    ("Scaler", [X], {"offset": floats(3), "scale": floats(3, seed=1)}),
    ("Scaler", [i64([[1, 2]])], {"offset": [0.5], "scale": [2.0]}),
    ("Scaler", [np.array([1e8 + 1])], {"offset": [1e8], "scale": [1.0]}),
    ("Binarizer", [X], {"threshold": 0.25}),
    *(("Normalizer", [x], {"norm": n}) for n in ("MAX", "L1", "L2") for x in (X, i64([0, 0]))),
    ("Imputer", [HOLES], {"imputed_value_floats": floats(3), "replaced_value_float": np.nan}),
    ("Imputer", [HOLES], {"imputed_value_floats": [7.0]}),
    ("Imputer", [i64([[1, -1]])], {"imputed_value_int64s": [3, 4], "replaced_value_int64": -1}),
    ("ArrayFeatureExtractor", [f32([4, 5]), i64([[1], [1], [0]])], {}),
    ("ArrayFeatureExtractor", [WORDS, i64(1)], {}),
    ("FeatureVectorizer", [X, normal(6, 2, 2), X], {"inputdimensions": [2, 5, 3]}),
    ("FeatureVectorizer", [i64([1, 2])], {"inputdimensions": [2]}),
    ("OneHotEncoder", [WORDS], {"cats_strings": ["a", "b"]}),
    ("OneHotEncoder", [f32([1.9, 4, -0.5])], {"cats_int64s": [4, 1, 0]}),
    ("CategoryMapper", [WORDS], {**CATEGORIES, "default_int64": 9}),
    ("CategoryMapper", [i64([1, 2])], {**CATEGORIES, "default_string": "none"}),
    ("LabelEncoder", [WORDS], {"classes_strings": ["a", "b"]}),
    ("LabelEncoder", [i64([1, 2])], {"classes_strings": ["a", "b"]}),
    (
        "LabelEncoder",
        [HOLES],
        {"keys_floats": [np.nan, 1.0], "values_strings": ["x", "y"], "opset": 4},
    ),
    ("LabelEncoder", [i64(3)], {"keys_int64s": [3, 1], "values_floats": [0.5, 2.0], "opset": 2}),
    ("ZipMap", [X], {"classlabels_strings": ["a", "b", "c"]}),
    ("ZipMap", [X[0]], {"classlabels_int64s": [3, 1, 2]}),
    ("LinearRegressor", [X], linear(2, targets=2, post_transform="SOFTMAX")),
    ("LinearRegressor", [X[0]], {"coefficients": floats(3)}),
    ("LinearClassifier", [X], linear(3, classlabels_strings=["a", "b", "c"], outputs=2)),
    (
        "LinearClassifier",
        [X],
        linear(1, classlabels_ints=[4, 2], post_transform="LOGISTIC", outputs=2),
    ),
    *(("SVMClassifier", [X], machine(k, 4)) for k in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    ("SVMClassifier", [X], machine("RBF", 2)),
    ("SVMClassifier", [X], machine("RBF", 2, prob_a=[-2.0], prob_b=[0.1])),
    ("SVMClassifier", [X], machine("POLY", 4, prob_a=floats(6), prob_b=floats(6, seed=1))),
    ("SVMRegressor", [X], SUPPORTED),
    ("SVMRegressor", [X], {**SUPPORTED, "one_class": 1}),
    ("SVMRegressor", [X], {"coefficients": floats(3), "rho": [0.5], "kernel_params": [0.0] * 3}),
]


@pytest.mark.parametrize(("op", "inputs", "options"), AGREED)
def test_against_onnx_runtime(op, inputs, options):
    op = f"ai.onnx.ml::{op}"
    assert_close(run_node(op, *inputs, **options), ort_node(op, *inputs, **options))


@pytest.mark.parametrize(("op", "inputs", "options"), [row for row in AGREED if row[1][0] is X])
def test_no_rows_give_no_rows(op, inputs, options):
    proto, feeds = node_model(f"ai.onnx.ml::{op}", [x[:0] for x in inputs], **options)
    assert {len(y) for y in run_model(proto, feeds)} == {0}


def test_binarizer_does_not_round_its_threshold():
    assert_close(run_node("ai.onnx.ml::Binarizer", i64([-1, 0]), threshold=-0.5), i64([0, 1]))


def test_the_last_of_equal_keys_counts():
    keys, values, default = map(
        numpy_helper.from_array, (i64([1, 1]), np.int16([5, 6]), np.int16([9]))
    )
    options = {"keys_tensor": keys, "values_tensor": values, "default_tensor": default, "opset": 4}
    assert_close(run_node("ai.onnx.ml::LabelEncoder", i64([1, 2]), **options), np.int16([6, 9]))


@pytest.mark.parametrize(
    ("types", "node", "given"),
    [
        (
            "string, float",
            'DictVectorizer <string_vocabulary = ["a", "c", "b"]>',
            {"b": 2.0, "z": 1.0},
        ),
        ("int64, float", "DictVectorizer <int64_vocabulary = [7, 3]>", {3: 0.5}),
        ("int64, float", "CastMap", {3: 0.5, 1: 2.0}),
        ("int64, float", 'CastMap <cast_to = "TO_STRING">', {3: 0.5}),
        (
            "int64, float",
            'CastMap <cast_to = "TO_INT64", map_form = "SPARSE", max_map = 4>',
            {2: 7.9},
        ),
    ],
)
def test_maps_against_onnx_runtime(types, node, given):
    proto = on_map(types, node)
    assert_close(run_model(proto, {"x": given}), ort_model(proto, {"x": given}))


@pytest.mark.parametrize(
    ("types", "node", "given", "expected"),
    [
        ("string, double", VECTORIZE, {}, np.zeros((1, 1))),
        ("string, double", VECTORIZE, {"a": 1 + 1e-12}, np.array([[1 + 1e-12]])),
        ("string, int64", VECTORIZE, {"a": 2**40 + 1}, i64([[2**40 + 1]])),
        ("int64, string", "CastMap", {1: "2.5", 0: "-1"}, f32([[-1, 2.5]])),
    ],
)
def test_a_map_keeps_its_declared_dtypes(types, node, given, expected):
    assert_close(run_model(on_map(types, node), {"x": given}), [expected], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("LinearRegressor", {"coefficients": floats(5), "targets": 2}),
        ("LinearRegressor", linear(1, intercepts=floats(2))),
        ("LinearClassifier", linear(2, classlabels_ints=[1, 2, 3])),
        ("LinearClassifier", linear(2, classlabels_ints=[1, 2], classlabels_strings=["a", "b"])),
        ("SVMClassifier", machine("RBF", 3, rho=[0.0])),
        ("SVMClassifier", machine("RBF", 3, vectors_per_class=[7, -1, 0])),
        ("SVMClassifier", machine("RBF", 3, prob_a=floats(3))),
        ("SVMRegressor", SUPPORTED | {"n_supports": 3}),
        ("LabelEncoder", {"keys_floats": [1.0], "values_int64s": [1, 2], "opset": 2}),
        ("CategoryMapper", CATEGORIES | {"cats_int64s": [1]}),
        ("Imputer", {}),
        ("ZipMap", {}),
    ],
)
def test_damaged_tables_are_refused_on_loading(op, options):
    with pytest.raises(interp.ModelError):
        interp.load(node_model(f"ai.onnx.ml::{op}", [X], **options)[0])


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Scaler", [X], {"offset": floats(2), "scale": floats(2)}, "3 ≠ 2"),
        ("LinearRegressor", [X], {"coefficients": floats(4)}, "3 ≠ 4"),
        ("ZipMap", [X], {"classlabels_int64s": [1]}, "3 ≠ 1"),
        ("OneHotEncoder", [WORDS], {"cats_strings": ["a", "b"], "zeros": 0}, "is in no category"),
        ("ArrayFeatureExtractor", [X, i64([3])], {}, "outside"),
        ("LabelEncoder", [WORDS], {"keys_int64s": [1], "values_int64s": [1], "opset": 2}, "keys"),
    ],
)
def test_inputs_that_do_not_fit(op, inputs, options, message):
    with pytest.raises(interp.Error, match=message):
        run_node(f"ai.onnx.ml::{op}", *inputs, **options)
