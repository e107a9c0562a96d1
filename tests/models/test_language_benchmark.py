"""The benchmark of language models. No test depends on a time."""

import json
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from benchmarks.language.__main__ import main
from benchmarks.language.bandwidth import bytes_per_step
from benchmarks.language.llama_cpp import program
from benchmarks.language.measure import Comparison, Figures, Settings, measure_language
from benchmarks.language.report import markdown
from benchmarks.language.rows import ROWS, Figure, measure_row
from models.catalogue import LANGUAGE_MODELS
from models.sources import BuildError


@dataclass
class Constant:
    """An engine that always gives the same figure."""

    variant: str
    figure: float


@pytest.mark.parametrize(
    ("row", "turns", "figure"),
    [("long", "1ab1bb11b", 30), ("first-token", "1ab1aa11a", 20), ("memory", "1ab", 20)],
)
def test_the_best_variant_of_each_engine_takes_turns(row, turns, figure):
    engines = {"one": [Constant("1", 10)], "two": [Constant("a", 20), Constant("b", 30)]}
    taken = []

    def turn(engine):
        taken.append(engine.variant)
        return [engine.figure]

    figures = measure_row(ROWS[row], turn, engines, rounds=3)
    assert "".join(taken) == turns
    assert (figures["one"].value, figures["two"].value) == (10, figure)


def test_ratios_are_to_the_better_peer_of_each_row():
    def figures(*values):
        return {
            name: Figure({"": x}, "") for name, x in zip(("interp", "a", "b"), values, strict=True)
        }

    rows = {"short": figures(300, 100, 200), "first-token": figures(0.3, 0.4, 0.6)}
    comparison = Comparison(rows, step_bytes={"short": 25e6})
    report = markdown(Figures(Settings(2, engines=["interp"]), 1e10, {"model": comparison}))
    assert report.splitlines()[-3:] == [
        "| the limit that memory bandwidth sets | 400 |  |",
        "| interp ÷ the better peer | 1.50 | 0.75 |",
        "| target | ≥ 1.30 | ≤ 1.00 |",
    ]


def test_missing_build_tools_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("INTERP_MODELS_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BuildError, match="needs micromamba and cmake"):
        program("llama-bench")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.models
def test_a_step_reads_the_weights_and_the_cache():
    folder = LANGUAGE_MODELS["smollm2-int4"].path()
    matrices = 576 * (30 * (2 * 576 + 2 * 192 + 3 * 1536) + 49152)
    assert bytes_per_step(folder, 0) == matrices / 2 + 4 * matrices / 32
    assert bytes_per_step(folder, 10) - bytes_per_step(folder, 0) == 10 * 30 * 2 * 192 * 4


@pytest.mark.models
def test_the_engines_in_python_are_measured():
    parts, engines = ["short", "first-token", "capacity"], ["interp", "onnxruntime-genai"]
    figures = measure_language(Settings(2, 1, ["smollm2"], parts, engines))
    short = figures.comparisons["smollm2"].rows["short"]
    assert [len(short[engine].samples) for engine in engines] == [2, 2]
    assert list(figures.capacities) == ["interp", "onnxruntime"]
    assert f"| interp | {short['interp'].value:.0f} |" in markdown(figures)


@pytest.mark.models
@pytest.mark.slow
def test_memory_is_flat_over_conversations():
    result = CliRunner().invoke(main, ["smollm2", "--part", "conversations", "--json"])
    peaks = json.loads(result.stdout)["conversations"]
    assert peaks["200"] < 1.02 * peaks["10"]
