"""A model reads nothing outside its folder, whatever its file says and whatever links lie there."""

import os
import resource

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import interp
from interp.converters.paddle.schema import parse
from interp.formats import folder as folders
from tests.helpers import assert_close, normal, parse_model
from tests.paddle.archives import archive_path, read_archive

W = normal(2, 3)


def onnx_naming(*locations, dims=W.shape, **entries):
    names = [f"w{index}" for index in range(len(locations))]
    proto = parse_model(f"g () => (y) {{ y = Max({', '.join(names)}) }}")
    for name, location in zip(names, locations, strict=True):
        tensor = proto.graph.initializer.add(name=name, data_type=TensorProto.FLOAT, dims=dims)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": location, **entries}.items():
            tensor.external_data.add(key=key, value=str(value))
    return proto.SerializeToString()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


class Onnx:
    name, data_name = "model.onnx", "w.bin"
    model, data = onnx_naming("w.bin"), W.tobytes()
    feeds, expected = {}, [W]


class Paddle:
    def __init__(self, version, name):
        recording = read_archive(archive_path("control", version))["if-then-while"]
        self.name, self.data_name = name, "model.pdiparams"
        self.model, self.data = recording.model[name], recording.model[self.data_name]
        inputs, outputs = recording.runs[0]
        self.feeds, self.expected = {x.name: x.array for x in inputs}, [y.array for y in outputs]


PDMODEL = Paddle("2.6.2", "model.pdmodel")


@pytest.fixture(params=[Onnx, PDMODEL, Paddle("3.3.1", "model.json")], ids=lambda kind: kind.name)
def kind(request):
    return request.param


def assert_runs(kind, source, **options):
    results = interp.load(source, optimize=False, **options).run(kind.feeds)
    assert_close(list(results.values()), kind.expected)


@pytest.mark.parametrize("outside", ["secret", "model-sibling/secret"])
@pytest.mark.parametrize("hops", [1, 2])
def test_a_link_that_leads_out_is_refused(kind, outside, hops, tmp_path):
    model, target = write(tmp_path / "model" / kind.name, kind.model), tmp_path / outside
    write(target, kind.data)
    link(
        model.with_name(kind.data_name),
        link(model.with_name("hop"), target) if hops == 2 else target,
    )
    for source, folder in ((model, None), (kind.model, model.parent)):
        with pytest.raises(interp.ModelError, match="outside the model's folder, through a link"):
            interp.load(source, folder=folder)


def test_a_linked_folder_that_leads_out_is_refused(tmp_path):
    link(tmp_path / "model/weights", write(tmp_path / "other/w.bin", Onnx.data).parent)
    with pytest.raises(interp.ModelError, match="through a link"):
        interp.load(write(tmp_path / "model/m.onnx", onnx_naming("weights/w.bin")))


def test_a_link_may_end_inside_the_folder_which_may_itself_be_a_link(kind, tmp_path):
    write(tmp_path / "real" / kind.name, kind.model)
    link(tmp_path / "real" / kind.data_name, write(tmp_path / "real/deep/data", kind.data))
    assert_runs(kind, link(tmp_path / "alias", "real") / kind.name)


def test_a_link_may_end_where_the_model_file_resolves_to(kind, tmp_path):
    link(tmp_path / "view" / kind.data_name, write(tmp_path / "store/2", kind.data))
    assert_runs(kind, link(tmp_path / "view" / kind.name, write(tmp_path / "store/1", kind.model)))


@pytest.mark.parametrize("shared", ["", "model", "data", "model data"])
def test_the_hugging_face_cache_with_and_without_its_shared_store(kind, shared, tmp_path):
    repository = tmp_path / "models--owner--repo"
    snapshot, marker = (
        repository / "snapshots/abc/onnx",
        tmp_path / "blobs/.huggingface-shared-blobs",
    )
    write(marker, b"1")
    for role, name, content in (
        ("model", kind.name, kind.model),
        ("data", kind.data_name, kind.data),
    ):
        blob = repository / "blobs" / role
        if role in shared:
            link(blob, write(tmp_path / "blobs" / role[:2] / role, content))
        else:
            write(blob, content)
        link(snapshot / name, f"../../../blobs/{role}")
    assert_runs(kind, snapshot / kind.name)
    if "data" in shared:
        marker.unlink()
        with pytest.raises(interp.ModelError, match="through a link"):
            interp.load(snapshot / kind.name)


