"""Whatever a stored program depends on, a change of it is seen."""

import os
from dataclasses import replace

import numpy as np
import pytest

import interp
from interp.backends.cpu import backend as cpu_backend
from interp.cache import keys
from interp.formats.folder import ModelFolder
from interp.ops import registry
from tests.cache.models import IDS, expected, lookup_model, weights
from tests.cpu.sketch import text_model
from tests.helpers import f32
from tests.paddle.archives import archive_path, read_archive

source_digest = keys._source_digest.__wrapped__


def _patch(path, old, new):
    """Change some bytes in place, and leave the file's name, size and times as they were."""
    status, contents = path.stat(), path.read_bytes()
    with path.open("r+b") as file:
        file.seek(contents.index(old.tobytes()))
        file.write(new.tobytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _with_one_change(name):
    changed = weights()[name]
    changed[(17,) * changed.ndim] += 1
    return changed


@pytest.fixture(params=["inline", "copied", "mapped"])
def holder(request, bench, monkeypatch):
    """The file that holds the weights."""
    if request.param == "mapped":
        monkeypatch.setattr("interp.support.mapping.COPIED_BYTES", 0)
    saved = interp.load(bench.path).save(bench.path, external_data=request.param != "inline")
    return saved.data_file or saved.file


@pytest.mark.parametrize("name", ["table", "w"])
def test_one_changed_weight_in_a_file_of_the_same_size_and_time(bench, holder, name):
    bench.check(is_warm=False)
    _patch(holder, weights()[name], changed := _with_one_change(name))
    assert not np.array_equal(expected(), expected(**{name: changed}))
    bench.check(is_warm=False, **{name: changed})
    bench.check(is_warm=True, **{name: changed})
    _patch(holder, changed, weights()[name])
    bench.check(is_warm=True)


def test_a_write_through_a_mapping_which_no_time_shows(bench, holder):
    offset = holder.read_bytes().index(weights()["w"].tobytes())
    w = np.memmap(holder, np.float32, "r+", offset, weights()["w"].shape)
    for _ in range(2):  # The second write finds its page dirty already.
        w[17, 17] += 1
        bench.check(is_warm=False, w=np.array(w))


def test_the_same_graph_with_the_weights_in_another_folder(bench, tmp_path):
    (other := tmp_path / "other").mkdir()
    interp.load(lookup_model(**weights(1))).save(other / "m.onnx", external_data=True)
    interp.load(lookup_model()).save(bench.path, external_data=True)
    bench.check(is_warm=False)
    w, table, _ = (weights(1)[name] for name in ("w", "table", "b"))
    np.testing.assert_array_equal(bench.start(folder=other)["y"], expected(table=table, w=w))


def test_a_stored_graph_needs_its_weights_file_where_a_new_one_would(bench, tmp_path):
    (tmp_path / "model").mkdir()
    bench.path = tmp_path / "model" / "m.onnx"
    data = interp.load(lookup_model()).save(bench.path, external_data=True).data_file
    bench.check(is_warm=False)
    outside = data.rename(tmp_path / "outside")
    with pytest.raises(interp.ModelError, match="is missing"):
        bench.start()
    data.symlink_to(outside)
    with pytest.raises(interp.ModelError, match="leads outside"):
        bench.start()


def test_paddles_parameters(bench, tmp_path):
    recording = read_archive(archive_path("control", "2.6.2"))["if-then-while"]
    bench.path = recording.write_model(tmp_path)
    feeds = {x.name: x.array for x in recording.runs[0][0]}
    before = bench.start(feeds)
    for weight in interp.load(bench.path).source.weights:
        _patch(bench.path.with_suffix(".pdiparams"), weight.constant, weight.constant / 2)
    after, right = bench.start(feeds), bench.start(feeds, optimize=False)
    for name, result in after.items():
        np.testing.assert_allclose(result, right[name], rtol=1e-5)
    assert any(not np.allclose(before[name], right[name]) for name in right)


def test_a_file_that_changes_between_its_check_and_its_reading(bench, monkeypatch):
    read_model = ModelFolder.read_model

    def reading_another(folder, file):
        bench.save(lookup_model(**weights(1)))
        contents = read_model(folder, file)
        bench.save(lookup_model())
        return contents

    with monkeypatch.context() as patch:
        patch.setattr(ModelFolder, "read_model", reading_another)
        bench.check(is_warm=False, **weights(1))
    bench.check(is_warm=False)


def test_a_mapped_file_that_changes_unseen_under_a_model_spoils_no_entry(bench, monkeypatch):
    monkeypatch.setattr("interp.support.mapping.COPIED_BYTES", 0)
    data = interp.load(bench.path).save(bench.path, external_data=True).data_file
    model = interp.load(bench.path)
    model.run(IDS, ["e"])
    _patch(data, weights()["w"], _with_one_change("w"))
    model.run(IDS)
    _patch(data, _with_one_change("w"), weights()["w"])
    bench.check(is_warm=False)


@pytest.mark.parametrize("shapes", [None, lambda x: x], ids=["tensors", "arrays"])
def test_a_plugin_whose_code_is_the_same_but_not_what_that_reads(bench, monkeypatch, shapes):
    monkeypatch.setattr(registry, "_custom", {})
    factor = [2.0]
    interp.custom_op("example::Scale", shapes=shapes)(lambda x: x * factor[0])
    proto = text_model("float[n] x", "c = example.Scale(one); y = Add(x, c)", one=1.0)
    proto.opset_import.add(domain="example", version=1)
    bench.save(proto)
    for factor[0] in (2.0, 3.0):
        assert bench.start({"x": f32([1])})["y"].tolist() == [1 + factor[0]]


def test_a_plugin_that_the_model_does_not_use_leaves_it_stored(bench, monkeypatch):
    monkeypatch.setattr(registry, "_custom", {})
    bench.check(is_warm=False)
    interp.custom_op("example::Twice")(lambda x: x * 2)
    bench.check(is_warm=False)
    bench.check(is_warm=True)


def test_other_options(bench):
    choices = [{"threads": 1}, {"threads": 3}, {"threads": 3, "precision": "bfloat16"}]
    for is_warm in (False, True):
        for options in choices:
            fresh = interp.load(lookup_model(), **options).run(IDS)["y"]
            np.testing.assert_array_equal(bench.start(**options)["y"], fresh)
            assert bench.planned == 0 if is_warm else bench.planned > 0 or options != choices[0]
    assert len(bench.files("programs/*-0.*")) == len(choices)


def test_a_lower_limit(bench, monkeypatch):
    bench.check(is_warm=False)
    bench.save(lookup_model(**weights(1)))
    loaded = interp.load(bench.path)
    monkeypatch.setenv("INTERP_MAX_NODES", "2")
    loaded.run(IDS)
    with pytest.raises(interp.ModelError, match="INTERP_MAX_NODES"):
        bench.start()
    bench.save(lookup_model())
    with pytest.raises(interp.ModelError, match="INTERP_MAX_NODES"):
        bench.start()


def test_another_instruction_set(bench, monkeypatch):
    bench.check(is_warm=False)
    monkeypatch.setenv("INTERP_CPU", "portable")
    bench.check(is_warm=False)
    bench.check(is_warm=True)


def test_a_processor_with_other_caches(bench, monkeypatch):
    bench.check(is_warm=False)
    target = cpu_backend.CpuTarget
    monkeypatch.setattr(
        cpu_backend, "CpuTarget", lambda *x: replace(target(*x), cache_bytes=1 << 17)
    )
    bench.check(is_warm=False)


@pytest.mark.parametrize("version", ["interp.__version__", "numpy.__version__"])
def test_another_version(bench, monkeypatch, version):
    bench.check(is_warm=False)
    monkeypatch.setattr(version, "9.9")
    bench.check(is_warm=False)


def test_other_code_under_the_same_version(bench, monkeypatch, tmp_path):
    (tmp_path / "code" / "passes").mkdir(parents=True)
    monkeypatch.setattr(interp, "__path__", [*interp.__path__, str(tmp_path / "code")])
    monkeypatch.setattr(keys, "_source_digest", source_digest)
    for text, is_warm in ("a = 1", False), ("a = 2", False), ("a = 1", True):
        (tmp_path / "code" / "passes" / "rule.py").write_text(text)
        bench.check(is_warm=is_warm)


def test_two_caches_share_no_digest(bench, monkeypatch, tmp_path):
    bench.check(is_warm=False)
    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path / "second"))
    bench.check(is_warm=False)
    names = {path.name for path in (tmp_path / "second").glob("[pw]*/*")}
    assert names.intersection(path.name for path in bench.files()) == {"seed"}
