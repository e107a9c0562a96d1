import numpy as np
import onnx
import pytest

import interp
from tests.helpers import assert_close, f32, i64, normal, run_node

X = normal(2, 3, 3)


@pytest.mark.parametrize(
    ("b", "attributes", "aligned"),
    [
        (normal(3), {}, (3,)),
        (normal(3), {"axis": 1}, (3, 1)),
        (normal(2, 3), {"axis": 0}, (2, 3, 1)),
        (normal(1, 1), {"axis": 2}, ()),
    ],
)
@pytest.mark.parametrize(("op", "function"), [("Sub", np.subtract), ("Greater", np.greater)])
def test_broadcasting_from_an_axis(op, function, b, attributes, aligned):
    result = run_node(op, X, b, opset=6, broadcast=1, **attributes)
    assert_close(result, function(X, b.reshape(aligned)))


def test_an_operand_that_overhangs_is_refused():
    with pytest.raises(interp.ShapeError, match="does not fit"):
        run_node("Add", X, normal(3, 3), opset=6, broadcast=1, axis=2)


def test_gemm_accepts_broadcast():
    a, b, c = normal(2, 3), normal(3, 4), normal(4)
    assert_close(run_node("Gemm", a, b, c, opset=6, broadcast=1), a @ b + c)


def test_consumed_inputs_is_accepted_wherever_it_existed():
    schemas = onnx.defs.get_all_schemas_with_history()
    x = abs(X)
    for schema in (schema for schema in schemas if "consumed_inputs" in schema.attributes):
        others = [f32([1, 2, 3]) if "Norm" in schema.name else x] * (schema.min_input - 1)
        options = {"is_test": 1} if "is_test" in schema.attributes else {}
        options |= {"shape": [-1]} if "shape" in schema.attributes else {}
        result = run_node(schema.name, x, *others, opset=1, consumed_inputs=[0], **options)
        assert_close(result, run_node(schema.name, x, *others, opset=1, **options))


@pytest.mark.parametrize(("opset", "aligned"), [(6, (3, 1)), (7, (3,))])
def test_prelu_had_a_slope_for_each_channel(opset, aligned):
    slope = f32([1, 2, 3])
    expected = np.where(X < 0, X * slope.reshape(aligned), X)
    assert_close(run_node("PRelu", X, slope, opset=opset), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_clip_had_attributes(dtype):
    x = np.array([-2, 0, 2], dtype)
    assert_close(run_node("Clip", x, opset=6, min=-1.0, max=0.5), np.array([-1, 0, 0.5], dtype))
    assert_close(run_node("Clip", x, opset=10, max=0.5), np.array([-2, 0, 0.5], dtype))


@pytest.mark.parametrize(("opset", "floor"), [(5, -1.6732 * 1.0507), (6, -1.7580993)])
def test_selu_had_other_defaults(opset, floor):
    assert_close(run_node("Selu", f32([-100]), opset=opset), f32([floor]), rtol=1e-6, atol=0)


def test_cast_named_its_dtype():
    assert_close(run_node("Cast", f32([2.5]), opset=5, to="INT64"), i64([2]))
    with pytest.raises(interp.ModelError, match="QUAD"):
        run_node("Cast", f32([2.5]), opset=5, to="QUAD")