@pytest.mark.parametrize("name", ["../w", "a/../../w", "{}/w", "..\\w", "C:\\w", "w\0"])
def test_a_name_that_is_absolute_or_climbs_out_is_refused(name, tmp_path):
    write(tmp_path / "w", Onnx.data)
    (folder := tmp_path / "model").mkdir()
    program = parse("Program", PDMODEL.model, "")
    for variable in program.blocks[0].variables:
        if variable.persistable and variable.type.HasField("dense"):
            variable.name = name.format(tmp_path)
    for content in (onnx_naming(name.format(tmp_path)), program.SerializeToString()):
        with pytest.raises(interp.ModelError, match="is outside the model's folder"):
            interp.load(content, folder=folder)


@pytest.mark.parametrize(
    ("make", "problem"),
    [(os.mkfifo, "regular"), (os.mkdir, "regular"), (lambda p: p.symlink_to(p.name), "missing")],
)
def test_what_is_no_file_is_refused_and_not_waited_for(kind, make, problem, tmp_path):
    make(tmp_path / kind.data_name)
    with pytest.raises(interp.ModelError, match=problem):
        interp.load(write(tmp_path / kind.name, kind.model))


def test_bytes_need_a_folder_and_never_take_the_current_one(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / kind.data_name, kind.data).parent)
    with pytest.raises(interp.ModelError, match="folder="):
        interp.load(kind.model)
    assert_runs(kind, kind.model, folder=tmp_path)
    assert_runs(kind, write(tmp_path / "apart" / kind.name, kind.model), folder=str(tmp_path))


def test_a_proto_takes_a_folder_too(tmp_path):
    write(tmp_path / "w.bin", Onnx.data)
    assert_runs(Onnx, onnx.load_from_string(Onnx.model), folder=tmp_path)


@pytest.mark.parametrize("folder", [3, "", "nowhere", "a\0", b"."])
def test_a_folder_that_is_none(folder):
    with pytest.raises(interp.ModelError, match="folder must name"):
        interp.load(Onnx.model, folder=folder)


@pytest.mark.parametrize(
    "entries",
    [
        *({"offset": n} for n in (-8, 9, 2**63, 2**64, "9" * 5000, "1e1", "0x0")),
        *({"length": n} for n in (-24, 0, 28, 2**64 + 24)),
        {"offset": 2**64 - 24, "length": 48},
        *({"dims": dims} for dims in ([2**62, 4], [2**32, 2**32, 6], [-2, -3], [0, 2**62, 2**62])),
    ],
    ids=lambda entries: str(entries)[:40],
)
def test_offsets_lengths_and_dims_must_agree_without_wrapping(entries, tmp_path):
    write(tmp_path / "w.bin", bytes(32))
    with pytest.raises(interp.ModelError, match='"w0"'):
        interp.load(onnx_naming("w.bin", **entries), folder=tmp_path)


def test_a_model_may_have_more_files_than_the_process_has_descriptors(tmp_path):
    names = [write(tmp_path / str(n), (W + n).tobytes()).name for n in range(300)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        model = interp.load(onnx_naming(*names), folder=tmp_path, optimize=False)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_close(model.run({})["y"], W + 299)


def test_the_unaligned_tensors_of_a_large_file_are_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_LARGE_FILE", 1)
    recording = read_archive(archive_path("control", "2.6.2"))["if-then-while"]
    model = interp.load(recording.write_model(tmp_path))
    assert not all(weight.constant.flags.aligned for weight in model.source.weights)
    assert_close(list(model.run(PDMODEL.feeds).values()), PDMODEL.expected)


@pytest.mark.parametrize("make", ["link", "dangling link", "hard link", "pipe"])
def test_saving_never_writes_through_what_lies_under_the_name_of_its_data(make, tmp_path):
    victim, data = write(tmp_path / "victim", b"precious"), tmp_path / "out/m.onnx.data"
    path = write(data.with_name("m.onnx"), onnx_naming(data.name))
    {
        "link": lambda: data.symlink_to(victim),
        "dangling link": lambda: data.symlink_to(tmp_path / "new"),
        "hard link": lambda: data.hardlink_to(victim),
        "pipe": lambda: os.mkfifo(data),
    }[make]()
    w = np.ones(1000, np.float32)
    saved = interp.load(parse_model("g () => (y) { y = Neg(w) }", w=w)).save(
        path, external_data=True
    )
    assert saved.data_file.parent == path.parent
    assert victim.read_bytes() == b"precious"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["out", "victim"]
    assert_close(interp.load(path, optimize=False).run({})["y"], -w)


def test_saving_names_its_own_data_file_whatever_the_original_was_called(tmp_path):
    write(tmp_path / "in/deep/w.bin", bytes(4000))
    model = interp.load(onnx_naming("deep/w.bin", dims=[1000]), folder=tmp_path / "in")
    model.save(tmp_path / "m.onnx", external_data=True)
    (tensor,) = onnx.load(tmp_path / "m.onnx", load_external_data=False).graph.initializer
    assert {e.key: e.value for e in tensor.external_data}["location"] == "m.onnx.data"
