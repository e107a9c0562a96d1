"""How `Model.save` stores weights, and what it does to the files around."""

import shutil
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import interp
from interp.converters.onnx.types import DTYPE_NAMES
from interp.converters.onnx.writing import model as writing
from interp.converters.onnx.writing import tensors
from interp.ir.dtypes import dtype_named
from tests.helpers import assert_close, normal, parse_model
from tests.saving import checked_save

A, B, X = normal(20, 30), normal(30, 17), normal(2, 20)


@pytest.fixture
def model():
    text = "g (float[n, 20] x) => (float[n, 17] y) { t = MatMul(x, a) y = MatMul(t, b) }"
    return interp.load(parse_model(text, a=A, b=B), optimize=False)


def assert_works(model):
    model = model if isinstance(model, interp.Model) else interp.load(model, optimize=False)
    assert_close(model.run({"x": X})["y"], X @ A @ B)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("external_data", [False, True])
@pytest.mark.parametrize("name", DTYPE_NAMES.values())
def test_every_dtype_is_stored_exactly(name, external_data, tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "_CHUNK", 1024)
    numbers = np.random.default_rng(0).integers(-1, 3, (3, 1501))
    array = (numbers.astype(str) if name == "string" else numbers).astype(dtype_named(name))
    stored = numpy_helper.from_array(array, "w")
    graph = helper.make_graph([], "g", [], [helper.make_empty_tensor_value_info("w")], [stored])
    saved = checked_save(
        interp.load(helper.make_model(graph)), tmp_path, external_data=external_data
    )
    (found,) = saved.graph.initializer
    assert (found.data_type, found.dims) == (stored.data_type, stored.dims)
    assert (found.raw_data, found.string_data) == (stored.raw_data, stored.string_data)


def test_large_weights_go_to_aligned_places_beside_the_model(model, tmp_path, monkeypatch):
    assert model.save(tmp_path / "small.onnx").data_file is None
    monkeypatch.setattr(writing, "_LARGE", A.nbytes)
    assert model.save(tmp_path / "m.onnx").data_file == tmp_path / "m.onnx.data"
    weights = onnx.load(tmp_path / "m.onnx", load_external_data=False).graph.initializer
    assert [[entry.value for entry in weight.external_data] for weight in weights] == [
        ["m.onnx.data", "0", str(A.nbytes)],
        ["m.onnx.data", "4096", str(B.nbytes)],
    ]
    assert_works(tmp_path / "m.onnx")


def test_external_weights_are_not_copied_whole(tmp_path):
    weight = np.zeros(1 << 23, np.float32)
    model = interp.load(parse_model("g () => (float[n] w) {}", w=weight))
    model.save(tmp_path / "m.onnx", external_data=True)
    tracemalloc.start()
    model.save(tmp_path / "m.onnx", external_data=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < weight.nbytes / 3


def test_too_much_for_one_file_is_refused(model, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_MAX_INLINE", 100)
    with pytest.raises(interp.UnsupportedError, match="needs 4,440 bytes in one ONNX file"):
        model.save(tmp_path / "m.onnx", external_data=False)
    assert names(tmp_path) == []


def test_a_model_is_saved_over_the_weights_that_it_maps(model, tmp_path):
    mapped = interp.load(model.save(tmp_path / "m.onnx", external_data=True).file, optimize=False)
    mapped.save(tmp_path / "m.onnx", external_data=True)
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]
    assert_works(mapped)
    assert_works(tmp_path / "m.onnx")


@pytest.mark.parametrize("keep", [shutil.copy, shutil.move])
def test_the_weights_of_another_model_are_left_alone(keep, model, tmp_path):
    keep(model.save(tmp_path / "m.onnx", external_data=True).file, tmp_path / "backup.onnx")
    other = interp.load(parse_model("g () => (float[n, m] w) {}", w=B))
    assert other.save(tmp_path / "m.onnx", external_data=True).data_file.name == "m.onnx.1.data"
    assert_works(tmp_path / "backup.onnx")


def test_an_interrupted_save_leaves_the_old_files(model, tmp_path, monkeypatch):
    def write_half(array):
        yield b"half"
        raise KeyboardInterrupt

    model.save(tmp_path / "m.onnx", external_data=True)
    monkeypatch.setattr(tensors, "_encoded", write_half)
    with pytest.raises(KeyboardInterrupt):
        model.save(tmp_path / "m.onnx", external_data=True)
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]
    assert_works(tmp_path / "m.onnx")
