from pathlib import Path

import onnx
import pytest

from interp.ops import registry
from tests.cache.models import lookup_model

_PLUGIN = "import interp\ninterp.custom_op('example::Twice')(lambda x: x * 2)\n"


@pytest.fixture(autouse=True)
def model(shell, monkeypatch, tmp_path):
    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(lookup_model(), "m.onnx")


def test_showing_an_empty_cache_makes_nothing(shell, tmp_path):
    head, *rows = shell("cache").stdout.splitlines()
    assert head == f"{tmp_path / 'cache'}: 0 B of at most 20.0 GiB"
    assert [row.split()[0] for row in rows] == ["kernels", "programs", "weights"]
    assert shell.json("cache") == shell.json("cache", "show")
    assert shell("cache", "clear").stdout == "Deleted 0 B.\n"
    assert shell.files() == ["m.onnx"]


def test_a_warmed_model_is_not_planned_again(shell, monkeypatch):
    usage = shell.json("cache", "warm", "m.onnx", "--dim", "n=5", "--threads", 1)
    sizes = [path.stat().st_size for path in Path("cache/weights").iterdir()]
    assert (usage["files"]["weights"], usage["bytes"]["weights"]) == (3, sum(sizes))
    monkeypatch.setattr("interp.runtime.plan.plan_segment", lambda *_: pytest.fail("planned again"))
    monkeypatch.delattr("interp.cache.graphs.GraphCache.require_weights")  # Nor are originals read.
    assert "float32[2, 200]" in shell("run", "m.onnx", "-i", "ids=1,2", "--threads", 1).stdout


def test_clearing_deletes_only_the_caches_own_files(shell):
    total = sum(shell.json("cache", "warm", "m.onnx")["bytes"].values())
    Path("cache/programs/hello.o").touch()
    assert shell.json("cache", "clear") == {"deleted_bytes": total}
    assert [path.name for path in Path("cache").glob("*/*")] == ["hello.o"]


def test_warming_fails_if_the_model_does_not_fit(shell, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE_SIZE", "200000")
    assert "INTERP_CACHE_SIZE, which is 195.3 KiB" in shell.error("cache", "warm", "m.onnx")


def test_warming_fails_if_there_is_no_folder(shell):
    Path("cache").touch()
    assert "cannot take the model" in shell.error("cache", "warm", "m.onnx")


def test_warming_says_what_it_cannot_store(shell, monkeypatch):
    monkeypatch.setattr(registry, "_custom", {})
    assert "not with --no-optimize" in shell("cache", "warm", "m.onnx", "--no-optimize").stderr
    Path("twice.py").write_text(_PLUGIN)
    proto = onnx.load(shell.model("g (float[2] x) => (float[2] y) { y = example.Twice(x) }"))
    proto.opset_import.add(domain="example", version=1)
    onnx.save(proto, "m.onnx")
    assert "custom operators" in shell("cache", "warm", "m.onnx", "--plugin", "twice.py").stderr


def test_warming_says_that_a_long_chain_of_breaks_is_stored_in_part(shell, monkeypatch):
    monkeypatch.setattr("interp.cache.programs._MAX_DEPTH", 1)
    shell.model("g (float[2] x) => (float[n] y) { u = Unique(x) y = Neg(u) }")
    assert "very many graph breaks" in shell("cache", "warm", "m.onnx").stderr


def test_a_bound_that_is_no_number(shell, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE_SIZE", "2G")
    for command in ["cache"], ["run", "m.onnx"]:
        assert "INTERP_CACHE_SIZE must be a whole number" in shell.error(*command)
