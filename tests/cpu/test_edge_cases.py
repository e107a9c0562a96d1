"""Cases that engines get wrong, on the kernels of every level."""

import numpy as np
import pytest

import interp
from tests.cpu.native import Native, check
from tests.cpu.sketch import quarters, text_model
from tests.helpers import assert_close, f32, i64, node_model

ONE_TO_FIVE = f32([[[1, 2, 3, 4, 5]]])
HALVING = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1}


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("op", "inputs", "options", "expected"),
    [
        ("AveragePool", [ONE_TO_FIVE], HALVING | {"count_include_pad": 1}, [1.5, 3.5, 5]),
        ("MaxPool", [ONE_TO_FIVE], HALVING | {"pads": [1, 1]}, [1, 3, 5]),
        (
            "Conv",
            [ONE_TO_FIVE, f32([[[1, 1, 1]]])],
            {"dilations": [2], "auto_pad": "SAME_UPPER"},
            [4, 6, 9, 6, 8],
        ),
        (
            "LayerNormalization",
            [f32([40000, 40001, 40002, 40003]), f32([1, 1, 1, 1])],
            {},
            [-1.3416, -0.4472, 0.4472, 1.3416],
        ),
        ("Softmax", [np.zeros((1, 2, 2), np.float32)], {"opset": 11, "axis": 1}, [0.25] * 4),
        ("Slice", [f32([1, 2, 3]), *i64([[-1], [-(2**63)], [0], [-1]])], {}, [3, 2, 1]),
    ],
)
def test_on_kernels(op, inputs, options, expected, symbolic):
    constants = range(1, len(inputs))
    (y,), _ = check(*node_model(op, inputs, constants=constants, symbolic=symbolic, **options))
    assert_close(y.ravel(), f32(expected))


def test_zeros_of_a_pad_take_part_in_a_max_pool():
    body = "padded = Pad(x, pads); y = MaxPool<kernel_shape=[2]>(padded)"
    proto = text_model("float[1, 1, n] x", body, pads=[0, 0, 1, 0, 0, 1])
    assert check(proto, {"x": f32([[[-1, -2]]])})[0][0].tolist() == [[[0, -1, 0]]]


def test_resize_rounds_a_tie():
    inputs = [np.arange(20, dtype=np.float32), None, None, i64([6])]
    proto, feeds = node_model("Resize", inputs, constants=[3], nearest_mode="round_prefer_ceil")
    assert check(proto, feeds, all_native=False)[0][0].tolist() == [1, 5, 8, 11, 15, 18]


def test_a_slice_back_to_the_largest_index_is_empty():
    inputs = [f32([1, 2, 3]), *i64([[-1], [2**63 - 1], [0], [-1]])]
    proto, feeds = node_model("Slice", inputs, constants=range(1, 5), symbolic=True)
    assert check(proto, feeds, all_native=False)[0][0].shape == (0,)


def test_a_product_whose_depth_becomes_zero():
    proto = text_model("float[16, k] a, float[k, 16] b", "y = MatMul(a, b)")
    runs = ({"a": quarters(16, k), "b": quarters(k, 16)} for k in (3, 0))
    assert_close(check(proto, *runs, all_native=False)[0], [np.zeros((16, 16), np.float32)])


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integer_division_never_traps(op):
    proto, feeds = node_model(op, [np.int32([-(2**31), 7]), np.int32([-1, 2])])
    check(proto, feeds, all_native=False)
    with pytest.raises(interp.InputError, match="by zero"):
        Native(proto)(feeds | {"x1": np.int32([1, 0])})


def test_axes_that_only_the_run_tells_are_checked_even_if_they_cannot_matter():
    proto, feeds = node_model("ReduceSum", [f32([[3]]), i64([0])])
    check(proto, feeds, all_native=False)
    with pytest.raises(interp.ShapeError, match="axis 5"):
        Native(proto)(feeds | {"x1": i64([5])})


@pytest.mark.parametrize("rows", [2**50, 2**61])
@pytest.mark.parametrize("declared", ["3", "n"])
@pytest.mark.parametrize("last", ["Identity", "Transpose"], ids=["a result", "in the arena"])
def test_more_memory_than_there_is(rows, declared, last):
    body = f"wide = Expand(x, shape); huge = Neg(wide); y = {last}(huge)"
    model = interp.load(text_model(f"float[{declared}] x", body, shape=[rows, 3]))
    with pytest.raises(interp.InputError, match="more memory than there is"):
        model.run({"x": quarters(3)})
