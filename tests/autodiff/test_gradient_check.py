"""The check itself: it must pass what is right, and catch what is wrong."""

import numpy as np
import pytest

import interp
from interp.ops.elementwise.functions import Exp
from interp.ops.registry import find_operator
from interp.ops.tensor import where
from interp.tools.gradients.gradcheck import check_gradients
from tests.helpers import f32, i64, node_model, normal, parse_model


def check(op, *inputs, **options):
    proto, feeds = node_model(op, inputs, **options)
    return check_gradients(interp.load(proto), feeds)


WRONG_RULES = {
    "slightly off": ("Exp", normal(50), lambda _, out, x: out.grad * out.value * 1.001),
    "zero": ("Exp", normal(50), lambda _, out, x: None),
    "for tiny inputs": ("Log", f32([1e-9, 3e-9]), lambda _, out, x: out.grad),
    "in the wrong order": ("Neg", normal(5), lambda _, out, x: -out.grad.flip(0)),
    "at one smooth point": ("Sin", f32([0]), lambda _, out, x: where(x.equals(0), 0, out.grad)),
    "beside a kink": ("Abs", f32([0, -1]), lambda _, out, x: out.grad),
    "NaN at a large input": ("Relu", f32([1, 800]), lambda _, out, x: out.grad + 0 * Exp()(x)),
    "in float32 alone": ("Neg", normal(5), lambda _, out, x: -out.grad * (x.dtype.itemsize / 8)),
}


@pytest.mark.parametrize(("op", "x", "rule"), WRONG_RULES.values(), ids=WRONG_RULES)
def test_a_wrong_rule_fails(monkeypatch, op, x, rule):
    assert check(op, x).passed
    monkeypatch.setattr(find_operator(op), "grad", rule)
    report = check(op, x)
    assert not report.passed
    assert str(report).startswith('"x0" fails')


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("ReduceMax", [f32([2, 2, 2])], {}),
        ("TopK", [f32([1, 1, 1]), i64([3])], {"outputs": 2}),
        ("Floor", [f32([1, 2])], {}),
        ("Unique", [f32([1, 1, 2])], {}),
        ("Sqrt", [f32([0, 1])], {}),
    ],
)
def test_a_tie_or_a_jump_is_judged_from_a_point_nearby(op, inputs, options):
    (finding,) = check(op, *inputs, **options).findings
    assert finding.passed
    assert finding.nudged == (op != "Sqrt")


def test_outputs_that_are_not_finite_are_left_out():
    assert check("Log", f32([-1, 0, 2, np.inf])).passed


def test_constants_attributes_and_intermediates_are_widened():
    proto = parse_model(
        """g (float16[4] x) => (float[4] y) {
            size = Shape(x)
            large = ConstantOfShape<value = float[1] {1000}>(size)
            wide = Cast<to = 1>(x)
            hidden = Mul(wide, w)
            shifted = Add(hidden, large)
            y = Sin(shifted)
        }""",
        w=normal(4),
    )
    feeds = {"x": normal(4, dtype=np.float16)}
    report = check_gradients(interp.load(proto), feeds, wrt=["x", "w", "hidden"])
    assert [finding.name for finding in report.findings] == ["x", "w", "hidden"]
    assert all(finding.passed and finding.error < 1e-5 for finding in report.findings), str(report)


def test_the_seed_decides_the_direction():
    proto, feeds = node_model("Tanh", [normal(5)])
    first, again, other = (check_gradients(interp.load(proto), feeds, seed=s) for s in (1, 1, 2))
    assert first == again != other


def test_a_random_model_is_checked_on_one_draw():
    report = check("Dropout", normal(20), f32(0.5), np.array(True))
    assert report.passed
    assert report.findings[0].drift is None


def test_integers_have_nothing_to_check():
    proto, feeds = node_model("Gather", [normal(3), i64([0])])
    with pytest.raises(interp.InputError, match='"x1" has no gradient to check'):
        check_gradients(interp.load(proto), feeds, wrt=["x0", "x1"])
    with pytest.raises(interp.InputError, match="no output holds floats"):
        check("ArgMax", normal(3))
