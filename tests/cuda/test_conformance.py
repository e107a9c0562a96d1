"""ONNX's suites, and the gradient check over them."""

import os
from functools import cache

import pytest

from interp.backends.cuda import definitions
from interp.tools.conformance.check import check_case, differentiable
from interp.tools.conformance.engines import Settings, make_engine
from interp.tools.conformance.expected import BUILT_IN, built_in_failures, reason_for
from interp.tools.conformance.report import Status
from interp.tools.conformance.runner import run_cases, select_cases

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cupy")]

_SHARES = 4


def _failures(cases, settings):
    engine = make_engine(settings)
    verdicts = {
        c.name: check_case(c, engine, settings) for c in cases if not reason_for(c.name, BUILT_IN)
    }
    assert verdicts
    return {name: verdict.failure for name, verdict in verdicts.items() if verdict.failure}


@cache
def _one_for_each_operator():
    cases = select_cases(pattern="^(?!.*_expanded)")
    return list({case.operator(): case for case in cases}.values())


@pytest.mark.stand_in
@pytest.mark.parametrize("share", range(_SHARES))
@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"gradients": True}], ids=str)
def test_each_operator_passes_and_cupy_refuses_no_definition(monkeypatch, options, share):
    """CuPy's scatter cannot multiply, which only shows without our kernels."""
    monkeypatch.setattr(definitions, "_is_refusal", lambda _, error: "multiply.at" in str(error))
    settings, cases = Settings(device="cuda", **options), _one_for_each_operator()[share::_SHARES]
    assert _failures(differentiable(cases) if settings.gradients else cases, settings) == {}


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"constants": True}, {"gradients": True}], ids=str)
def test_the_suites_pass_on_a_gpu(options):
    settings = Settings(device="cuda", **options)
    cases = select_cases(["node", "simple"], pattern="^(?!.*_expanded)" if options else "")
    cases = differentiable(cases) if settings.gradients else cases
    jobs = min(os.cpu_count(), 8)  # Compiling takes the time, and other tests run meanwhile.
    results = list(run_cases(cases, settings, built_in_failures(optimize=True), jobs=jobs))
    failed = {each.name: each.message for each in results if each.status == Status.FAILED}
    assert failed == {}
