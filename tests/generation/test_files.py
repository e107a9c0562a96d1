"""Finding a language model's files, and refusing what cannot generate."""

import json

import pytest

import interp
from tests.generation.decoders import (
    builder_folder,
    expected_tokens,
    optimum_folder,
    parrot_folder,
    save,
    write_json,
)
from tests.helpers import parse_model

PROMPT = [5, 17, 3]
IDS, LOGITS = "int64[b, n] input_ids", "float[b, n, 9] logits"


def assert_generates(source, **kind):
    generator = interp.Generator(source)
    assert generator.context_length
    assert list(generator.tokens(PROMPT, 3)) == expected_tokens(PROMPT, 3, **kind)


def test_a_file_chooses_among_a_folders_models(tmp_path):
    optimum_folder(tmp_path, "onnx/model_q4.onnx", positions=False)
    assert_generates(tmp_path, positions=False)
    optimum_folder(tmp_path, "onnx/model_int8.onnx")
    with pytest.raises(interp.ModelError, match=r"name one:\n.*model_int8\.onnx\n.*model_q4\.onnx"):
        interp.Generator(tmp_path)
    optimum_folder(tmp_path, "onnx/model.onnx")
    assert_generates(tmp_path)
    assert_generates(str(tmp_path / "onnx"))
    assert_generates(tmp_path / "onnx" / "model_q4.onnx", positions=False)


def test_the_other_files_are_sought_up_to_the_folder_that_was_named(tmp_path):
    optimum_folder(tmp_path, "cpu/int4/weights.onnx", config={"eos_token_id": [99.0]})
    assert interp.Generator(tmp_path).stop_tokens == (99,)
    assert interp.Generator(tmp_path / "cpu").stop_tokens == ()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (".", r"holds no ONNX file\. Export one.*\n  optimum-cli export onnx"),
        ("nothing", "no such file or folder$"),
        ("owner/repo", "on the Hub, it is hf://owner/repo"),
        ("", "path is empty"),
        ("a\0b", "no such file"),
        (b"bytes", "not a bytes"),
        ("hf://owner", "as hf://owner/repo$"),
        ("hf://owner/repo/../other", "as hf://owner/repo$"),
    ],
)
def test_a_source_that_is_no_model(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(interp.ModelError, match=message):
        interp.Generator(source)


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("config.json", {"is_encoder_decoder": True}),
        ("genai_config.json", {"model": {"encoder": {}, "decoder": {"filename": "model.onnx"}}}),
        ("encoder_model.onnx", {}),
    ],
)
def test_an_encoder_decoder_is_refused(tmp_path, name, document):
    write_json(optimum_folder(tmp_path) / name, document)
    with pytest.raises(interp.UnsupportedError, match="is an encoder-decoder model"):
        interp.Generator(tmp_path)


@pytest.mark.parametrize(
    ("inputs", "output", "message"),
    [
        ("float[b, 3] image", LOGITS, 'no input "input_ids", only image'),
        ("float[b, n] input_ids", LOGITS, "and not integers"),
        (IDS, "float[b, n, 9] last_hidden_state", 'no output "logits"'),
        (IDS, "float[b, 2] logits", r"and not \[batch, tokens, vocabulary\]"),
        (f"{IDS}, float[b, m, 8] encoder_hidden_states", LOGITS, "encoder-decoder"),
        (f"{IDS}, float[b] mood", LOGITS, "has no value for: mood"),
        ("int64[1, 128] input_ids", LOGITS, "export it with dynamic axes"),
    ],
)
def test_a_graph_that_is_no_decoder(tmp_path, inputs, output, message):
    body = f"{output.split()[-1]} = Cast<to=1>({inputs.split()[-1]})"
    save(parse_model(f"g ({inputs}) => ({output}) {{ {body} }}"), tmp_path / "model.onnx")
    with pytest.raises(interp.UnsupportedError, match=message):
        interp.Generator(tmp_path)


