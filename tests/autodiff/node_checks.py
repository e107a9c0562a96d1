"""The checks that the gradient of one node gets."""

import numpy as np
import onnx
from hypothesis import settings

import interp
from interp.tools.gradients.gradcheck import check_gradients
from tests.helpers import assert_close, node_model, normal, ort_model

FEW = settings(max_examples=settings().max_examples // 5)


def assert_passes(model, feeds, wrt=None):
    report = check_gradients(model, feeds, wrt=wrt)
    assert report.passed, str(report)
    assert all(finding.drift < 1e-3 for finding in report.findings), str(report)


def float_names(inputs, constants=()):
    given = (i for i, x in enumerate(inputs) if x is not None and i not in constants)
    return [f"x{i}" for i in given if "float" in inputs[i].dtype.name]


def seeds_for(model, feeds):
    floats = {name: y for name, y in model.run(feeds).items() if "float" in y.dtype.name}
    return {name: normal(*y.shape, seed=7, dtype=y.dtype) for name, y in floats.items()}


def check_node(op, *inputs, constants=(), **options):
    """The gradients of all float inputs but `constants`, against finite differences.

    A plan for a first input of symbolic shape, with weights for the others, must agree with them.
    """
    proto, feeds = node_model(op, inputs, constants=constants, **options)
    plain, wrt = interp.load(proto, optimize=False), float_names(inputs, constants)
    assert_passes(plain, feeds, wrt)
    seeds = seeds_for(plain, feeds)
    expected = plain.backward(feeds, seeds, wrt)
    proto, feeds = node_model(op, inputs, symbolic=True, constants=range(1, len(inputs)), **options)
    for name, planned in interp.load(proto).backward(feeds, seeds, wrt).items():
        assert_close(planned, expected[name], atol=1e-5 * (1 + abs(planned).max(initial=0)))


def check_gradient_model(folder, op, *inputs, constants=(), **options):
    """With symbolic shapes, it is differentiable in turn, and ONNX Runtime runs it once saved."""
    proto, feeds = node_model(op, inputs, symbolic=True, constants=constants, **options)
    model = interp.load(proto)
    seeds = seeds_for(model, feeds)
    gradient = model.gradient(seeds, float_names(inputs, constants))
    feeds |= {f"{name}@grad": seed for name, seed in seeds.items()}
    assert_passes(gradient, feeds)
    gradient.save(folder / "gradient.onnx")
    saved = ort_model(onnx.load(folder / "gradient.onnx"), feeds)
    assert_close(saved, [*gradient.run(feeds).values()], atol=1e-4)


def gradients_of(op, *inputs, dy=None, constants=(), **options):
    """The gradients for `dy`, or for ones, once both paths agree on them."""
    proto, feeds = node_model(op, inputs, constants=constants, **options)
    plain, wrt = interp.load(proto, optimize=False), float_names(inputs, constants)
    seeds = {"y0": np.ones_like(plain.run(feeds)["y0"]) if dy is None else dy}
    expected = [*plain.backward(feeds, seeds, wrt).values()]
    assert_close([*interp.load(proto).backward(feeds, seeds, wrt).values()], expected, rtol=1e-2)
    return expected
