"""The ways to name a Paddle model, and what is said of files that are wrong."""

import json
import pickle
import shutil
from functools import cache

import huggingface_hub
import numpy as np
import pytest

import interp
from interp.converters.paddle.desc import SELECTED_ROWS, read_desc
from interp.converters.paddle.schema import message_class, parse
from tests.helpers import assert_close
from tests.paddle.archives import FORMATS, archive_path, read_archive


@cache
def recording(version, name="if-then-while", family="control"):
    return read_archive(archive_path(family, version))[name]


def assert_runs(source, version="2.6.2"):
    inputs, outputs = recording(version).runs[0]
    results = interp.load(source, optimize=False).run({x.name: x.array for x in inputs})
    assert_close(list(results.values()), [y.array for y in outputs])


@pytest.fixture(params=FORMATS, ids=FORMATS.values())
def version(request):
    return request.param


@pytest.fixture
def prefix(version, tmp_path):
    return recording(version).write_model(tmp_path)


@pytest.fixture
def program(version, prefix):
    return prefix.with_suffix(f".{FORMATS[version]}")


@pytest.fixture
def parameters(prefix):
    return prefix.with_suffix(".pdiparams")


def edited_desc(edit):
    proto = parse("Program", recording("2.6.2", "floats", "arithmetic").model["model.pdmodel"], "")
    edit(proto.blocks[0])
    return proto.SerializeToString()


def edited_pir(old, new):
    text = recording("3.3.1", "floats", "arithmetic").model["model.json"].decode()
    assert old in text
    return text.replace(old, new).encode()


def test_a_folder_either_file_or_the_prefix_names_a_model(version, prefix, program, parameters):
    (prefix.parent / "config.json").write_text('{"labels": []}')
    for source in (prefix.parent, program, parameters, prefix, str(prefix)):
        assert_runs(source, version)


def test_the_format_is_told_by_content(version, program):
    assert_runs(program.rename(program.with_suffix(".onnx")), version)


def test_a_prefix_may_hold_a_dot(version, program, parameters):
    for path in (program, parameters):
        path.rename(path.with_name(f"v2.0{path.suffix}"))
    assert_runs(program.with_name("v2.0"), version)
    assert_runs(program.parent, version)


def test_a_folder_of_two_models_asks_for_one(program):
    shutil.copy(program, program.with_stem("other"))
    with pytest.raises(interp.ModelError, match=r"several models, so name one: model\..*other\."):
        interp.load(program.parent)


def test_json_as_an_editor_saves_it(tmp_path):
    path = recording("3.3.1").write_model(tmp_path).with_suffix(".json")
    text = json.dumps(json.loads(path.read_text()), indent=2)
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text("\n" + text, encoding, newline="\r\n")
        assert_runs(tmp_path, "3.3.1")


@pytest.mark.parametrize("combined", [True, False])
def test_old_folders_in_both_layouts(combined, tmp_path):
    files = recording("2.6.2").model
    (tmp_path / "__model__").write_bytes(files["model.pdmodel"])
    if combined:
        (tmp_path / "__params__").write_bytes(files["model.pdiparams"])
        assert_runs(tmp_path / "__params__")
    else:
        weights = interp.load(recording("2.6.2").write_model(tmp_path)).source.weights
        for path in tmp_path.glob("model.*"):
            path.unlink()
        for weight in weights:
            header = message_class("Tensor")(
                dtype=5, dims=weight.constant.shape
            ).SerializeToString()
            record = bytes(16) + len(header).to_bytes(4, "little") + header
            (tmp_path / weight.name).write_bytes(record + weight.constant.tobytes())
    assert_runs(tmp_path)
    assert_runs(tmp_path / "__model__")


def test_an_old_folder_names_the_file_that_it_lacks(tmp_path):
    content = recording("2.6.2").model["model.pdmodel"]
    (tmp_path / "__model__").write_bytes(content)
    with pytest.raises(interp.ModelError, match=f"{read_desc(content).parameters[0]} is missing"):
        interp.load(tmp_path)


def test_the_hub_gives_a_program_with_its_parameters(version, program, tmp_path, monkeypatch):
    (local := tmp_path / "cache").mkdir()
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda repo, file, revision: shutil.copy(tmp_path / file, local),
    )
    assert_runs(f"hf://owner/repo/{program.name}", version)


def test_missing_parameters(program, parameters):
    parameters.unlink()
    with pytest.raises(interp.ModelError, match=r"parameter file .*model\.pdiparams is missing"):
        interp.load(program)


