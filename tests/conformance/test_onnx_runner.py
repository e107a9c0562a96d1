"""ONNX's own BackendTest, on `interp.backend`."""

import unittest
import warnings

import onnx.backend.test
import pytest

from interp import backend
from interp.tools.conformance.expected import ATTEMPTS, BUILT_IN, reason_for

RUNNER_FAULTS = {"test_loop16_seq_none": "ONNX's runner cannot compare a scalar in a sequence"}


def cpu_cases():
    with warnings.catch_warnings(action="ignore"):  # The generators overflow on purpose.
        classes = onnx.backend.test.BackendTest(backend, __name__).test_cases.values()
    for cls in classes:
        for name in (name for name in vars(cls) if name.endswith("_cpu")):
            reason = reason_for(name.removesuffix("_cpu"), BUILT_IN | RUNNER_FAULTS)
            marks = [pytest.mark.xfail(reason=reason, strict=True)] if reason else []
            yield pytest.param(cls, name, ATTEMPTS if reason else 1, id=name, marks=marks)


@pytest.fixture(scope="module", autouse=True)
def offline(tmp_path_factory):
    """The runner lays out its light models in a folder, and would download any others."""

    def refuse(*_, **__):
        pytest.skip("the model is not part of the onnx package")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNX_MODELS", str(tmp_path_factory.mktemp("onnx")))
        patch.setattr(onnx.backend.test.BackendTest, "download_model", refuse)
        yield


@pytest.mark.parametrize(("cls", "name", "attempts"), list(cpu_cases()))
def test_case(cls, name, attempts):
    try:
        for _ in range(attempts):
            getattr(cls(name), name)()
    except unittest.SkipTest as skipped:  # The runner skips a model that the backend declines.
        pytest.fail(str(skipped))
