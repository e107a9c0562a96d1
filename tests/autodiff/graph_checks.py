"""The checks that the gradient of a small graph gets."""

import onnx

import interp
from interp.autodiff.reverse import may_be_float
from interp.tools.gradients.gradcheck import check_gradients
from tests.helpers import assert_close, normal, ort_model


def like(data):
    if isinstance(data, list):
        return [like(item) for item in data]
    return normal(*data.shape, seed=7, dtype=data.dtype)


def assert_passes(model, feeds, wrt=None):
    report = check_gradients(model, feeds, wrt=wrt)
    assert report.passed, str(report)
    assert all(finding.drift < 1e-3 for finding in report.findings), str(report)


def gradient_model(proto, feeds, wrt=None):
    """The model of the gradients of all float outputs, and what to feed it."""
    model = interp.load(proto)
    results = model.run(feeds)
    of = [info.name for info in model.outputs if may_be_float(info.type)]
    wrt = wrt or [info.name for info in model.inputs if may_be_float(info.type)]
    return model.gradient(of, wrt), feeds | {f"{y}@grad": like(results[y]) for y in of}


def check_graph(proto, feeds, wrt=None):
    """On both paths, and for second derivatives too."""
    for optimize in (False, True):
        assert_passes(interp.load(proto, optimize=optimize), feeds, wrt)
    assert_passes(*gradient_model(proto, feeds, wrt))


def check_saved(folder, proto, feeds, wrt=None):
    gradient, feeds = gradient_model(proto, feeds, wrt)
    gradient.save(folder / "gradient.onnx")
    saved, expected = onnx.load(folder / "gradient.onnx"), [*gradient.run(feeds).values()]
    assert_close(ort_model(saved, feeds), expected)
    assert_close([*interp.load(saved).run(feeds).values()], expected)
