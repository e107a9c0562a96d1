"""The results of a run, as tables, JSON and JUnit XML."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import onnx

from interp.support.files import atomic_write

from .cases import Case
from .check import Verdict
from .engines import Settings


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    EXPECTED_FAILURE = "expected_failure"
    UNEXPECTED_PASS = "unexpected_pass"


_WORDS = {
    Status.PASSED: "passed",
    Status.FAILED: "failed",
    Status.EXPECTED_FAILURE: "failed as expected",
    Status.UNEXPECTED_PASS: "passed unexpectedly",
}
_SUCCESSES = (Status.PASSED, Status.EXPECTED_FAILURE)


@dataclass(frozen=True)
class Result:
    suite: str
    name: str
    operator: str
    status: Status
    failure: str | None
    reason: str | None
    """Why it is expected to fail."""
    unknown_dims: bool
    seconds: float

    @staticmethod
    def of(case: Case, verdict: Verdict, reason: str | None, seconds: float) -> Result:
        if verdict.failure is None:
            status = Status.UNEXPECTED_PASS if reason else Status.PASSED
        else:
            status = Status.EXPECTED_FAILURE if reason else Status.FAILED
        names = case.suite, case.name, case.operator()
        return Result(*names, status, verdict.failure, reason, verdict.unknown_dims, seconds)

    @property
    def message(self) -> str:
        if self.status == Status.UNEXPECTED_PASS:
            return f"is listed as failing, because {self.reason}"
        return self.reason or self.failure or ""


class Report:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._results: list[Result] = []
        self._counts = Counter[Status]()
        self._start = self._end = time.monotonic()

    def add(self, result: Result) -> None:
        self._results.append(result)
        self._counts[result.status] += 1
        self._end = time.monotonic()

    @property
    def results(self) -> list[Result]:
        return sorted(self._results, key=attrgetter("suite", "name"))

    @property
    def succeeded(self) -> bool:
        return all(status in _SUCCESSES for status in self._counts)

    def summary(self) -> str:
        return ", ".join(f"{self._counts[s]:,} {_WORDS[s]}" for s in Status if self._counts[s])

    def conclusion(self) -> str:
        text = f"{self.summary()}, of {len(self._results):,} in {self._end - self._start:.1f} s."
        if not self._settings.infers_shapes:
            return text
        unknown = sum(result.unknown_dims for result in self._results)
        return f"{text} Shape inference left dims unknown in {unknown:,} of those that passed."

    def findings(self) -> dict[str, list[tuple[str, str]]]:
        """Return the name and message of each case that did not simply pass, by heading."""
        statuses = Status.EXPECTED_FAILURE, Status.UNEXPECTED_PASS, Status.FAILED
        return {
            _WORDS[s].capitalize(): [(r.name, r.message) for r in self.results if r.status == s]
            for s in statuses
            if self._counts[s]
        }

    def operator_table(self) -> list[Sequence[object]]:
        rows = [(name, *counts.values()) for name, counts in self._by_operator().items()]
        return [("operator", *(key.replace("_", " ") for key in self._summed([]))), *rows]

    def as_json(self) -> dict[str, Any]:
        return {
            "settings": asdict(self._settings) | {"onnx": onnx.__version__},
            "summary": self._summed(self._results) | {"seconds": self._end - self._start},
            "operators": self._by_operator(),
            "cases": self.results,
        }

    def write_junit(self, path: Path) -> None:
        """Write JUnit XML, with expected failures as skipped and unexpected passes as failures."""
        suites = groupby(self.results, attrgetter("suite"))
        root = ElementTree.Element("testsuites")
        root.extend([_junit_suite(name, [*results]) for name, results in suites])
        ElementTree.indent(root)
        with atomic_write(path) as file:
            ElementTree.ElementTree(root).write(file, "utf-8", xml_declaration=True)

    def _by_operator(self) -> dict[str, dict[str, int]]:
        key = attrgetter("operator")
        groups = groupby(sorted(self._results, key=key), key)
        return {name: self._summed([*results]) for name, results in groups}

    def _summed(self, results: Sequence[Result]) -> dict[str, int]:
        counts = Counter(result.status for result in results)
        sums = {"total": len(results)} | {status.value: counts[status] for status in Status}
        if self._settings.infers_shapes:
            sums["unknown_dims"] = sum(result.unknown_dims for result in results)
        return sums


def _junit_suite(name: str, results: Sequence[Result]) -> ElementTree.Element:
    suite = _element(
        "testsuite",
        name=name,
        tests=len(results),
        failures=sum(result.status not in _SUCCESSES for result in results),
        errors=0,
        skipped=sum(result.status == Status.EXPECTED_FAILURE for result in results),
        time=f"{sum(result.seconds for result in results):.3f}",
    )
    for result in results:
        seconds = f"{result.seconds:.3f}"
        case = _element("testcase", classname=result.operator, name=result.name, time=seconds)
        if result.status != Status.PASSED:
            tag = "skipped" if result.status == Status.EXPECTED_FAILURE else "failure"
            case.append(_element(tag, message=result.message))
        suite.append(case)
    return suite


def _element(tag: str, **attributes: object) -> ElementTree.Element:
    # XML cannot hold control characters, not even escaped.
    texts = {k: "".join(filter(str.isprintable, str(v))) for k, v in attributes.items()}
    return ElementTree.Element(tag, texts)