def test_a_masked_language_model_is_refused(tmp_path):
    optimum_folder(tmp_path, cache=False, config={"architectures": ["BertForMaskedLM"]})
    with pytest.raises(interp.UnsupportedError, match="it is a BertForMaskedLM"):
        interp.Generator(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", b"", "is not valid JSON"),
        ("config.json", b'{"a": 1,}', "line 1 column"),
        ("config.json", b"[" * 100_000, "is not valid JSON"),
        ("config.json", b"[]", "must hold a JSON object"),
        ("config.json", "{}".encode("utf-16"), "save it as UTF-8"),
        ("config.json", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("config.json", b'{"n_positions": "9"}', "n_positions must be a whole number, but is '9'"),
        ("generation_config.json", b'{"eos_token_id": ["a"]}', "eos_token_id must be whole"),
        ("generation_config.json", b'{"top_p": 7}', "top_p must be"),
        ("genai_config.json", b"{}", r"model\.decoder is missing"),
        ("genai_config.json", b'{"model": {"decoder": []}}', r"model\.decoder must be an object"),
        ("genai_config.json", b'{"model": {"decoder": {"filename": "../m"}}}', "outside its"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_config_is_named(tmp_path, name, content, message):
    (optimum_folder(tmp_path) / name).write_bytes(content)
    with pytest.raises(interp.ModelError, match=f"{name}: .*{message}"):
        interp.Generator(tmp_path)


def test_files_may_be_saved_as_windows_does(tmp_path):
    for path in parrot_folder(tmp_path).glob("*.json"):
        text = json.dumps(json.loads(path.read_bytes()), indent=1, ensure_ascii=False)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert "".join(interp.Generator(tmp_path).text([{"role": "user", "content": "a"}])) == "Hi!"


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("", {"config.json", "onnx/model.onnx"}),
        ("@v2/onnx/", {"config.json", "onnx/model.onnx"}),
        ("/onnx/model_q4.onnx", {"config.json", "onnx/model_q4.onnx"}),
        (
            "/cpu/int4",
            {f"cpu/int4/{n}" for n in ("genai_config.json", "decoder.onnx", "decoder.onnx.data")},
        ),
    ],
)
def test_the_hub_gives_only_what_is_needed_and_then_is_not_needed(hub, path, files):
    for file in ("onnx/model.onnx", "onnx/model_q4.onnx"):
        optimum_folder(hub.remote, file, positions=False)
    builder_folder(hub.remote / "cpu" / "int4")
    (hub.remote / "model.safetensors").touch()
    assert_generates(f"hf://owner/repo{path}", positions=False)
    assert hub.fetched == files
    hub.is_online = False
    assert_generates(f"hf://owner/repo{path}", positions=False)


def test_a_model_that_gave_tokens_online_chats_offline(hub):
    parrot_folder(hub.remote)
    interp.Generator("hf://owner/repo")
    hub.is_online = False
    messages = [{"role": "user", "content": "a"}]
    assert "".join(interp.Generator("hf://owner/repo").text(messages)) == "Hi!"
    for address in ("hf://owner/other", "hf://owner/repo/other.onnx"):
        with pytest.raises(interp.ModelError, match="cannot list its files: the network is down"):
            interp.Generator(address)


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        (["model.safetensors"], "", "(?s)holds no ONNX file.*--model owner/repo FOLDER"),
        (["a/model.onnx", "b/model.onnx"], "", "name one:\n  hf://owner/repo/a/model.onnx\n"),
        (["onnx/encoder_model.onnx", "onnx/decoder_model.onnx"], "", "encoder-decoder"),
        (["model.onnx"], "/onnx", "has no such file or folder"),
    ],
)
def test_nothing_is_fetched_from_a_repository_that_will_not_do(hub, files, path, message):
    for file in files:
        write_json(hub.remote / file, {})
    with pytest.raises(interp.Error, match=message):
        interp.Generator(f"hf://owner/repo{path}")
    assert not hub.fetched


def test_an_encoder_decoder_without_onnx_files_is_not_told_to_export(tmp_path):
    write_json(tmp_path / "config.json", {"is_encoder_decoder": True})
    with pytest.raises(interp.UnsupportedError, match="encoder-decoder"):
        interp.Generator(tmp_path)
