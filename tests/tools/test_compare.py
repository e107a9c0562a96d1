"""The conformance runner's comparison accepts right results and refuses wrong ones."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from interp.ir.dims import unknown_dim
from interp.ir.dtypes import FLOAT32, INT64
from interp.ir.types import UNKNOWN, OptionalType, SequenceType, TensorType
from interp.tools.conformance.cases import FolderCase
from interp.tools.conformance.check import check_case
from interp.tools.conformance.compare import agrees, differences, is_complete
from interp.tools.conformance.engines import Answer, Settings, make_engine
from tests.helpers import f32, i64, node_model

PAIR = TensorType(FLOAT32, [2])


def bf16(values):
    return np.array(values, ml_dtypes.bfloat16)


@pytest.mark.parametrize(
    ("actual", "expected", "difference"),
    [
        (f32([1.0009, np.nan, np.inf]), f32([1, np.nan, np.inf]), None),
        (f32([1.0011]), f32([1]), "differs in 1 of 1 elements"),
        (f32(np.nan), f32(1), "differs in 1 of 1 elements"),
        (f32([-np.inf]), f32([np.inf]), "differs"),
        (f32([1]), f32(1), "has the shape [1], not []"),
        (i64([1]), f32([1]), "is int64, not float32"),
        (bf16([1.0156]), bf16([1]), None),
        (bf16([1.03]), bf16([1]), "differs"),
        (np.array([True]), np.array([False]), "differs"),
        (np.array(["a"]), np.array(["a"], object), None),
        (np.array(["a"], object), np.array(["b"], object), "[0] is a, not b"),
        ([], [f32(1)], "has 0 items, not 1"),
        ([f32(1), f32(2)], [f32(1), f32(3)], "item 1 differs"),
        ({1: 0.5}, {1: f32(0.5)}, None),
        ({1: 0.5}, {1: f32(0.6)}, "differs"),
        ({2: 0.5}, {1: f32(0.5)}, "has the keys [2], not [1]"),
        (None, None, None),
        (None, f32(1), "is a NoneType, not a ndarray"),
    ],
)
def test_differences(actual, expected, difference):
    found = next(differences(actual, expected, rtol=1e-3, atol=1e-7), None)
    assert found is None if difference is None else difference in found


@pytest.mark.parametrize(
    ("inferred", "real", "right", "complete"),
    [
        (PAIR, f32([1, 2]), True, True),
        (PAIR, f32([1]), False, True),
        (PAIR, f32([[1], [2]]), False, True),
        (PAIR, i64([1, 2]), False, True),
        (PAIR, [f32([1, 2])], False, True),
        (TensorType(FLOAT32, [unknown_dim()]), f32([1]), True, False),
        (TensorType(INT64, None), f32([1]), False, False),
        (UNKNOWN, f32([1]), True, False),
        (OptionalType(PAIR), None, True, True),
        (SequenceType(PAIR), [f32([1, 2]), f32([1])], False, True),
        (SequenceType(PAIR, (PAIR, PAIR)), [f32([1, 2])], False, True),
    ],
)
def test_inferred_types(inferred, real, right, complete):
    assert (agrees(inferred, real), is_complete(inferred)) == (right, complete)


def case_of(folder, op, inputs, output):
    (folder / "test_data_set_0").mkdir()
    onnx.save(node_model(op, inputs)[0], folder / "model.onnx")
    files = {f"input_{index}": x for index, x in enumerate(inputs)} | {"output_0": output}
    for name, x in files.items():
        onnx.save_tensor(numpy_helper.from_array(x), folder / "test_data_set_0" / f"{name}.pb")
    return FolderCase("ours", op, folder)


@pytest.mark.parametrize(
    ("op", "inputs", "output", "unknown"),
    [
        ("Reshape", [f32([1, 2]), i64([2, 1])], f32([[1], [2]]), False),
        ("NonZero", [f32([0, 2])], i64([[1]]), True),
    ],
)
def test_inference_sees_shape_like_inputs_and_no_others(tmp_path, op, inputs, output, unknown):
    engine = make_engine(Settings(optimize=False))
    verdict = check_case(case_of(tmp_path, op, inputs, output), engine, Settings())
    assert (verdict.failure, verdict.unknown_dims) == (None, unknown)


def test_right_values_with_a_wrong_inferred_shape_fail(tmp_path):
    def mistaken(model, inputs):
        return Answer([f32([1])], [PAIR])

    case = case_of(tmp_path, "Identity", [f32([1])], f32([1]))
    failure = check_case(case, mistaken, Settings()).failure
    assert failure == '"y0" is float32[1], but inferred float32[2]'
