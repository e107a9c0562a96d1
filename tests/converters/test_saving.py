"""What `Model.save` makes of operators: opsets, expansions and refusals."""

import ml_dtypes
import numpy as np
import pytest

import interp
from interp.converters.onnx import read_value
from interp.formats.source import Source
from interp.ir.dims import maximum, minimum, symbol
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import UNKNOWN, TensorType
from interp.model.model import Model
from interp.ops.layout.selection import NonZero
from interp.ops.operator import Operator
from interp.ops.tensor import as_tensor, full
from interp.tools.conformance.compare import differences
from interp.tools.conformance.runner import select_cases
from tests.helpers import assert_close, f32, i64, node_model, normal, ort_model, parse_model
from tests.saving import assert_round_trip, checked_save, operators_of

X, IMAGE = normal(2, 3, 4), normal(1, 4, 5, 5)
GRID = normal(1, 2, 2, 2)
MASKED = [normal(1, 2, 3, 4, seed=seed) for seed in range(3)]
CEILING = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1}
SCATTERED = [f32([1, 2]), i64([0, 0]), f32([3, 5])]
RESIZED = [X, None, f32([1, 1, 1.5])]

# The operator, its inputs and options, the opset that it is loaded from, and the one that it needs.
OPSETS = [
    ("Relu", [X], {}, 29, 18),
    ("Gelu", [X], {}, 23, 20),
    ("Cast", [X], {"to": 7, "saturate": 1, "round_mode": "up"}, 25, 18),
    ("Pad", [X, i64([0, 0, 1, 0, 0, 1])], {"mode": "edge"}, 25, 18),
    ("Pad", [X, i64([0, 0, 1, 0, 0, 1])], {"mode": "wrap"}, 25, 19),
    ("Pad", [X, i64([1, 0]), f32([2]), np.array([1], np.int32)], {"constants": [3]}, 18, 18),
    ("Resize", RESIZED, {"coordinate_transformation_mode": "half_pixel_symmetric"}, 25, 19),
    ("AveragePool", [X], {"kernel_shape": [2], "dilations": [1]}, 22, 18),
    ("AveragePool", [X], {"kernel_shape": [2], "dilations": [2]}, 22, 19),
    ("MaxPool", [X], CEILING, 22, 18),
    ("MaxPool", [normal(1, 1, 5)], CEILING | {"pads": [1, 1]}, 12, 22),
    ("GridSample", [IMAGE, GRID], {"mode": "cubic"}, 22, 18),
    ("GridSample", [IMAGE, GRID], {"mode": "bilinear"}, 16, 18),
    ("GridSample", [normal(1, 1, 2, 2, 2), normal(1, 1, 1, 1, 3)], {}, 22, 20),
    ("DFT", [normal(2, 3, 4, 1)], {}, 20, 18),
    ("DFT", [normal(2, 3, 4, 1)], {}, 17, 18),
    ("DFT", [normal(2, 3, 4, 1), None, i64(1)], {}, 20, 20),
    ("GroupNormalization", [IMAGE, normal(4), normal(4)], {"num_groups": 2}, 21, 21),
    ("GroupNormalization", [IMAGE, normal(2), normal(2)], {"num_groups": 2}, 18, 18),
    ("Split", [X], {"axis": 2, "outputs": 2}, 13, 18),
    ("Split", [X], {"axis": 2, "outputs": 2, "split": [1, 3]}, 11, 18),
    ("Mod", [X, f32(-0.3)], {"fmod": 1}, 28, 18),
    ("Mod", [X, f32(-0.3)], {}, 28, 28),
    ("ReduceMax", [X > 0], {}, 20, 20),
    ("Attention", [*MASKED, normal(3, 3)], {}, 23, 23),
    ("Attention", [*MASKED, normal(3, 3)], {}, 25, 24),
    ("Gemm", [X, normal(4, 2)], {}, 29, 18),
    ("DFT", [normal(2, 3, 4, 1), None, i64(1)], {"constants": [2]}, 20, 18),
    ("HammingWindow", [i64(6)], {}, 17, 18),
    ("HammingWindow", [i64(6)], {"alpha": 0.6, "beta": 0.3}, 29, 18),
    ("GatherND", [X, np.array([[1]], np.int32)], {"constants": [1]}, 29, 18),
    ("ScatterElements", SCATTERED, {"reduction": "mean"}, 29, 29),
    ("Range", [i64([1]), i64([7]), i64([2])], {}, 11, 18),
    ("Resize", [X, f32([]), f32([]), i64([2, 3, 6])], {"constants": [1, 2, 3]}, 11, 18),
    ("STFT", [normal(2, 16), i64(4), None, i64(8)], {"constants": [1, 3]}, 17, 18),
    ("MeanVarianceNormalization", [IMAGE], {}, 29, 18),
    ("MeanVarianceNormalization", [IMAGE.astype(np.float64)], {}, 13, 18),
    ("Softmax", [X], {}, 11, 18),
    ("Add", [X, normal(3)], {"broadcast": 1, "axis": 1}, 6, 18),
    ("PRelu", [X, normal(3)], {}, 6, 18),
    ("Clip", [X], {"min": -0.5}, 6, 18),
    ("Upsample", [IMAGE], {"scales": [1.0, 1.0, 2.0, 2.0]}, 7, 18),
    ("BatchNormalization", [X, *[abs(normal(3, 4))] * 4], {"spatial": 0}, 7, 18),
    (
        "BatchNormalization",
        [X, *[abs(normal(3))] * 4],
        {"training_mode": 1, "constants": [3, 4]},
        15,
        18,
    ),
    ("SimplifiedLayerNormalization", [X, normal(4)], {}, 17, 23),
]


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize(("op", "inputs", "options", "loaded", "needed"), OPSETS)
def test_the_lowest_opset_is_chosen(op, inputs, options, loaded, needed, symbolic, tmp_path):
    proto, feeds = node_model(op, inputs, opset=loaded, symbolic=symbolic, **options)
    assert assert_round_trip(proto, [feeds], tmp_path).opset_import[0].version == needed


