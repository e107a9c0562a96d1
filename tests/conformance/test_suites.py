"""ONNX's suites through our own runner, which also checks the inferred types."""

import pytest

from interp.tools.conformance import onnx_suites
from interp.tools.conformance.engines import Settings
from interp.tools.conformance.expected import BUILT_IN, reason_for
from interp.tools.conformance.report import Status
from interp.tools.conformance.runner import run_cases, select_cases


def test_the_suites_pass_with_constants():
    cases = select_cases(["node", "simple"])
    results = list(run_cases(cases, Settings(constants=True), BUILT_IN))
    assert len(results) == len(cases) > 1500
    fine = Status.PASSED, Status.EXPECTED_FAILURE
    assert {result.name: result.message for result in results if result.status not in fine} == {}


def test_every_expected_failure_names_cases():
    names = [case.name for case in select_cases(["node", "simple"])]
    assert {reason_for(name, BUILT_IN) for name in names} == {None, *BUILT_IN.values()}


def test_an_expanded_case_counts_for_the_operator_that_it_spells_out():
    cases = select_cases(pattern="^test_softmax_example")
    assert len(cases) > 1
    assert {case.operator() for case in cases} == {"Softmax"}


def test_the_cache_holds_a_suite_whole_or_not_at_all(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(onnx_suites, "write_data_set", interrupt)
        select_cases(["light"])
    cases = select_cases(["light"])
    assert len(cases) > 1
    assert all(case.data_sets() and case.folder.is_relative_to(tmp_path) for case in cases)
    monkeypatch.setattr(onnx_suites, "write_data_set", interrupt)
    assert select_cases(["light"]) == cases


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path / "file"))
    (case,) = select_cases(["light"], pattern="squeezenet")
    assert case.model.is_file()
