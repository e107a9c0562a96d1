import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import interp
from interp.converters.onnx import external_files
from interp.support.mapping import COPIED_BYTES
from tests.helpers import assert_close, f32, i64, normal, parse_model, run_model

CODES = {name: code for name, code in TensorProto.DataType.items() if code}


def holding(tensor):
    proto = parse_model("g () => (y) { y = Identity(w) }")
    sparse = isinstance(tensor, onnx.SparseTensorProto)
    (proto.graph.sparse_initializer if sparse else proto.graph.initializer).append(tensor)
    return proto


def read(tensor):
    return interp.load(holding(tensor)).run({})["y"]


@pytest.mark.parametrize("shape", [(), (0, 2), (5,), (3, 3)])
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", CODES)
def test_every_dtype_in_raw_and_typed_fields(name, raw, shape):
    values = np.resize([1, -2, 0.5, 0, -1], shape)
    if name == "STRING":
        array = np.resize(np.array(["é", "", "a\0b"], object), shape)
    else:
        values = abs(values) if name.startswith("U") or "E8M0" in name else values
        values = values * (1 + 2j) if "COMPLEX" in name else values
        array = np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(CODES[name]))
    tensor = numpy_helper.from_array(array, "w")
    if not raw and name != "STRING":
        tensor = helper.make_tensor("w", CODES[name], shape, array.ravel())
    assert_close(read(tensor), numpy_helper.to_array(tensor), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [np.uint64, np.int64, np.uint32, np.int32, np.int8])
def test_extreme_integers_in_typed_fields(dtype):
    array = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    assert_close(read(helper.make_tensor("w", code, [2], array.tolist())), array)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "8 bytes, but its shape needs 12"),
        ({"dims": [3], "float_data": [1]}, "1 elements"),
        ({"dims": [2**40, 2**40]}, "impossible shape"),
        ({"dims": [-1]}, "impossible shape"),
        ({"data_type": 99}, "element type 99"),
    ],
)
def test_damaged_tensors(fields, message):
    with pytest.raises(interp.Error, match=f'"w" .*{message}'):
        read(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT} | fields))


def sparse(values, indices):
    parts = numpy_helper.from_array(values, "w"), numpy_helper.from_array(indices)
    return helper.make_sparse_tensor(*parts, [2, 2])


@pytest.mark.parametrize(
    ("values", "indices", "expected"),
    [
        (f32([5, 6]), [1, 2], f32([[0, 5], [6, 0]])),
        (i64([5, 6]), [[0, 1], [1, 0]], i64([[0, 5], [6, 0]])),
        (f32([]), [], f32([[0, 0], [0, 0]])),
        (np.array(["a"], object), [3], np.array([["", ""], ["", "a"]], object)),
    ],
)
def test_sparse_initializers(values, indices, expected):
    assert_close(read(sparse(values, i64(indices))), expected)


@pytest.mark.parametrize("indices", [i64([4]), i64([-1]), i64([[0, 2]]), i64([0, 1]), f32([0])])
def test_damaged_sparse_initializers(indices):
    with pytest.raises(interp.ModelError, match="damaged"):
        read(sparse(f32([1]), indices))


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ({"value_float": 2.0}, f32(2)),
        ({"value_ints": [1, 2]}, i64([1, 2])),
        ({"value_strings": ["a"]}, np.array(["a"], object)),
        ({"sparse_value": sparse(f32([7]), i64([0]))}, f32([[7, 0], [0, 0]])),
    ],
)
def test_constant_nodes(attribute, expected):
    proto = parse_model("g () => (y) {}")
    proto.graph.node.append(helper.make_node("Constant", [], ["y"], **attribute))
    assert_close(run_model(proto, {}), [expected])


WEIGHTS = normal(2, 3)


def external(location, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=WEIGHTS.shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def saved(folder, proto):
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("offset", [0, 3, 64])
def test_external_data_at_any_offset(tmp_path, offset):
    (tmp_path / "w.bin").write_bytes(bytes(offset) + WEIGHTS.tobytes() + b"more")
    path = saved(tmp_path, holding(external("w.bin", offset=offset)))
    assert_close(interp.load(path).run({})["y"], WEIGHTS)


def test_a_large_data_file_is_mapped_and_not_read(tmp_path):
    with (tmp_path / "w.bin").open("wb") as file:
        file.truncate(COPIED_BYTES + 1)
    source = interp.load(saved(tmp_path, holding(external("w.bin")))).source
    (file,) = source.files
    assert np.shares_memory(source.weights[0].constant, np.frombuffer(file.mapping, "u1"))


def test_a_model_and_its_data_may_be_links_into_another_folder(tmp_path):
    blob = saved(tmp_path / "blobs", holding(external("w.bin")))
    (tmp_path / "blobs/1f").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to(blob)
    (tmp_path / "snapshot/w.bin").symlink_to("../blobs/1f")
    assert_close(interp.load(tmp_path / "snapshot").run({})["y"], WEIGHTS)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("gone.bin", {}, "gone.bin, which is missing"),
        ("", {}, "missing"),
        ("empty.bin", {}, "needs 24 bytes of empty.bin, which has 0"),
        ("w.bin", {"offset": 4}, "needs 28 bytes"),
        ("w.bin", {"length": 20}, "20 bytes, but its shape needs 24"),
        ("w.bin", {"offset": "x"}, '"w"'),
        ("../w.bin", {}, "outside the model's folder"),
        ("{}/w.bin", {}, "outside the model's folder"),
    ],
)
def test_external_data_that_cannot_be_used(tmp_path, location, entries, message):
    path = saved(tmp_path / "inner", holding(external(location.format(tmp_path), **entries)))
    for folder in (tmp_path, path.parent):
        (folder / "w.bin").write_bytes(WEIGHTS.tobytes())
    (path.parent / "empty.bin").touch()
    with pytest.raises(interp.ModelError, match=message):
        interp.load(path)


def test_external_data_needs_a_path():
    with pytest.raises(interp.ModelError, match="loaded from its path"):
        read(external("w.bin"))


def test_every_external_file_is_listed_for_download(tmp_path):
    proto = holding(external("a"))
    proto.graph.initializer.append(external("../outside"))
    proto.graph.sparse_initializer.add().values.CopyFrom(external("b"))
    proto.functions.add().node.append(helper.make_node("Constant", [], ["c"], value=external("c")))
    branch = helper.make_graph([], "branch", [], [], [external("d")])
    proto.graph.node.append(helper.make_node("If", ["c"], ["z"], then_branch=branch))
    assert external_files(saved(tmp_path, proto)) == ["a", "b", "c", "d"]
