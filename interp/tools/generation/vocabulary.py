"""A tokenizer.json, of which a warm start loads only the part that its prompt needs.

The `tokenizers` library takes about 3 µs and 600 bytes to load a token, which for a small model is
more than all else before the first token. But BPE only ever joins neighbours, so a text is encoded
alike by any part of the vocabulary that has the substrings of its words. So the cache on disk keeps
the tokens and the merges as arrays, and the library is handed that part of them.
"""

import json
import os
import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from interp.cache.entries import read_sections, write_sections
from interp.cache.keys import cache_seed, digest_of, key_of
from interp.support.errors import ModelError
from interp.support.extras import require_extra
from interp.support.properties import cached_property
from interp.tools.generation.files import as_text, read_bytes

_FORMAT, _SECTIONS = "vocabulary 1", 5
_BUCKETS = 1 << 20
"""Tokens are looked up by a hash. One that shares a bucket is loaded needlessly, and no more."""
_SUBSTRINGS_PER_TOKEN = 2
"""With more substrings than this for each token of the vocabulary, it is as well to load it all."""
_LONGEST_TEXT = 1 << 16
"""Looking for the words of a longer text takes as long as loading all tokens."""
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


class Vocabulary:
    """The library's tokenizer for one file."""

    def __init__(self, path: Path) -> None:
        self._library = require_extra("tokenizers", "generate", "reading and writing text", below=1)
        self._path, self._contents = path, read_bytes(path)
        self._index = self._stored_index()
        self.core = self._parse(self._index.document([])) if self._index else self._whole
        """A tokenizer that has the added tokens and the decoder, but maybe no merges."""

    def spelling(self, token: int) -> str | None:
        """Return a token's string, or None if it is one of those that pad a model's vocabulary."""
        return self.core.id_to_token(token) or (self._index and self._index.spelling(token)) or None

    def tokenizer_for(self, text: str) -> Any:
        """Return a tokenizer that encodes this text as the whole one does."""
        if self._index is None or "_whole" in vars(self) or len(text) > _LONGEST_TEXT:
            return self._whole
        tokens = self._index.tokens_within(set(self._words(text)))
        return self._whole if tokens is None else self._parse(self._index.document(tokens))

    @cached_property
    def aliased(self) -> tuple[Any, dict[str, int]]:
        """A tokenizer that knows special tokens only by unguessable names, and their real ids."""
        tokenizer, aliases = self._parse(as_text(self._path, self._contents)), {}
        secret, added = os.urandom(16).hex(), tokenizer.get_added_tokens_decoder()
        for number, token in ((n, token) for n, token in added.items() if token.special):
            aliases[alias := f"<{secret}{number}>"] = number
            options = {key: getattr(token, key) for key in ("lstrip", "rstrip", "normalized")}
            tokenizer.add_tokens([self._library.AddedToken(alias, **options)])
        tokenizer.encode_special_tokens = True
        return tokenizer, aliases

    def _words(self, text: str) -> Iterable[str]:
        """Return the strings that BPE starts from, after normalisation and pre-tokenisation."""
        letters = self.core.encode(text, add_special_tokens=False)
        words = groupby(zip(letters.word_ids, letters.tokens, strict=True), itemgetter(0))
        return ("".join(letter for _, letter in word) for _, word in words)

    @cached_property
    def _whole(self) -> Any:
        return self._parse(as_text(self._path, self._contents))

    def _parse(self, document: str) -> Any:
        try:
            tokenizer = self._library.Tokenizer.from_str(document)
        except (KeyboardInterrupt, MemoryError):
            raise
        except BaseException as error:  # It raises plain Exceptions, and Rust's panics.
            raise ModelError(f"{self._path}: is not a tokenizer: {error}") from error
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def _stored_index(self) -> "_Index | None":
        """Return the index that an earlier start has stored. If there is none, store it now."""
        if (seed := cache_seed()) is None:
            return None
        key = key_of(seed, _FORMAT, self._library.__version__, digest_of(seed, self._contents))
        if sections := read_sections(key, _SECTIONS):
            return _Index(*sections) if sections[0] else None
        write_sections(key, _index_sections(self._whole) or [b""] * _SECTIONS)
        return None


