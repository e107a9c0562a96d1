"""Paddle's gradient rules. `cases/gradients.py` has whole programs that hold `*_grad` operators."""

from dataclasses import replace

import numpy as np
import pytest

import interp
from interp.converters.paddle.writer import write_operation
from interp.ir.dtypes import FLOAT32, FLOAT64
from interp.ops.paddle.reductions import PaddleSum
from interp.ops.paddle.rules import Stored
from tests.autodiff.graph_checks import assert_passes
from tests.cpu.native import Native
from tests.helpers import assert_close, f32, i64, normal

FLOAT32_CODE, FLOAT64_CODE = 5, 6
ELEMENTWISE = ["add", "sub", "mul", "div", "max", "min", "pow", "mod", "floordiv"]
TIES = f32([[1, 3, 3], [2, 2, 2]])


def load(operator, feeds, outputs="Out", rules="classic", version=(0, 0, 0), **attributes):
    """A model of one operator, whose inputs and outputs are named after their slots."""
    inputs = {k: Stored(x.dtype, x.shape, len(getattr(x, "lod", ()))) for k, x in feeds.items()}
    if isinstance(outputs, str):
        outputs = {slot: [slot] for slot in outputs.split()}
    program = write_operation(operator, inputs, outputs, attributes, version=version)
    return interp.load(program, paddle_rules=rules)


def gradients(operator, feeds, dy, **options):
    """What `backward` gives, once a program of the gradient operator alone agrees."""
    grads = [*load(operator, feeds, **options).backward(feeds, {"Out": dy}).values()]
    feeds, slots = feeds | {"Out@GRAD": dy}, " ".join(f"{slot}@GRAD" for slot in feeds)
    alone = [*load(f"{operator}_grad", feeds, slots, **options).run(feeds).values()]
    assert_close([*map(np.asarray, alone)], [*map(np.asarray, grads)])
    assert [getattr(g, "lod", None) for g in alone] == [getattr(g, "lod", None) for g in grads]
    return grads


@pytest.mark.parametrize("name", ELEMENTWISE)
@pytest.mark.parametrize(
    ("shape", "axis"), [((), -1), ((4, 5), -1), ((3, 4), 1), ((2,), 0), ((2, 1), 0), ((5, 1), 3)]
)
def test_broadcasting_at_an_axis_is_undone(name, shape, axis):
    feeds = {"X": abs(normal(2, 3, 4, 5)) + 0.5, "Y": np.asarray(abs(normal(*shape)) + 0.5)}
    assert_passes(load(f"elementwise_{name}", feeds, axis=axis), feeds)
    grads = gradients(f"elementwise_{name}", feeds, normal(2, 3, 4, 5, seed=1), axis=axis)
    assert [grad.shape for grad in grads] == [(2, 3, 4, 5), shape]


def test_either_gradient_is_optional():
    x, y, dy = normal(2, 3), normal(2), normal(2, 3, seed=1)
    feeds = {"X": x, "Y": y, "Out@GRAD": dy}
    for slot, expected in {"X@GRAD": dy * y[:, None], "Y@GRAD": (dy * x).sum(1)}.items():
        model = load("elementwise_mul_grad", feeds, slot, axis=0)
        assert_close([*model.run(feeds).values()], [expected])


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "prod"])
@pytest.mark.parametrize(
    "attributes",
    [{}, {"dim": [-1, 1], "keep_dim": True}, {"reduce_all": True}, {"dim": [2, 1, 0]}],
)
@pytest.mark.parametrize("rules", ["classic", "current"])
def test_a_reduction(name, attributes, rules):
    feeds = {"X": normal(2, 3, 2)}
    assert_passes(load(f"reduce_{name}", feeds, rules=rules, **attributes), feeds)


def test_a_product_is_right_at_zeros():
    feeds = {"X": f32([[2, 0, 3], [0, 5, 0]])}
    assert_close(gradients("reduce_prod", feeds, f32([1, 1]), dim=[1]), [f32([[0, 6, 0], [0] * 3])])


def test_the_gradient_is_cast_back_from_out_dtype():
    dtypes = {"in_dtype": FLOAT32_CODE, "out_dtype": FLOAT64_CODE}
    grads = gradients("reduce_sum", {"X": TIES}, np.float64([1, 2]), dim=[1], **dtypes)
    assert_close(grads, [f32([[1] * 3, [2] * 3])])


@pytest.mark.parametrize(("rules", "dtype"), [("classic", FLOAT64), ("current", FLOAT32)])
def test_in_dtype_is_that_of_the_gradient_operators_result(rules, dtype):
    feeds = {"X": TIES, "Out@GRAD": f32([1, 2, 3])}
    model = load("reduce_sum_grad", feeds, "X@GRAD", rules, in_dtype=FLOAT64_CODE)
    assert_close(model.run(feeds)["X@GRAD"], np.array([[1, 2, 3]] * 2, dtype))


