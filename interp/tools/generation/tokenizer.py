"""Text to tokens, and tokens to text as they come, by a model's tokenizer.json."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from interp.support.errors import InputError, ModelError
from interp.tools.generation.files import ModelFiles
from interp.tools.generation.vocabulary import Vocabulary

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"
"""What the bytes of half a character decode to."""
_BREAK = "\udfff"
"""Marks a special token's spelling as plain text. Valid text never holds this lone surrogate."""
_CHARACTER_TOKENS = 4
"""The most tokens that one character spans, a byte each."""
_LONGEST_WINDOW = 32
_MOST_TOKENS = 1 << 32
_LONG_TOKEN = 16
"""More characters than nearly any text has for each token."""


class Tokenizer:
    """A model's tokenizer. Threads can share it."""

    def __init__(self, files: ModelFiles, context_length: int | None = None) -> None:
        self._context_length = context_length
        if (path := files.find("tokenizer.json")) is None:
            raise ModelError(
                f"{files.name}: has no tokenizer.json, which text needs. "
                "Copy that of the original model into the model's folder."
            )
        self._vocabulary = Vocabulary(path)
        decoder = self._vocabulary.core.decoder
        self._join: Callable[[list[str]], str] = decoder.decode if decoder else " ".join
        added = self._vocabulary.core.get_added_tokens_decoder().items()
        self._special: dict[int, str] = {n: token.content for n, token in added if token.special}

    def encode(self, text: str) -> list[int]:
        """Return the tokens of a text, after the model's BOS unless the text starts with that."""
        encoding = self._encode(text, add_special_tokens=True)
        ids = encoding.ids
        is_doubled = len(ids) > 1 and ids[0] == ids[1] and encoding.special_tokens_mask[0]
        return ids[1:] if is_doubled else ids

    def escape(self, text: str) -> str:
        """Mark the spellings of special tokens, so that `encode_chat` takes them as plain text."""
        text = checked_text(text)
        for spelling in self._special.values():
            while len(spelling) > 1 and spelling in text:  # Again for those that overlap.
                text = text.replace(spelling, spelling[0] + _BREAK + spelling[1:])
        return text

    def encode_chat(self, text: str) -> list[int]:
        """Return the tokens of a chat template's output, which has all its special tokens."""
        if _BREAK not in text:
            return self._encode(text, add_special_tokens=False).ids
        # The real special tokens get other names, and the tokenizer stops looking for the old ones.
        tokenizer, aliases = self._vocabulary.aliased
        names = {self._special[token]: alias for alias, token in aliases.items()}
        spellings = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        text = re.sub(spellings, lambda found: names[found[0]], text).replace(_BREAK, "")
        real = {tokenizer.token_to_id(alias): token for alias, token in aliases.items()}
        ids = self._encode(text, add_special_tokens=False, tokenizer=tokenizer).ids
        return [real.get(token, token) for token in ids]

    def decode(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Yield the text that `tokens` add to that of `after`, in whole characters.

        A token's text depends on its neighbours: a leading space is dropped at the start, and a
        character may span tokens. So each is decoded in a short window, behind the last one shown.
        """
        decode, window = self._join, self._context(after)
        shown, done = len(window), len(decode(window))  # In tokens, and in characters.
        for spelling in filter(None, map(self._spelling, tokens)):
            window.append(spelling)
            text = decode(window)
            if not text.endswith(_UNFINISHED):
                piece, window = text[done:], window[shown:]
                shown, done = len(window), len(decode(window))
            elif len(window) > _LONGEST_WINDOW:
                piece, window = text[done:-1], window[-_CHARACTER_TOKENS:]
                shown, done = 0, len(decode(window)) - 1
            else:
                continue
            if piece:
                yield piece
        if rest := decode(window)[done:].rstrip(_UNFINISHED):
            yield rest

    def _encode(self, text: str, *, add_special_tokens: bool, tokenizer: Any = None) -> Any:
        if self._context_length and len(text) > (most := _LONG_TOKEN * self._context_length):
            self._refuse_if_too_long(text[:most])
        checked_text(text)
        try:
            tokenizer = tokenizer or self._vocabulary.tokenizer_for(text)
            return tokenizer.encode(text, add_special_tokens=add_special_tokens)
        except Exception as error:  # Such as a word that it lacks, if it has no token for those.
            raise InputError(f"the tokenizer cannot encode the prompt: {error}") from error

    def _refuse_if_too_long(self, start: str) -> None:
        """Refuse a text by its start alone, since encoding megabytes takes seconds."""
        length = self._context_length or 0
        if (count := len(self._encode(start, add_special_tokens=False))) > 2 * length:
            raise InputError(
                f"the prompt has more than {count - 1:,} tokens, but the model's context length is "
                f"{length:,}. Shorten the prompt."
            )

    def _spelling(self, token: int) -> str | None:
        """Return a token's string in the vocabulary, or None if it stands for no text."""
        if token in self._special or not 0 <= token < _MOST_TOKENS:
            return None
        return self._vocabulary.spelling(token)

    def _context(self, tokens: Sequence[int]) -> list[str]:
        """Return the spellings of the shortest end of `tokens` that is whole characters."""
        last = [*filter(None, map(self._spelling, tokens[-_LONGEST_WINDOW:]))]
        ends = (last[-count:] for count in range(1, _CHARACTER_TOKENS + 1))
        return next((end for end in ends if _UNFINISHED not in self._join(end)), [])


def checked_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"the prompt is not valid Unicode: character {error.start + 1} is the lone surrogate "
            f"{text[error.start]!a}. Was it read in the wrong encoding?"
        ) from error
    return text