class _Index:
    """A BPE vocabulary as arrays, in the sections that `_index_sections` makes."""

    def __init__(
        self,
        document: memoryview,
        spellings: memoryview,
        offsets: memoryview,
        buckets: memoryview,
        merges: memoryview,
    ) -> None:
        self._core = json.loads(bytes(document))
        self._spellings, self._offsets = spellings, offsets.cast("I")
        self._buckets = np.frombuffer(buckets, np.uint32)
        self._merges = np.frombuffer(merges, np.uint32).reshape(3, -1)
        self._longest = int(np.diff(self._offsets).max())

    def spelling(self, token: int) -> str:
        if token >= len(self._buckets):
            return ""
        return str(self._spellings[self._offsets[token] : self._offsets[token + 1]], "utf-8")

    def tokens_within(self, words: Iterable[str]) -> list[int] | None:
        """Return at least the tokens that are substrings of `words`, or None if those are long."""
        encoded, longest = [word.encode() for word in words], self._longest
        count = sum(len(word) * min(len(word), 2 * longest) // 2 for word in encoded)
        if count > _SUBSTRINGS_PER_TOKEN * len(self._buckets):
            return None
        wanted = [
            crc32(word[start:end]) % _BUCKETS
            for word in encoded
            for start in range(len(word))
            for end in range(start + 1, min(start + longest, len(word)) + 1)
        ]
        is_wanted = np.zeros(_BUCKETS, bool)
        is_wanted[wanted] = True
        return is_wanted[self._buckets].nonzero()[0].tolist()

    def document(self, tokens: Sequence[int]) -> str:
        """Return a tokenizer.json of the core, these tokens, and the merges among them in order."""
        spellings = {token: self.spelling(token) for token in tokens}
        is_kept = np.zeros(len(self._buckets), bool)
        is_kept[list(tokens)] = True
        merges = [
            (spellings[left], spellings[right])
            for left, right in self._merges[:2, is_kept[self._merges[2]]].T.tolist()
            if left in spellings and right in spellings
        ]
        model = self._core["model"]
        vocabulary = model["vocab"] | {text: token for token, text in spellings.items()}
        return json.dumps(self._core | {"model": model | {"vocab": vocabulary, "merges": merges}})


def _index_sections(tokenizer: Any) -> list[bytes] | None:
    """Return a tokenizer's index, or None unless a part of its vocabulary can stand for it all.

    The core is what any text may need: letters, bytes, the unknown token and the added tokens.
    """
    if type(tokenizer.model).__name__ != "BPE":
        return None
    size = tokenizer.get_vocab_size(with_added_tokens=False)
    if not size or not all(map(tokenizer.model.id_to_token, range(size))):
        return None
    document = json.loads(tokenizer.to_str())
    model = document["model"]
    ids: dict[str, int] = model["vocab"]
    if any(map(model.get, ("dropout", "continuing_subword_prefix", "end_of_word_suffix"))):
        return None
    if model.get("ignore_merges") and not ids.keys() >= set("".join(ids)):
        return None  # A whole word could be a token, although its letters are not.

    spellings = [text.encode() for text in sorted(ids, key=ids.__getitem__)]
    merges = [(ids[left], ids[right], ids[left + right]) for left, right in model["merges"]]
    model["merges"] = []
    model["vocab"] = {
        text: token
        for text, token in ids.items()
        if len(text) == 1 or text == model["unk_token"] or _BYTE_TOKEN.fullmatch(text)
    } | {added["content"]: added["id"] for added in document["added_tokens"]}
    offsets = [*accumulate(map(len, spellings), initial=0)]
    tables = offsets, [crc32(text) % _BUCKETS for text in spellings], np.transpose(merges)
    arrays = (np.array(table, np.uint32).tobytes() for table in tables)
    return [json.dumps(document).encode(), b"".join(spellings), *arrays]
