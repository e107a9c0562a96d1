"""`Generator.tokens`, on each kind of export."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import interp
from interp.model.stream import Stream
from interp.tools.generation.decoder import _CHUNK
from tests.generation.decoders import (
    VOCABULARY,
    WINDOW,
    builder_folder,
    expected_logits,
    expected_tokens,
    optimum_folder,
    save,
    write_json,
)
from tests.helpers import i64, parse_model

PROMPT = [5, 17, 3, 40, 22, 9, 31]
LONG = np.random.default_rng(0).integers(VOCABULARY, size=2 * _CHUNK + 9).tolist()
EXPORTS = {
    "builder": (builder_folder, {"positions": False}),
    "window": (partial(builder_folder, window=WINDOW), {"positions": False, "window": WINDOW}),
    **{
        f"branch after {n}": (partial(builder_folder, switch=n), {"positions": False, "switch": n})
        for n in (10, _CHUNK + 20)
    },
    "optimum": (optimum_folder, {}),
    "no positions": (partial(optimum_folder, positions=False), {"positions": False}),
    "int32": (partial(optimum_folder, ids="int32[batch, n]", file="onnx/model.onnx"), {}),
    "one token": (partial(optimum_folder, ids="int64[batch, 1]"), {}),
    "symbolic sizes": (partial(optimum_folder, cache_shape="batch, heads, past, size"), {}),
    "sizes in no config": (
        partial(optimum_folder, cache_shape="batch, heads, past, size", config={"n_head": None}),
        {},
    ),
    "merged": (partial(optimum_folder, merged=True, file="decoder_model_merged.onnx"), {}),
    "no cache": (partial(optimum_folder, cache=False, file="decoder_model.onnx"), {}),
    "hybrid": (partial(optimum_folder, hybrid=True), {"hybrid": True}),
}


@pytest.fixture
def generator(tmp_path):
    return interp.Generator(optimum_folder(tmp_path))


@pytest.mark.parametrize(("write", "kind"), EXPORTS.values(), ids=EXPORTS)
def test_each_prompt_gets_its_own_tokens_whatever_came_before(tmp_path, write, kind):
    generator = interp.Generator(write(tmp_path))
    continued = [*PROMPT, *expected_tokens(PROMPT, 12, **kind), 1, 2]
    for prompt in (PROMPT, continued, continued, [*PROMPT[:4], 0, 8], [7], LONG, [*LONG, 4, 4, 4]):
        count = 12 if len(prompt) < 100 else 2
        assert list(generator.tokens(prompt, count)) == expected_tokens(prompt, count, **kind)


def test_a_float16_model_takes_tokens_that_are_the_likeliest_within_its_precision(tmp_path):
    tokens = list(PROMPT)
    for token in interp.Generator(optimum_folder(tmp_path, dtype="float16")).tokens(PROMPT, 8):
        logits = expected_logits(tokens)
        assert logits[token] > logits.max() - 0.1
        tokens.append(token)
    assert len(tokens) == len(PROMPT) + 8


def test_only_what_is_new_and_asked_for_is_run(generator, runs):
    tokens = generator.tokens(PROMPT, 3)
    assert list(generator.tokens(PROMPT, 0)) == runs == []
    answer = [next(tokens)]
    assert runs == [7]
    answer += tokens
    assert runs == [7, 1, 1]
    for prompt, new in [([*PROMPT, *answer, 1, 2], 3), (PROMPT, 1), ([*PROMPT[:4], 0, 0], 2)]:
        runs.clear()
        list(generator.tokens(prompt, 1))
        assert runs == [new]


def test_a_state_that_cannot_be_cut_back_is_still_continued(tmp_path, runs):
    generator = interp.Generator(optimum_folder(tmp_path, hybrid=True))
    for prompt in (PROMPT, [*PROMPT, 1, 2], PROMPT):
        list(generator.tokens(prompt, 1))
    assert runs == [7, 2, 7]


def test_a_cache_that_keeps_only_its_last_tokens_is_not_cut_back(tmp_path):
    text = """g (int64[b, n] input_ids, float[b, t, 9] past) => (float[b, 1, 9] logits, present) {
        new = Gather(table, input_ids)
        all = Concat<axis=1>(past, new)
        present = Slice(all, start, end, one)
        logits = ReduceSum(present, one) }"""
    bounds = {"start": i64([-3]), "end": i64([99]), "one": i64([1])}
    table = np.diag(np.arange(9, dtype=np.float32))
    save(parse_model(text, table=table, **bounds), tmp_path / "model.onnx")
    generator = interp.Generator(tmp_path)
    prompts = [8, 1, 2, 3, 4], [8, 1, 2], [8, 1, 2, 3], [8, 1, 2, 3, 4, 5]
    assert [next(generator.tokens(prompt)) for prompt in prompts] == [4, 8, 3, 5]


def test_a_long_prompt_runs_in_chunks(generator, runs):
    next(generator.tokens(LONG))
    assert sum(runs) == len(LONG)
    assert max(runs) <= _CHUNK


def test_iterators_may_be_interleaved_or_abandoned(generator):
    prompts = PROMPT, PROMPT[:3], [1, 2]
    next(abandoned := generator.tokens([9, 9]))
    steps = zip(*(generator.tokens(prompt, 10) for prompt in prompts), strict=True)
    assert np.transpose([*steps]).tolist() == [expected_tokens(p, 10) for p in prompts]
    assert next(abandoned) == expected_tokens([9, 9], 2)[1]


def test_threads_may_share_a_generator(generator):
    prompts = [[*PROMPT[:n], n] for n in range(7)] * 2
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda prompt: list(generator.tokens(prompt, 20)), prompts))
    assert found == [expected_tokens(prompt, 20) for prompt in prompts]


@pytest.mark.parametrize("method", ["run", "truncate"])
@pytest.mark.parametrize("has_finished", [False, True])
def test_an_interrupt_leaves_no_wrong_cache(generator, monkeypatch, method, has_finished):
    list(generator.tokens(PROMPT, 4))
    original = getattr(Stream, method)

    def interrupted(*arguments):
        if has_finished:
            original(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stream, method, interrupted)
        next(generator.tokens([*PROMPT[:3], 1, 1]))
    for prompt in ([*PROMPT[:3], 1, 1, 2], [*PROMPT, 2]):
        assert list(generator.tokens(prompt, 5)) == expected_tokens(prompt, 5)


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("is_builder", [False, True])
def test_it_ends_before_the_models_own_stop_token(tmp_path, as_list, is_builder):
    expected = expected_tokens(PROMPT, 12, positions=not is_builder)
    stop = next(token for token in expected if token != expected[0])
    own = [VOCABULARY, stop] if as_list else stop
    if is_builder:
        builder_folder(tmp_path, eos_token_id=own)
    else:
        optimum_folder(tmp_path, config={"eos_token_id": expected[0]})
        write_json(tmp_path / "generation_config.json", {"eos_token_id": own})
    generator = interp.Generator(tmp_path)
    assert list(generator.tokens(PROMPT, 12)) == expected[: expected.index(stop)]
    assert list(generator.tokens(PROMPT, 12, stop_tokens=())) == expected
    assert list(generator.tokens(PROMPT, stop_tokens={expected[0]})) == []


def test_it_ends_at_the_context_length(tmp_path):
    generator = interp.Generator(optimum_folder(tmp_path, config={"n_positions": 10}))
    assert list(generator.tokens(PROMPT)) == expected_tokens(PROMPT, 3)
    assert len(list(generator.tokens([1] * 9, 100))) == 1
    with pytest.raises(interp.InputError, match=r"has 10 tokens, but .* context length is 10"):
        generator.tokens([1] * 10)


def test_the_models_settings_are_the_defaults(tmp_path):
    settings = {"temperature": 5.0, "top_k": 9, "top_p": 0.9, "repetition_penalty": 1.5}
    plain = interp.Generator(builder_folder(tmp_path / "a"))
    greedy = interp.Generator(builder_folder(tmp_path / "b", search=settings))
    sampling = interp.Generator(
        builder_folder(tmp_path / "c", search=settings | {"do_sample": True})
    )

    def tokens(generator, **options):
        return list(generator.tokens(PROMPT, 20, **{"seed": 1} | options))

    sampled = tokens(plain, **settings)
    assert tokens(sampling) == tokens(greedy, top_k=9) == sampled != tokens(sampling, seed=2)
    assert tokens(greedy) == tokens(plain, repetition_penalty=1.5) != sampled
    assert tokens(sampling, temperature=0, repetition_penalty=1) == tokens(plain)


@pytest.mark.parametrize("form", [tuple, iter, np.int32, lambda ids: list(np.uint8(ids))])
def test_a_prompt_is_any_iterable_of_integers(generator, form):
    assert list(generator.tokens(form(PROMPT), np.int64(2))) == expected_tokens(PROMPT, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ids": []}, "the prompt is empty"),
        ({"ids": "Hello"}, r"give a string to text\(\)"),
        ({"ids": 3}, "must be a list of token ids"),
        ({"ids": [[1, 2]]}, "flat list"),
        ({"ids": np.ones((1, 2), int)}, "flat list"),
        ({"ids": [np.ones(2, int)]}, "flat list"),
        ({"ids": [1.0]}, "holds 1.0"),
        ({"ids": [3, -1]}, "holds -1, which is no token of the model: its ids go from 0 to 47"),
        ({"ids": [VOCABULARY]}, "holds 48"),
        ({"max_tokens": -1}, "max_tokens must be a whole number"),
        ({"max_tokens": 2.5}, "max_tokens must be a whole number"),
        ({"temperature": -1}, "temperature must be"),
        ({"temperature": float("nan")}, "temperature must be"),
        ({"temperature": float("inf")}, "temperature must be"),
        ({"temperature": "1"}, "temperature must be"),
        ({"top_k": True}, "top_k must be"),
        ({"top_p": 1.5}, "top_p must be a finite number from 0 to 1"),
        ({"repetition_penalty": 0}, "above 0"),
        ({"seed": "a"}, "seed must be"),
        ({"stop_tokens": ["</s>"]}, "stop_tokens must be a flat list"),
    ],
)
def test_arguments_are_checked_at_the_call(generator, arguments, message):
    with pytest.raises(interp.InputError, match=message):
        generator.tokens(**{"ids": PROMPT} | arguments)


def test_tokens_need_no_extra_and_no_config(tmp_path, monkeypatch):
    (optimum_folder(tmp_path) / "config.json").unlink()
    for module in ("tokenizers", "jinja2"):
        monkeypatch.setitem(sys.modules, module, None)
    generator = interp.Generator(tmp_path / "model.onnx")
    assert list(generator.tokens(PROMPT, 5)) == expected_tokens(PROMPT, 5)
    assert (generator.context_length, generator.stop_tokens) == (None, ())


def test_the_same_prompt_again_starts_from_the_same_logits(generator, runs):
    options = {"temperature": 1.5, "repetition_penalty": 1.3, "seed": 3}
    first, second, third = (list(generator.tokens(PROMPT, n, **options)) for n in (4, 1, 4))
    assert (first, second) == (third, third[:1])
    assert runs == [7, *[1] * 6]
