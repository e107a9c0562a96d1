import numpy as np
import pytest

import interp
from interp.ir.dims import symbol
from tests.helpers import assert_close, f32, i64, normal, ort_node, parse_model, run_model, run_node

A, B, C = f32([1]), f32([2, 2]), f32([3, 3, 3])


def edited(node, position, constant):
    declared = "" if constant else ", int64 p"
    proto = parse_model(
        f"""g (float[1] a, float[2] b, float[3] c{declared}) => (y) {{
            s = SequenceConstruct(a, b)
            y = {node}
        }}""",
        **({"p": i64(position)} if constant else {}),
    )
    feeds = {"a": A, "b": B, "c": C} | ({} if constant else {"p": i64(position)})
    return run_model(proto, feeds)[0]


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("node", "position", "expected"),
    [
        ("SequenceAt(s, p)", -2, A),
        ("SequenceAt(s, p)", 1, B),
        ("SequenceInsert(s, c, p)", 2, [A, B, C]),
        ("SequenceInsert(s, c, p)", -1, [A, C, B]),
        ("SequenceInsert(s, c, p)", -2, [C, A, B]),
        ("SequenceInsert(s, c)", 0, [A, B, C]),
        ("SequenceErase(s, p)", -2, [B]),
        ("SequenceErase(s)", 0, [A]),
        ("SequenceLength(s)", 0, i64(2)),
    ],
)
def test_positions(node, position, expected, constant):
    assert_close(edited(node, position, constant), expected)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("node", "position"),
    [("SequenceAt(s, p)", 2), ("SequenceInsert(s, c, p)", -3), ("SequenceErase(s, p)", 2)],
)
def test_a_position_outside_is_an_error(node, position, constant):
    with pytest.raises(interp.InputError, match="outside a sequence of 2"):
        edited(node, position, constant)


def test_item_types_are_tracked_through_edits():
    proto = parse_model(
        """g (float[n, 6] x, float[n, 5] z) => (y, last) {
            parts = SplitToSequence <axis = 1> (x, sizes)
            more = SequenceInsert(parts, z)
            fewer = SequenceErase(more, zero)
            y = ConcatFromSequence <axis = -1> (fewer)
            length = SequenceLength(fewer)
            index = Sub(length, one)
            last = SequenceAt(fewer, index)
        }""",
        sizes=i64([2, 4]),
        zero=i64(0),
        one=i64(1),
    )
    assert [out.shape for out in interp.load(proto).outputs] == [(symbol("n"), 9), (symbol("n"), 5)]
    x, z = normal(2, 6), normal(2, 5)
    assert_close(run_model(proto, {"x": x, "z": z}), [np.hstack([x[:, 2:], z]), z])


def test_the_declared_shape_of_an_inputs_items_is_not_relied_on():
    proto = parse_model(
        "g (seq(float[2]) s) => (y) { x = SequenceAt(s, zero) y = Shape(x) }", zero=i64(0)
    )
    assert_close(run_model(proto, {"s": [C]}), [i64([3])])
    assert interp.load(proto).infer_shapes()["x"].shape is None


@pytest.mark.parametrize("split", [None, i64(2), i64(9), i64([1, 0, 4]), np.int32([5])])
@pytest.mark.parametrize("axis", [0, -1])
def test_split_to_sequence(split, axis):
    arguments = "SplitToSequence", normal(5, 5), split
    assert_close(run_node(*arguments, axis=axis), ort_node(*arguments, axis=axis))


def test_a_vector_splits_into_scalars():
    assert_close(run_node("SplitToSequence", f32([1, 2]), keepdims=0), [f32(1), f32(2)])
    assert run_node("SplitToSequence", f32([]), keepdims=0) == []


@pytest.mark.parametrize("split", [i64(0), i64([2, 2]), i64([6, -1]), i64([[5]]), f32(1)])
def test_bad_splits(split):
    with pytest.raises(interp.ShapeError):
        run_node("SplitToSequence", normal(5), split)


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (-1, 1), (0, 1), (1, 1)])
def test_concat_from_a_sequence_of_unknown_length(axis, new_axis):
    proto = parse_model(f"""g (float[n, 2, 3] x) => (y) {{
        s = SplitToSequence <keepdims = 0> (x)
        y = ConcatFromSequence <axis = {axis}, new_axis = {new_axis}> (s)
    }}""")
    x = normal(4, 2, 3)
    assert_close(run_model(proto, {"x": x}), [(np.stack if new_axis else np.concatenate)(x, axis)])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("s = SequenceEmpty() y = ConcatFromSequence <axis = 0> (s)", "empty"),
        ("s = SequenceEmpty() y = SequenceErase(s)", "outside"),
        ("i = Shape(x) s = SequenceConstruct(x) y = SequenceInsert(s, i)", "one dtype"),
        ("i = Shape(x) y = SequenceConstruct(x, i)", "one dtype"),
        ("y = SequenceLength(x)", "needs a sequence"),
        ("o = Optional <type = float[1]> () y = OptionalGetElement(o)", "empty"),
        ("y = Optional()", "attribute type"),
    ],
)
def test_errors(nodes, message):
    with pytest.raises(interp.Error, match=message):
        interp.load(parse_model(f"g (float[1] x) => (y) {{ {nodes} }}")).run({"x": A})


@pytest.mark.parametrize("opset", [15, 18])
@pytest.mark.parametrize(("given", "expected"), [(None, A), (B, -B)])
def test_an_optional_input_chooses_a_branch(opset, given, expected):
    proto = parse_model(
        """g (optional(float[n]) o) => (y) {
            has = OptionalHasElement(o)
            y = If(has) <
                then_branch = t () => (a) { x = OptionalGetElement(o) a = Neg(x) },
                else_branch = e () => (b) { b = Identity(fallback) }
            >
        }""",
        opset,
        fallback=A,
    )
    assert_close(run_model(proto, {"o": given}), [expected])


def test_optionals_are_made_full_or_empty():
    proto = parse_model("""g (float[1] x) => (full, empty, has) {
        full = Optional(x)
        empty = Optional <type = seq(float[1])> ()
        has = OptionalHasElement(empty)
    }""")
    assert_close(run_model(proto, {"x": A}), [A, None, np.array(False)])


def test_inference_takes_the_shape_of_an_optional_input():
    text = "g (optional(float[n, 2]) x) => (y) { y = OptionalGetElement(x) }"
    model = interp.load(parse_model(text))
    for given in ((3, 2), np.ones((3, 2))):
        assert model.infer_shapes({"x": given})["y"].shape == (3, 2)
    assert model.infer_shapes({"x": None})["y"].shape[1] == 2
