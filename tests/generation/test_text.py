"""Text in and out: the tokenizer, streaming and stop strings."""

import pickle
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

import interp
from interp.tools.generation.stop_strings import until_stop
from interp.tools.generation.vocabulary import Vocabulary
from tests.generation.decoders import byte_tokenizer, parrot_folder, sentencepiece_tokenizer

TEXTS = st.text("ab é€😀\n", min_size=1)
HELLO = [{"role": "user", "content": "b"}]


@pytest.fixture(scope="module", params=[byte_tokenizer, sentencepiece_tokenizer])
def each_kind(request, tmp_path_factory):
    return interp.Generator(parrot_folder(tmp_path_factory.mktemp("m"), "a", request.param()))


@given(before=TEXTS, text=TEXTS)
def test_pieces_add_up_to_the_text_that_follows_a_prompt(each_kind, before, text):
    prompt, whole = each_kind.encode(before), each_kind.encode(before + text)
    assert "".join(each_kind.decode(whole)) == before + text
    if whole[: len(prompt)] == prompt:
        assert "".join(each_kind.decode(whole[len(prompt) :], after=prompt)) == text


def test_a_character_comes_whole_or_not_at_all(tmp_path):
    generator = interp.Generator(parrot_folder(tmp_path, "a€😀"))
    assert list(generator.text("x")) == ["a", "€", "😀"]
    assert list(generator.text("x", max_tokens=6)) == ["a", "€"]


def test_tokens_that_all_end_inside_a_character_still_stream(tmp_path):
    parrot_folder(tmp_path)
    first, second = byte_tokenizer().encode("é").tokens
    tokenizer = Tokenizer(models.BPE({first: 0, second + first: 1, second: 2}, []))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    pieces = list(interp.Generator(tmp_path).decode([0, *[1] * 99, 2]))
    assert "".join(pieces) == "é" * 100
    assert len(pieces) > 2


def test_the_work_for_a_token_does_not_grow_with_the_text(tmp_path):
    generator, library, lengths = interp.Generator(parrot_folder(tmp_path)), byte_tokenizer(), []

    def counting(spellings):
        lengths.append(len(spellings))
        return library.decoder.decode(spellings)

    generator._tokenizer._join = counting
    letter, _, stray = library.encode("aé").ids
    tokens = [letter] * 300 + [stray] * 300 + [letter]
    assert "".join(generator.decode(tokens)) == library.decode(tokens)
    assert max(lengths) < 40


def test_a_leading_space_is_kept_after_a_prompt_and_dropped_from_an_answer(tmp_path):
    generator = interp.Generator(parrot_folder(tmp_path, "a b", sentencepiece_tokenizer()))
    assert list(generator.text("x")) == [" a", " b"]
    assert list(generator.text(HELLO)) == ["a", " b"]
    a, b = generator.encode("a b")[1:]
    assert "".join(generator.decode([a, 1, 9999, b])) == "a b"


@pytest.mark.parametrize("prompt", ["a", "<s>a", HELLO])
def test_there_is_one_bos(tmp_path, prompt):
    ids = interp.Generator(parrot_folder(tmp_path, "a", sentencepiece_tokenizer())).encode(prompt)
    assert (ids[0], ids.count(0)) == (0, 1)


def test_a_generator_that_was_used_can_be_pickled(tmp_path):
    generator = interp.Generator(parrot_folder(tmp_path))
    assert list(generator.text(HELLO)) == list(pickle.loads(pickle.dumps(generator)).text(HELLO))


def test_a_saved_truncation_or_padding_is_ignored(tmp_path):
    parrot_folder(tmp_path)
    tokenizer = byte_tokenizer()
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=9)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert len(interp.Generator(tmp_path).encode("abcde")) == 5


@pytest.mark.parametrize("text", ["</s>", "a<s><s>b</s>", "<</s>/s>"])
def test_a_message_cannot_spell_a_special_token_but_a_string_can(tmp_path, text):
    generator, end = interp.Generator(parrot_folder(tmp_path)), byte_tokenizer().token_to_id("</s>")
    ids = generator.encode([{"role": "user", "content": text}])
    assert ids.count(end) == 1
    assert "".join(generator.decode(ids)) == f"user:{text}assistant:"
    assert end in generator.encode(text)


