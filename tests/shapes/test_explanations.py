"""A shape error names the node, the shapes, the rule and where the sizes came from."""

import pytest

import interp
from tests.helpers import i64, normal, parse_model

CLASSIFIER = """
g (float[n, 3, h, w] image) => (y) {
    negated = Neg(image)
    ["/pool/flat"] flat = Flatten(negated)
    features = Neg(flat)
    ["/head/fc"] y = MatMul(features, weight)
}"""
EXPLANATION = """\
MatMul "/head/fc": cannot multiply [1, 192] by [48, 10]: 192 ≠ 48.
  It gets "features" float32[1, 192], "weight" float32[48, 10].
  192 comes from Flatten "/pool/flat", from input "image" [1, 3, 8, 8].
  48 comes from constant "weight" [48, 10]."""


def explanation(body, p, q=(1,), **constants):
    proto = parse_model(f"g (float[a, b] p, float[c] q) => (y) {{ {body} }}", **constants)
    with pytest.raises(interp.ShapeError) as caught:
        interp.load(proto).infer_shapes({"p": p, "q": q})
    return [line.strip() for line in str(caught.value).splitlines()]


def test_inference_explains_a_wrong_image_size():
    model = interp.load(parse_model(CLASSIFIER, weight=normal(48, 10)))
    with pytest.raises(interp.ShapeError) as caught:
        model.infer_shapes({"image": (1, 3, 8, 8)})
    assert str(caught.value) == EXPLANATION


@pytest.mark.parametrize("optimize", [False, True])
def test_a_run_gives_the_same_explanation(optimize):
    model = interp.load(parse_model(CLASSIFIER, weight=normal(48, 10)), optimize=optimize)
    with pytest.raises(interp.ShapeError) as caught:
        model.run({"image": normal(1, 3, 8, 8)})
    assert str(caught.value) == EXPLANATION


def test_each_size_is_traced_to_its_own_input():
    assert explanation("t = Transpose(p) y = Add(t, q)", (4, 3), (5,)) == [
        'Add producing "y": cannot broadcast [3, 4] with [5]: 4 ≠ 5, and neither is 1.',
        'It gets "t" float32[3, 4], "q" float32[5].',
        '4 comes from input "p" [4, 3].',
        '5 comes from input "q" [5].',
    ]


def test_a_size_is_followed_through_shape_arithmetic():
    lines = explanation("s = Shape(q) e = ConstantOfShape(s) y = Add(p, e)", (3, 4), (5,))
    assert lines[-1] == '5 comes from input "q" [5].'


def test_a_size_that_the_model_fixes_is_not_blamed_on_an_input():
    body = "r = Reshape(p, to) y = Add(r, q)"
    lines = explanation(body, (3, 4), (5,), to=i64([-1, 6]))
    assert lines[2] == '6 comes from Reshape producing "r", from constant "to" = [-1, 6].'


def test_symbolic_sizes_are_explained():
    lines = explanation("j = Concat<axis=0>(p, p) y = Concat<axis=1>(j, p)", ("n", 4))
    assert "2*n ≠ n" in lines[0]
    assert lines[2] == '2*n comes from Concat producing "j", from input "p" [n, 4].'


def test_a_one_that_the_rule_asks_for_has_no_origin():
    lines = explanation("y = Squeeze(p, axes)", (3, 1), axes=i64([0]))
    assert lines[1:] == [
        'It gets "p" float32[3, 1], "axes" int64[1] = [0].',
        '3 comes from input "p" [3, 1].',
    ]


def test_an_error_about_no_one_size_still_names_the_inputs():
    lines = explanation("m = Neg(q) y = Concat<axis=0>(p, m)", (3, 4), (5,))
    assert lines[-1] == 'That is computed from input "p" [3, 4] and input "q" [5].'


def test_a_long_list_of_operands_is_cut():
    lines = explanation(f"y = Concat<axis=0>({'p, ' * 20}q)", (3, 4))
    assert lines[1].endswith("float32[3, 4], 16 more.")
