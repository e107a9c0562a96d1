"""Real language models, against transformers and ONNX Runtime."""

import json
import subprocess

import numpy as np
import pytest

import interp
from benchmarks.engines import load_onnxruntime
from benchmarks.language.binding import RUNTIMES, BoundDecoder
from models.agreement import TOLERANCE, relative_error
from models.catalogue import DISTILGPT2, GPT2, LANGUAGE_MODELS, SMOLLM2
from models.language import ANSWER, QUESTION, checkpoint, prose
from tests.models.test_command_line import COMMAND

pytestmark = pytest.mark.models


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def greedy_on_transformers(repo, prompt, count):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(checkpoint(repo), dtype=torch.float32)
    model.generation_config.eos_token_id = None
    (tokens,) = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return tokens[len(prompt) :].tolist()


@pytest.mark.parametrize(
    ("name", "repo"),
    [
        ("smollm2-fp32", SMOLLM2),
        ("distilgpt2-folder", DISTILGPT2),
        slow("smollm2-optimum", SMOLLM2),
        slow("gpt2-optimum", GPT2),
    ],
)
def test_greedy_decoding_in_float32_gives_transformers_tokens(name, repo):
    from tokenizers import Tokenizer

    folder = LANGUAGE_MODELS[name].path()
    opening = "The lighthouse had been dark for eleven years when a letter came. It said that"
    prompt = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(opening).ids
    expected = greedy_on_transformers(repo, prompt, 100)
    assert len(set(expected)) > 10, "a model that repeats itself would hide a fault"
    tokens = interp.Generator(folder).tokens(prompt, max_tokens=100, temperature=0, stop_tokens=())
    assert list(tokens) == expected


def empty_cache(folder, model):
    """The builder leaves the size of a head open, and gives it in its configuration."""

    def head_size(dim):
        if isinstance(dim, int):
            return dim
        config = json.loads((folder / "genai_config.json").read_bytes())
        return config["model"]["decoder"]["head_size"]

    return {
        info.name: np.zeros((1, info.shape[1], 0, head_size(info.shape[3])), np.float32)
        for info in model.inputs
        if info.name.startswith("past_key_values.")
    }


def carrying_the_cache(run):
    """Wrap a pure `run` so that it acts as a stream's."""
    cache = {}

    def step(feeds):
        outputs = run(cache | feeds)
        cache.update(
            (name.replace("present", "past_key_values"), array)
            for name, array in outputs.items()
            if name.startswith("present.")
        )
        return outputs

    return step


def losses(step, ids, chunk, cache, input_names):
    """Minus the log probability of each token but the first, fed `chunk` tokens at a time."""
    for start in range(0, len(ids) - 1, chunk):
        end = min(start + chunk, len(ids) - 1)
        feeds = {
            "input_ids": ids[None, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        feeds = {name: array for name, array in feeds.items() if name in input_names}
        (logits,) = step(feeds if start else feeds | cache)["logits"]
        logits = logits - logits.max(axis=1, keepdims=True)
        actual = logits[np.arange(end - start), ids[start + 1 : end + 1]]
        yield from np.log(np.exp(logits).sum(axis=1)) - actual


@pytest.mark.parametrize(
    ("name", "windows", "length", "chunk"),
    [
        ("smollm2-int4", 1, 3000, 200),
        slow("smollm2-int4", 4, 500, 1),
        slow("granite-int4", 1, 3000, 200),
        slow("gpt2-int4", 3, 1000, 200),
    ],
)
def test_perplexity_in_4_bits_is_within_1_percent_of_onnxruntimes(name, windows, length, chunk):
    folder = LANGUAGE_MODELS[name].path()
    model = interp.load(folder / "model.onnx")
    text = np.array(prose(folder, windows * length)).reshape(windows, length)
    options = chunk, empty_cache(folder, model), {info.name for info in model.inputs}

    def perplexity(step):
        return np.exp(np.mean([list(losses(step, ids, *options)) for ids in text], dtype=float))

    expected = perplexity(carrying_the_cache(load_onnxruntime(folder / "model.onnx", threads=1)))
    assert expected < 100, "the model must make sense of the text"
    actual = perplexity(model.stream(state={"past_key_values.*": "present.*"}).run)
    assert actual == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    "name", ["smollm2-int4", "smollm2-fp32", slow("granite-int4"), slow("smollm2-optimum")]
)
def test_the_command_answers_a_question(name):
    command = [COMMAND, "generate", LANGUAGE_MODELS[name].path(), QUESTION]
    options = ["--temperature", "0", "--max-tokens", "30"]
    done = subprocess.run(
        [*command, *options], capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stderr
    assert ANSWER in done.stdout
    assert "<|" not in done.stdout, "the template's own tokens are no part of the answer"
    assert "tokens/s" in done.stderr


def test_one_buffer_for_past_and_present_gives_onnxruntimes_logits_and_cache():
    folder = LANGUAGE_MODELS["smollm2-fp32"].path()
    ours, theirs = decoders = [BoundDecoder(engine, folder, threads=2) for engine in RUNTIMES]
    text = prose(folder, 48)
    for capacity in (len(text), 300):
        for decoder in decoders:
            decoder.start(capacity)
        for ids in [text[:32], *([token] for token in text[32:])]:
            assert relative_error(ours.step(ids), theirs.step(ids)) < TOLERANCE
        assert max(map(relative_error, ours.buffers, theirs.buffers)) < TOLERANCE
        assert all(buffer[:, :, : len(text)].any(axis=3).all() for buffer in ours.buffers)
