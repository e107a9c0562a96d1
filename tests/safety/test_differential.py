"""A short seeded round of the differential fuzzer, and proof that its oracle would see a fault."""

import ctypes
import re

import click
import numpy as np
import onnx
import pytest

import interp
from fuzz.differential import rounds, trial
from fuzz.differential.cases import Case, Node
from fuzz.differential.generation import random_case
from fuzz.differential.oracle import output_bounds
from fuzz.differential.trial import judge
from interp.passes import upcast
from tests.helpers import f32, normal
from tests.safety.test_fuzz import fuzz

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def case_of(body, outputs="y", **feeds):
    parts = (re.fullmatch(r"(\w+) = (\w+)\((.*)\)", line.strip()) for line in body.split(";"))
    nodes = tuple(Node(each[2], tuple(each[3].split(", ")), (each[1],)) for each in parts)
    return Case("test", nodes, feeds, {}, tuple(outputs.split()))


def allowed(case, **changed):
    """Which elements of `y` the oracle accepts, if results are changed from those as written."""
    results = interp.load(case.model(), optimize=False).run(case.feeds)
    results |= {name: change(results[name]) for name, change in changed.items()}
    return output_bounds(case, results)["y"].holds(results["y"])


def next_up(x):
    return np.nextafter(x, x.dtype.type(np.inf))


def test_random_graphs_pass_and_most_results_are_held_exactly():
    output = fuzz("compare", "--count", 120, "--workers", 1)
    assert "120 of 120 graphs passed" in output
    assert int(re.search(r"(\d+)% exactly", output)[1]) > 60


def test_a_device_that_is_missing_is_refused_at_once():
    with pytest.raises(click.ClickException, match="abacus"):
        rounds.require_device("abacus")


def test_a_seed_always_gives_the_same_case():
    first, second = ([str(random_case(seed)) for seed in range(20)] for _ in range(2))
    assert first == second
    assert len(set(first)) == 20


def test_the_oracle_allows_an_exact_sum_no_error():
    case = case_of(
        "p = MatMul(x, w); y = Div(p, n)", x=f32([[1] * 49]), w=f32([[1]] * 49), n=f32(49)
    )
    assert allowed(case).all()
    assert not allowed(case, y=next_up).any()


def test_the_oracle_allows_a_rounded_sum_only_its_own_error():
    x = normal(1, 1, 40)
    x[..., :20], x[..., -1] = 0, 1e9
    case = case_of("y = Conv(x, w)", x=x, w=normal(1, 1, 3))
    assert allowed(case, y=next_up).ravel().tolist() == [False] * 18 + [True] * 20
    assert allowed(case, y=lambda y: y + 1e-4).ravel().tolist() == [False] * 37 + [True]


def test_the_oracle_sees_a_long_sum_drift():
    x = np.full((1, 400_000), 0.1, np.float32)
    case = case_of("y = MatMul(x, w)", x=x, w=np.ones((400_000, 1), np.float32))
    assert allowed(case, y=lambda y: f32([[40_000]])).all()
    assert not allowed(case, y=lambda y: x.cumsum(1)[:, -1:]).any()


def test_the_oracle_holds_readers_to_the_number_that_is_output():
    case = case_of("s = Exp(x); y = Neg(s)", "s y", x=normal(9))
    assert allowed(case).all()
    assert not allowed(case, s=next_up).any()


def test_a_value_that_is_not_rounded_is_found_and_shrunk(monkeypatch, tmp_path, capsys):
    x = np.float16(normal(8, 9) * 200)
    case = case_of("n = Neg(x); s = Mul(n, n); i = IsInf(s); y = Where(i, x, s)", x=x)
    assert not judge(case, "cpu").fault
    monkeypatch.setattr(upcast, "_EXACT", object)
    for module in (rounds, trial):
        monkeypatch.setattr(module, "random_case", lambda seed: case)
    (fault,) = rounds.faults_in(range(1), 1, "cpu").values()
    rounds.report_shrunk(0, fault, "cpu", tmp_path)
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node] == [
        "Mul",
        "IsInf",
    ]
    assert onnx.load_tensor(tmp_path / "input_0.pb").dims == [1, 1]
    assert "an exact result differs" in capsys.readouterr().out


def test_a_crash_is_a_fault_of_its_own_graph_only(monkeypatch):
    case = case_of("y = Neg(x)", x=normal(3))

    def crashing(seed, device):
        return ctypes.memset(0, 0, 1) if seed == 1 else judge(case, device)

    monkeypatch.setattr(rounds, "judge_seed", crashing)
    assert rounds.faults_in(range(3), 1, "cpu") == {1: "crash (Segmentation fault)"}
