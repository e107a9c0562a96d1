"""A part of a stored vocabulary encodes a text as the library does with all of it."""

import json
import random

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, trainers

from interp.tools.generation import vocabulary
from interp.tools.generation.vocabulary import Vocabulary

PIECES = [*"aabbcAé€😀   \n.1", "<s>", "ab ab", "<tool>", "ﬁ"]
SPLITS = {
    "bytes": (None, pre_tokenizers.ByteLevel()),
    "no words": (normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(" ", "▁")]), None),
    "metaspace": (normalizers.Lowercase(), pre_tokenizers.Metaspace(prepend_scheme="first")),
}


def texts(count, pieces, seed):
    generator = random.Random(seed)
    return ["".join(generator.choices(pieces, k=generator.randrange(20))) for _ in range(count)]


def trained(path, split="bytes", **options):
    tokenizer = Tokenizer(models.BPE())
    normalizer, pre_tokenizer = SPLITS[split]
    if normalizer:
        tokenizer.normalizer = normalizer
    if pre_tokenizer:
        tokenizer.pre_tokenizer = pre_tokenizer
    reserved = ["<unk>", *(f"<0x{n:02X}>" for n in range(256))]
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        special_tokens=reserved,
        initial_alphabet=list("<unk>x0123456789ABCDEF"),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts(500, PIECES, 0), trainer)
    document = json.loads(tokenizer.to_str()) | {"added_tokens": []}
    document["model"] |= options
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.add_special_tokens([AddedToken("<s>", lstrip=True, normalized=False)])
    tokenizer.add_tokens(["<tool>"])
    tokenizer.save(str(path))
    return Tokenizer.from_file(str(path))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ignore_merges": True},
        {"unk_token": "<unk>", "fuse_unk": True},
        {"unk_token": "<unk>", "byte_fallback": True},
    ],
    ids=str,
)
def test_a_part_encodes_as_the_whole_does(tmp_path, monkeypatch, split, options):
    monkeypatch.setattr(vocabulary, "_SUBSTRINGS_PER_TOKEN", 100)
    whole = trained(path := tmp_path / "tokenizer.json", split, **options)
    Vocabulary(path)
    warm, size = Vocabulary(path), whole.get_vocab_size()
    for text in texts(60, [*PIECES, "z", "中"], 1):
        part = warm.tokenizer_for(text)
        assert part.encode(text).ids == whole.encode(text).ids
        assert part.get_vocab_size() < size / 2
    assert [*map(warm.spelling, range(size + 2))] == [*map(whole.id_to_token, range(size + 2))]


def test_a_long_text_loads_it_all(tmp_path):
    whole = trained(path := tmp_path / "tokenizer.json")
    Vocabulary(path)
    assert Vocabulary(path).tokenizer_for("ab" * 999).get_vocab() == whole.get_vocab()


@pytest.mark.parametrize(
    "model",
    [
        models.WordLevel({"ab": 0, "b": 1}, "b"),
        models.Unigram([("ab", -1.0), ("b", -1.0)], 1),
        models.BPE({"ab": 0, "b": 1}, [], ignore_merges=True),
        models.BPE({"ab": 0, "a": 1, "#b": 2}, [("a", "#b")], continuing_subword_prefix="#"),
        models.BPE({"ab": 0, "a": 1, "b": 7}, [("a", "b")]),
    ],
)
def test_other_models_are_loaded_whole(tmp_path, model):
    Tokenizer(model).save(str(path := tmp_path / "tokenizer.json"))
    for _ in range(2):
        assert Vocabulary(path).tokenizer_for("ab").encode("ab").ids == [0]


def test_a_changed_file_is_read_again(tmp_path):
    for split in SPLITS:
        whole = trained(path := tmp_path / "tokenizer.json", split)
        assert Vocabulary(path).tokenizer_for("a ab").encode("a ab").ids == whole.encode("a ab").ids