def test_parameters_cut_short_anywhere(program, parameters):
    content = parameters.read_bytes()
    for length in range(len(content)):
        parameters.write_bytes(content[:length])
        with pytest.raises(interp.ModelError, match=r"model\.pdiparams is (cut|too) short.*linear"):
            interp.load(program)


def test_parameters_of_another_model(version, program, parameters):
    own = parameters.read_bytes()
    parameters.write_bytes(recording(version, "lstm", "layers").model["model.pdiparams"])
    with pytest.raises(interp.ModelError, match=r"another model: .* must be float32\[3\], but"):
        interp.load(program)
    parameters.write_bytes(own * 2)
    with pytest.raises(interp.ModelError, match=f"another model: {len(own)} bytes are left"):
        interp.load(program)


def test_parameters_without_their_program(program, parameters):
    program.unlink()
    for source in (parameters, parameters.parent, parameters.with_suffix("")):
        with pytest.raises(interp.ModelError, match="their program is missing"):
            interp.load(source)


def test_bytes_cannot_bring_their_parameters(program):
    with pytest.raises(interp.ModelError, match="must be loaded from its path"):
        interp.load(program.read_bytes())


def test_a_pickle_is_never_opened(tmp_path, monkeypatch):
    (path := tmp_path / "model.pdparams").write_bytes(pickle.dumps({"w": np.ones(2)}))
    monkeypatch.setattr(pickle, "loads", None)
    for source in (path, tmp_path, tmp_path / "model"):
        with pytest.raises(interp.ModelError, match=r"never opens.*paddle\.jit\.save"):
            interp.load(source)


def test_a_program_cut_short(program):
    content = program.read_bytes()
    for length in range(20, len(content) // 2, 97):
        program.write_bytes(content[:length])
        with pytest.raises(interp.ModelError, match="cut short"):
            interp.load(program)


def test_json_after_a_comment_is_bad_json():
    with pytest.raises(interp.ModelError, match=r"not valid JSON.*line 1 column 1"):
        interp.load(b"// exported\n" + recording("3.3.1").model["model.json"])


def test_other_json_is_not_a_program(tmp_path):
    (tmp_path / "config.json").write_text('{"labels": []}')
    with pytest.raises(interp.ModelError, match="JSON, but not a Paddle program"):
        interp.load(tmp_path / "config.json")


def test_unknown_operators_are_named_together():
    def rename(block):
        for op in block.ops:
            op.type = {"scale": "warp", "elementwise_add": "weft"}.get(op.type, op.type)

    with pytest.raises(interp.UnsupportedError, match=r"warp \(7×\), weft \(1×\)"):
        interp.load(edited_desc(rename))
    with pytest.raises(interp.UnsupportedError, match=r"not know: weft \(1×\)"):
        interp.load(edited_pir('"1.add"', '"1.weft"'))


def test_selected_rows_are_refused_by_name():
    def add(block):
        block.variables.add(name="table@GRAD").type.kind = SELECTED_ROWS

    with pytest.raises(interp.UnsupportedError, match=r'selected-rows .* "table@GRAD"'):
        interp.load(edited_desc(add))
    with pytest.raises(interp.UnsupportedError, match=r'selected-rows .* "x0"'):
        interp.load(edited_pir("0.t_dtensor", "1.t_selected_rows"))


@pytest.mark.parametrize(("name", "value"), [("fuse_relu", True), ("novel", False)])
def test_an_attribute_that_may_matter_is_refused(name, value):
    def add(block):
        op = next(op for op in block.ops if op.type == "elementwise_add")
        op.attributes.add(name=name, kind=6, bool=value)

    with pytest.raises(interp.UnsupportedError, match=f"elementwise_add .* attribute {name}"):
        interp.load(edited_desc(add))


def test_each_value_of_a_reassigned_variable_has_a_name(tmp_path):
    def reuse(block):
        for op in block.ops:
            if op.type.startswith("elementwise"):
                op.outputs[0].variables[0] = "t"
            elif op.type == "scale":
                next(slot for slot in op.inputs if slot.name == "X").variables[0] = "t"

    model = interp.load(edited_desc(reuse), optimize=False)
    x, y = np.full((1, 1, 4), 7, np.float32), np.full((1, 1), 4, np.float32)
    results = model.run({"x0": x, "x1": y}, ["t@1", "t@2", "t"])
    assert [result.flat[0] for result in results.values()] == [11, 3, 3]
