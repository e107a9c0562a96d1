from pathlib import Path

import onnx
import pytest

from interp.ops import registry
from interp.ops.registry import all_operators

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def by_name(shell, *words):
    listed = shell.json("ops", *words)["operators"]
    return {f"{op['domain']}::{op['name']}".removeprefix("ai.onnx::"): op for op in listed}


def test_every_operator_that_a_file_may_use_is_listed(shell):
    found = by_name(shell)
    assert {key for key in all_operators() if not key.startswith("interp::")} < found.keys()
    assert not any(key.startswith("interp::") for key in found)
    assert found["Add"]["opsets"][:5] == [1, 6, 7, 13, 14]
    assert found["Softsign"]["expansion"]
    assert not found["Gather"]["expansion"]


def test_operators_that_only_the_loader_knows_are_listed(shell):
    assert by_name(shell, "upsample", "constant").keys() >= {"Upsample", "Constant"}


def test_each_operator_says_where_its_gradient_comes_from(shell):
    found = by_name(shell)
    kinds = {
        "Mul": "rule",
        "Gemm": "expansion",
        "Upsample": "expansion",
        "Floor": "zero",
        "And": None,
        "Constant": None,
    }
    assert {name: found[name]["gradient"] for name in kinds} == kinds


def test_names_narrow_the_table(shell):
    heading, row = shell("ops", "softsign").stdout.splitlines()
    assert (heading.split()[0], row.split()[0]) == ("operator", "Softsign")
    assert "no operator's name contains Frobnicate" in shell.error("ops", "Frobnicate")


def test_the_table_in_the_docs_is_current(shell, monkeypatch):
    monkeypatch.setattr(registry, "_custom", {})  # Other tests define operators of their own.
    introduction, _, table = PAGE.read_text("utf-8").rpartition("\n\n")
    version = ".".join(onnx.__version__.split(".")[:2])
    if f"onnx {version}" not in introduction:
        pytest.skip(f"the table lists the opsets of another version than onnx {version}")
    assert table == shell("ops", "--markdown").stdout, "its page says how to renew it"
