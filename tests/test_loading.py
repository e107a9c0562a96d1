"""Everything that names a model, and everything that only seems to."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import interp
from tests.helpers import assert_close, f32, parse_model

WEIGHTS = np.arange(512, dtype=np.float32)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 1024\n"


def proto():
    return parse_model("g (float[1] x) => (float[512] y) { y = Add(x, w) }", w=WEIGHTS)


def save(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto(), path, **options)
    return path


def save_external(path):
    return save(path, save_as_external_data=True, location="weights.bin")


def assert_runs(source):
    assert_close(interp.load(source).run({"x": f32([1])})["y"], WEIGHTS + 1)


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_from_bytes(kind):
    assert_runs(kind(proto().SerializeToString()))


def test_from_a_proto_which_is_left_unchanged():
    model = proto()
    assert_runs(model)
    assert model == proto()


def test_from_a_path_or_a_folder_that_holds_one_model(tmp_path, monkeypatch):
    path = save(tmp_path / "repo [1]" / "onnx" / "m é.onnx")
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in (path, str(path), path.parent, path.parent.parent, "~/repo [1]"):
        assert_runs(source)


def test_a_folder_must_hold_exactly_one_model(tmp_path):
    with pytest.raises(interp.ModelError, match="the folder holds no model"):
        interp.load(tmp_path)
    save(tmp_path / "a.onnx")
    save(tmp_path / "b.onnx")
    with pytest.raises(interp.ModelError, match=r"several models, so name one: a\.onnx, b\.onnx"):
        interp.load(tmp_path)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "is empty"),
        (LFS_POINTER, "is a Git LFS pointer"),
        (proto().SerializeToString()[:1000], "cut short"),
        (b"<!DOCTYPE html><html>Not found</html>", "is not an ONNX model"),
    ],
    ids=["empty", "lfs", "truncated", "html"],
)
def test_a_file_that_is_no_model_is_named_with_the_cause(tmp_path, content, problem):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    with pytest.raises(interp.ModelError, match=f"^{re.escape(str(path))}: .*{problem}"):
        interp.load(path)
    with pytest.raises(interp.ModelError, match=f"^the model: .*{problem}"):
        interp.load(content)


def test_no_cut_of_a_file_raises_anything_but_a_model_error():
    content = parse_model("g (float[1] x) => (float[1] y) { y = Add(x, w) }", w=f32([1]))
    del content.opset_import[1:]
    content = content.SerializeToString()
    for length in range(len(content)):
        with pytest.raises(interp.ModelError):
            interp.load(content[:length])


@pytest.mark.parametrize("name", ["missing.onnx", "a" * 5000, "nul\0.onnx", "~nobody-at-all/m"])
def test_a_missing_file(name):
    with pytest.raises(interp.ModelError, match="there is no such file or folder"):
        interp.load(name)


def test_an_empty_name_is_not_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(save(tmp_path / "model.onnx").parent)
    with pytest.raises(interp.ModelError, match="path is empty"):
        interp.load("")


def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(interp.ModelError, match="not a regular file"):
        interp.load(tmp_path / "pipe")


def test_something_that_is_no_source():
    with pytest.raises(interp.ModelError, match="not a GraphProto"):
        interp.load(proto().graph)


def test_unknown_operators_are_listed_at_once():
    text = """g (float[1] x, bool c) => (float[1] y) {
        a = Frobnicate(x)
        b = Frobnicate(a)
        y = If(c) <then_branch = t () => (float[1] u) { u = com.microsoft.Nothing(b) },
                   else_branch = e () => (float[1] v) { v = Identity(b) }>
    }"""
    listed = r"Frobnicate \(2×\), com.microsoft::Nothing \(1×\)"
    with pytest.raises(interp.UnsupportedError, match=listed):
        interp.load(parse_model(text))


def test_external_data_is_read_beside_the_model(tmp_path):
    path = save_external(tmp_path / "model.onnx")
    assert_runs(path)
    with pytest.raises(interp.ModelError, match="must be loaded from its path"):
        interp.load(path.read_bytes())
    (tmp_path / "weights.bin").write_bytes(b"\0" * 10)
    with pytest.raises(interp.ModelError, match=r"needs 2048 bytes of weights\.bin, which has 10"):
        interp.load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(interp.ModelError, match=r"weights\.bin, which is missing"):
        interp.load(path)


def test_the_hub_gives_a_model_with_its_external_data(hub):
    save_external(hub.remote / "onnx" / "model.onnx")
    assert_runs("hf://owner/repo@v2/onnx/model.onnx")
    files = ["onnx/model.onnx", "onnx/weights.bin"]
    assert hub.requests == [("owner/repo", file, "v2") for file in files]


def test_a_warm_start_from_the_hub_fetches_all_files_and_parses_none(hub, monkeypatch):
    save_external(hub.remote / "model.onnx")
    assert_runs("hf://owner/repo/model.onnx")
    shutil.rmtree(hub.cache)
    monkeypatch.setattr("interp.converters.onnx.model.parse", lambda *_: pytest.fail("parsed"))
    assert_runs("hf://owner/repo/model.onnx")
    assert [file for _, file, _ in hub.requests] == ["model.onnx", "weights.bin"] * 2


def test_external_data_outside_the_folder_is_neither_fetched_nor_read(hub):
    path = save_external(hub.remote / "model.onnx")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(interp.ModelError, match="outside the model's folder"):
        interp.load("hf://owner/repo/model.onnx")
    assert hub.requests == [("owner/repo", "model.onnx", None)]


def test_a_failed_download_is_one_line(hub):
    with pytest.raises(interp.ModelError, match=r"fetch m\.onnx: 404 Client Error\. Entry Not"):
        interp.load("hf://owner/repo/m.onnx")


@pytest.mark.parametrize("address", ["hf://", "hf://owner", "hf://owner/repo", "hf://owner//file"])
def test_an_address_needs_an_owner_a_repository_and_a_file(hub, address):
    with pytest.raises(interp.ModelError, match="as hf://owner/repo/file"):
        interp.load(address)
    assert not hub.requests


def test_every_public_name_exists_and_is_documented():
    page = (Path(__file__).parents[1] / "docs" / "python.md").read_text(encoding="utf-8")
    assert set(interp.__all__) <= set(dir(interp))
    for name in interp.__all__:
        assert hasattr(interp, name)
        assert f"interp.{name}" in page or f"`{name}`" in page
