"""Gradients through sequences and optionals."""

import pytest

import interp
from tests.autodiff.graph_checks import check_graph, check_saved
from tests.helpers import assert_close, i64, normal, parse_model

X, ITEMS = normal(4, 3), [normal(2, 3), normal(1, 3), normal(3, 3)]
HEAD = "g (seq(float[?, 3]) s, float[n, 3] x, int64 p)"
SEQUENCE, TENSOR = "seq(float[]) y", "float[] y"

GRAPHS = [
    (SEQUENCE, "h = Sin(x) y = SequenceConstruct(x, h, x)"),
    (TENSOR, "a = SequenceAt(s, p) b = SequenceAt(s, p) y = Mul(a, b)"),
    (SEQUENCE, "y = SequenceInsert(s, x, p)"),
    (SEQUENCE, "e = SequenceEmpty() t = SequenceInsert(e, x) y = SequenceInsert(t, x)"),
    (SEQUENCE, "y = SequenceErase(s, p)"),
    (SEQUENCE, "y = SequenceErase(s)"),
    (TENSOR, "k = SequenceLength(s) f = Cast<to = 1>(k) y = Mul(x, f)"),
    (SEQUENCE, "y = SplitToSequence<axis = -1>(x)"),
    (SEQUENCE, "y = SplitToSequence<keepdims = 0>(x)"),
    (SEQUENCE, "k = Constant<value_int = 3>() y = SplitToSequence(x, k)"),
    (TENSOR, "c = ConcatFromSequence<axis = -2>(s) y = Sin(c)"),
    (TENSOR, "t = SequenceConstruct(x, x) y = ConcatFromSequence<axis = -1, new_axis = 1>(t)"),
    (
        SEQUENCE,
        """v = ReduceSum(x) y = SequenceMap(s, v, s) <body = b (float[] a, float[] k, float[] c)
            => (float[] r) { m = Mul(a, c) q = Mul(m, k) top = ReduceMax(x) r = Div(q, top) }>""",
    ),
]


def graph(result, nodes, position=1, items=ITEMS):
    proto = parse_model(f"{HEAD} => ({result}) {{ {nodes} }}")
    return proto, {"s": items, "x": X, "p": i64(position)}


def split_graph(result, nodes, position=1):
    """Saving needs the rank of the items, which an input does not promise."""
    text = f"g (float[n, 3] x, int64 p) => ({result}) {{ s = SplitToSequence(x, parts) {nodes} }}"
    return parse_model(text, parts=i64([1, 2, 1])), {"x": X, "p": i64(position)}


@pytest.mark.parametrize(("result", "nodes"), GRAPHS)
def test_a_gradient_is_right_and_an_ordinary_graph(result, nodes, tmp_path):
    for position in (-3, -1, 0, 2) if "p)" in nodes else [0]:
        check_graph(*graph(result, nodes, position))
        check_saved(tmp_path, *split_graph(result, nodes, position))


def test_a_mapped_body_reads_a_whole_sequence():
    body = "b (float[] a) => (float[] r) { other = SequenceAt(s, p) r = Mul(a, other) }"
    proto, feeds = graph(SEQUENCE, f"y = SequenceMap(s) <body = {body}>")
    grad = interp.load(proto).backward(feeds, {"y": ITEMS}, ["s"])["s"]
    expected = [item * ITEMS[1] for item in ITEMS]
    expected[1] += sum((item * item).sum(0) for item in ITEMS)
    assert_close(grad, expected)


def test_mapping_no_items_gives_zeros():
    proto, feeds = graph(*GRAPHS[-1], items=[])
    grads = interp.load(proto).backward(feeds, {"y": []}, ["s", "x"])
    assert_close([*grads.values()], [[], 0 * X])


@pytest.mark.parametrize(
    ("seed", "message"), [(ITEMS[:2], "lengths of the sequence"), (ITEMS[::-1], "given gradient")]
)
def test_the_gradient_given_for_a_sequence_must_fit(seed, message):
    proto, feeds = graph(SEQUENCE, "y = Identity(s)")
    with pytest.raises(interp.ShapeError, match=message):
        interp.load(proto).backward(feeds, {"y": seed}, ["s"])


def test_an_optional_is_passed_through(tmp_path):
    proto, feeds = graph(TENSOR, "o = Optional(x) h = OptionalGetElement(o) y = Sin(h)")
    check_graph(proto, feeds)
    check_saved(tmp_path, proto, feeds)


def test_an_optional_input_has_a_gradient_where_it_is_given():
    proto = parse_model("""g (optional(float[4, 3]) o, float[4, 3] x) => (float[] y) {
        given = OptionalHasElement(o)
        y = If(given) <
            then_branch = t () => (float[] a) { h = OptionalGetElement(o) a = Mul(h, x) },
            else_branch = e () => (float[] a) { a = Neg(x) }> }""")
    model = interp.load(proto)
    assert_close([*model.backward({"o": -X, "x": X}, {"y": X}, ["o"]).values()], [X * X])
    assert_close([*model.backward({"x": X}, {"y": X}, ["o", "x"]).values()], [None, -X])