@pytest.mark.parametrize(
    ("rules", "version", "shares"),
    [
        ("classic", (3, 3, 1), False),
        ("current", (2, 6, 2), True),
        ("auto", (2, 6, 2), False),
        ("auto", (3, 3, 1), True),
    ],
)
@pytest.mark.parametrize(("name", "sign"), [("max", 1), ("min", -1)])
def test_ties_follow_the_rules_in_force(rules, version, shares, name, sign):
    options, x = {"rules": rules, "version": version}, sign * TIES
    grads = gradients(f"reduce_{name}", {"X": x}, f32([6, 6]), dim=[1], **options)
    assert_close(grads, [f32([[0, 3, 3], [2, 2, 2]] if shares else [[0, 6, 6], [6, 6, 6]])])
    feeds = {"X": x[0], "Y": sign * f32([2, 3, 2])}
    grads = gradients(f"elementwise_{name}", feeds, f32([2, 2, 2]), **options)
    assert_close(grads, [*f32([[0, 1, 2], [2, 1, 0]] if shares else [[0, 0, 2], [2, 2, 0]])])


def test_a_gradient_has_the_lod_of_its_input():
    feeds = {"X": interp.LoDArray(normal(5, 3), [[0, 2, 5]])}
    (dx,) = gradients("reduce_sum", feeds, f32([1, 2, 3]), dim=[0])
    assert dx.lod == [[0, 2, 5]]
    dx, dy = gradients("elementwise_add", feeds | {"Y": normal(3)}, normal(5, 3))
    assert (dx.lod, type(dy)) == ([[0, 2, 5]], np.ndarray)


@pytest.mark.parametrize("axis", [1, -2])
def test_the_gradient_of_unstack_is_a_stack(axis):
    feeds, dy = {"X": normal(2, 3, 4)}, normal(2, 4)
    model = load("unstack", feeds, {"Y": ["a", "b", "c"]}, axis=axis, num=3)
    grad = model.backward(feeds, {"a": dy, "c": -dy})["X"]
    assert_close(grad, np.stack([dy, 0 * dy, -dy], axis))
    feeds = {"Y@GRAD": i64([[1, 2]])}
    alone = load("unstack_grad", feeds, "X@GRAD", axis=axis, num=1).run(feeds)
    assert_close(alone["X@GRAD"], i64([[[1, 2]]]))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_gradient_of_a_sum_is_one_native_copy(axis):
    x = normal(4, 5, 6)
    feeds = {"X": x, "Out@GRAD": x.sum(axis)}
    native = Native(load("reduce_sum_grad", feeds, "X@GRAD", dim=[axis]))
    (dx,) = native(feeds | {"X": np.full_like(x, np.nan)})
    assert_close(dx, np.broadcast_to(x.sum(axis, keepdims=True), x.shape))
    assert len(native.kernels) == 1
    assert native.kernels != ["numpy"]


def test_the_gradient_of_a_sum_needs_neither_x_nor_out():
    """X is a product here. No step of the backward pass computes it, so none can keep it alive."""
    w, dy = normal(3, 40), normal(4)
    model = interp.build(lambda a: {"y": PaddleSum()(a @ w, [1])}, {"a": ("float32", (4, 3))})
    gradient = model.gradient(["y"])
    graph = gradient.source.graph
    alone = replace(gradient.source, graph=graph.cut(graph.inputs, graph.outputs[1:]))
    native = Native(gradient.derived(alone))
    assert_close(native({"a": normal(4, 3), "y@grad": dy}), [np.outer(dy, w.sum(1))])
    labels = [label for step in native.plan.steps() for label in step.labels]
    assert labels
    assert all(label.startswith("the gradient of") for label in labels)


@pytest.mark.parametrize(
    ("operator", "feeds", "message"),
    [
        ("sigmoid_grad", {"Out": TIES, "Out@GRAD": TIES}, "needs the sigmoid that it is the grad"),
        ("reduce_sum_grad", {"X": TIES, "Out@GRAD": normal(2)}, "the given gradient"),
        ("reduce_sum_grad", {"X": i64([[1]]), "Out@GRAD": i64([1])}, '"X" to hold floats'),
        ("relu_grad_grad", {"Out": TIES}, "does not know: relu_grad_grad"),
    ],
)
def test_a_gradient_operator_that_cannot_run_is_refused(operator, feeds, message):
    with pytest.raises(interp.Error, match=message):
        load(operator, feeds, "X@GRAD").run(feeds)


@pytest.mark.parametrize(("mode", "factor"), [("upscale_in_train", 2), ("downgrade_in_infer", 1)])
def test_dropout_keeps_its_seed_and_its_gradient_reads_its_mask(mode, factor):
    settings = {"dropout_implementation": mode, "dropout_prob": 0.5, "fix_seed": True, "seed": 3}
    feeds = {"X": np.ones(64, np.float32)}
    model = load("dropout", feeds, "Out Mask", **settings)
    y, mask = model.run(feeds).values()
    assert 0 < mask.sum() < 64
    assert_close([y, model.run(feeds)["Out"]], [f32(mask * factor)] * 2)
    given = {"Mask": mask, "Out@GRAD": feeds["X"]}
    backward = load("dropout_grad", given, "X@GRAD", **settings | {"fix_seed": False})
    assert_close(backward.run(given)["X@GRAD"], y)