@given(
    text=st.text("abc", max_size=12),
    stops=st.lists(st.text("abc", min_size=1, max_size=4), max_size=3),
    cuts=st.sets(st.integers(0, 12)),
)
def test_the_text_ends_where_a_stop_begins_however_it_is_cut(text, stops, cuts):
    pieces = [text[a:b] for a, b in pairwise([0, *sorted(cuts), 12])]
    shown = "".join(until_stop(pieces, stops))
    assert text.startswith(shown)
    assert not any(stop in shown for stop in stops)
    if any(stop in text for stop in stops):
        assert text[len(shown) :].startswith(tuple(stops))
    else:
        assert shown == text


def test_a_stop_string_spans_tokens_and_ends_the_work(tmp_path, runs):
    generator = interp.Generator(parrot_folder(tmp_path, "abcdefgh"))
    assert list(generator.text("x", stop=["bx", "de"])) == ["a", "bc"]
    assert len(runs) == 5
    assert "".join(generator.text("x", stop="hi")) == "abcdefgh"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": ""}, "the prompt is empty"),
        ({"prompt": []}, "the prompt is empty"),
        ({"prompt": b"a"}, "a prompt is a string, or a list of messages"),
        ({"prompt": HELLO[0]}, "and not a dict"),
        ({"prompt": [*HELLO, "a"]}, "message 2 must be like"),
        ({"prompt": [{"role": "user"}]}, "message 1 must be like"),
        ({"prompt": [HELLO[0] | {"at": object()}]}, "only what JSON can"),
        ({"prompt": "caf\udce9"}, r"character 4 is the lone surrogate '\\udce9'"),
        ({"prompt": [{"role": "user", "content": "\udfff"}]}, "lone surrogate"),
        ({"prompt": "a" * 200}, "context length is 200"),
        ({"stop": ""}, "stop takes strings that are not empty"),
        ({"stop": [3]}, "stop takes strings"),
        ({"stop": 3}, "stop takes strings"),
        ({"top_p": 2}, "top_p must be"),
    ],
)
def test_arguments_are_checked_at_the_call(tmp_path, arguments, message):
    with pytest.raises(interp.InputError, match=message):
        interp.Generator(parrot_folder(tmp_path)).text(**{"prompt": "a"} | arguments)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "has no tokenizer.json"), ("{}", "is not a tokenizer"), ("", "is not a tokenizer")],
)
def test_only_text_needs_a_tokenizer(tmp_path, content, message):
    (path := parrot_folder(tmp_path) / "tokenizer.json").unlink()
    if content is not None:
        path.write_text(content)
    generator = interp.Generator(tmp_path)
    assert len(list(generator.tokens([1]))) == 3
    with pytest.raises(interp.ModelError, match=message):
        generator.text("a")


def test_a_tokenizers_with_another_api_is_named(monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    with pytest.raises(interp.UnsupportedError, match=r"must be below 1.*\[generate\]"):
        Vocabulary(Path("tokenizer.json"))


@pytest.mark.parametrize("module", ["tokenizers", "jinja2"])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module):
    generator = interp.Generator(parrot_folder(tmp_path))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(interp.UnsupportedError, match=r"pip install '\.\[generate\]'"):
        generator.text(HELLO)


def test_a_special_tokens_spelling_in_a_message_gains_no_spaces(tmp_path):
    template = "<s>{{ messages[0].content }}</s>b"
    tokenizer = sentencepiece_tokenizer()
    generator = interp.Generator(parrot_folder(tmp_path, "ab", tokenizer, template))
    start, *ids, end, last = generator.encode([{"role": "user", "content": "a<s>b</s> a"}])
    assert [start, end, last] == [*map(tokenizer.token_to_id, ["<s>", "</s>", "▁b"])]
    assert "".join(generator.decode(ids)) == "a<s>b</s> a"


def test_a_prompt_of_megabytes_is_refused_by_its_start(tmp_path):
    with pytest.raises(interp.InputError, match="more than 3,199 tokens"):
        interp.Generator(parrot_folder(tmp_path)).text("a" * 50_000_000)


@pytest.mark.parametrize("tokens", [["a"], [[1, 2]], 3])
def test_only_ids_are_decoded(tmp_path, tokens):
    with pytest.raises(interp.InputError, match="token ids"):
        list(interp.Generator(parrot_folder(tmp_path)).decode(tokens))