def test_log1p_stays_exact_near_zero(tmp_path):
    proto, feeds = node_model("Log1p", [f32([1e-10, 3e-7, -1, 3, np.inf, -2])], opset=29)
    saved = assert_round_trip(proto, [feeds], tmp_path, rtol=1e-6, atol=0)
    assert saved.opset_import[0].version == 18


@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor"])
def test_a_mode_that_later_opsets_dropped_is_restated(rounding, tmp_path):
    mode = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": rounding}
    proto, feeds = node_model("Resize", [X, f32([]), RESIZED[2]], opset=11, constants=[1], **mode)
    assert "tf_half" not in str(assert_round_trip(proto, [feeds], tmp_path))


def test_onnx_runtimes_own_operators_stay(tmp_path):
    proto, feeds = node_model("com.microsoft::FusedMatMul", [X, X], transB=1, alpha=0.5)
    assert operators_of(assert_round_trip(proto, [feeds], tmp_path)) == ["FusedMatMul"]


@pytest.mark.parametrize(
    "before",
    ["Identity(x)", "Slice <starts=[0], ends=[1], axes=[0]> (x)", "Compress <axis=0> (x, keep)"],
)
def test_an_expansion_serves_sizes_of_0_and_1(before, tmp_path):
    proto = parse_model(
        "g (float[n, h, w] x, bool[n] keep) => (float[a, b, c] y)"
        f"{{ t = {before} y = Softmax(t) }}",
        opset=9,
    )
    shapes = [(2, 3, 4), (1, 1, 1), (0, 3, 4), (2, 0, 4)]
    runs = [{"x": normal(*shape), "keep": np.arange(shape[0]) > 0} for shape in shapes]
    assert_round_trip(proto, runs, tmp_path)


class Measure(Operator):
    """Arithmetic on the sizes of `x`, and on one that depends on its data."""

    domain = "example"

    def expand(self, x):
        (h, w), found = x.shape, NonZero()(x)
        sizes = [h * w - 2 * h, (h - 5) // 3, h * 7 // (w + 1), minimum(h, 1), maximum(h, w), h % 2]
        return [as_tensor(sizes), found + full((found.shape[1],), 1, found.dtype)]


def test_symbolic_sizes_are_computed_by_nodes(tmp_path):
    x = Value("x", TensorType(X.dtype, map(symbol, "hw")))
    node = Node(Measure(), [x], [Value("sizes"), Value("found")])
    source = Source(Graph([x], [node], node.outputs), "test", output_hints=[UNKNOWN] * 2)
    model = Model(source, "cpu", 1, optimize=False)
    saved = checked_save(model, tmp_path)
    for shape in [(9, 4), (1, 1), (0, 3), (3, 0)]:
        feeds = {"x": normal(*shape).round()}
        assert_close(ort_model(saved, feeds), list(model.run(feeds).values()))


def test_a_gradient_is_saved_like_any_model(tmp_path):
    proto = parse_model("g (float[n, 4] x, float[m, 4] b) => (y) { t = Mul(x, b) y = Softmax(t) }")
    model = interp.load(proto, optimize=False).gradient(["y"])
    saved = checked_save(model, tmp_path)
    for rows in (3, 1):
        feeds = {"x": normal(3, 4), "b": normal(rows, 4, seed=1), "y@grad": normal(3, 4, seed=2)}
        assert_close(ort_model(saved, feeds), list(model.run(feeds).values()))


def test_an_old_softmax_needs_no_rank(tmp_path):
    proto = parse_model(
        "g (float[n, 3, 4] x) => (float[s] y) {"
        " t = Squeeze(x) u = Softmax <axis=0> (t) y = Reshape(u, flat) }",
        opset=11,
        flat=i64([-1]),
    )
    assert_round_trip(proto, [{"x": X}, {"x": X[:1]}], tmp_path)


def test_all_that_onnx_lacks_is_refused_at_once(tmp_path):
    proto = parse_model(
        """g (int8[2] a, float[1, 2] x, float[2] s) => (int8[2, 2] b, float[m, n] z) {
            row = Unsqueeze <axes=[0]> (a)
            column = Unsqueeze <axes=[1]> (a)
            b = MatMul(column, row)
            y = Resize <mode="linear", coordinate_transformation_mode="tf_half_pixel_for_nn">
                (x, none, s)
            z = Resize <mode="linear", coordinate_transformation_mode="tf_half_pixel_for_nn">
                (y, none, s)
        }""",
        opset=11,
        none=f32([]),
    )
    with pytest.raises(interp.UnsupportedError) as error:
        interp.load(proto).save(tmp_path / "m.onnx")
    assert str(error.value).splitlines() == [
        "the model cannot be written as ONNX:",
        '  MatMul: its A cannot be a tensor(int8) (MatMul producing "b")',
        "  Resize: it has no mode tf_half_pixel_for_nn since opset 13"
        ' (Resize producing "y" and 1 more)',
    ]
    assert list(tmp_path.iterdir()) == []


def test_shapes_that_clash_are_explained(tmp_path):
    model = interp.load(node_model("MatMul", [X, X])[0])
    with pytest.raises(interp.ShapeError, match="4 ≠ 3"):
        model.save(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("dtype", "ir_version"),
    [(np.float32, 8), (ml_dtypes.float8_e5m2, 9), (ml_dtypes.int4, 10), (ml_dtypes.uint2, 13)],
)
def test_the_ir_version_is_the_lowest_that_has_the_dtypes(dtype, ir_version, tmp_path):
    proto = parse_model("g () => (float[1] w) {}", w=np.ones(1, dtype))
    assert checked_save(interp.load(proto), tmp_path).ir_version == ir_version


def test_a_sample_of_onnxs_cases_survives(tmp_path):
    """One case of each operator, and every seventh."""
    cases = select_cases(["node"])
    for case in {*{case.operator(): case for case in cases}.values(), *cases[::7]}:
        original = interp.load(case.model, optimize=False)
        saved = interp.load(checked_save(original, tmp_path), optimize=False)
        feeds = {
            info.name: read_value((case.data_sets()[0] / f"input_{i}.pb").read_bytes(), info.type)
            for i, info in enumerate(original.inputs)
        }
        if not any(node.op.is_random for node in original.source.graph.nodes):
            results = [list(model.run(feeds).values()) for model in (saved, original)]
            assert list(differences(*results, *case.tolerances())) == [], case.name


def test_saving_a_saved_model_changes_nothing(tmp_path):
    first = checked_save(interp.load(node_model("Softmax", [X], opset=11)[0]), tmp_path)
    assert checked_save(interp.load(first), tmp_path).graph == first.graph
