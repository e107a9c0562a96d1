"""Text to tokens, and tokens to text as they come, by a model's tokenizer.json."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from interp.support.errors import InputError, ModelError
from interp.tools.generation.files import ModelFiles
from interp.tools.generation.vocabulary import Vocabulary

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"
"""What the bytes of half a character decode to."""
_BREAK = "\udfff"
"""Marks a place that no token may span. It is a lone surrogate, which valid text never holds."""
_CHARACTER_TOKENS = 4
"""The most tokens that one character spans, a byte each."""
_LONGEST_WINDOW = 32
_MOST_TOKENS = 1 << 32


class Tokenizer:
    """A model's tokenizer. Threads can share it."""

    def __init__(self, files: ModelFiles) -> None:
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
        (encoding,) = self._encode([text], add_special_tokens=True)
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
        parts = self._encode(text.split(_BREAK), add_special_tokens=False)
        return [token for part in parts for token in part.ids]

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

    def _encode(self, texts: list[str], *, add_special_tokens: bool) -> list[Any]:
        texts = [*map(checked_text, texts)]
        try:
            tokenizer = self._vocabulary.tokenizer_for(texts)
            return [tokenizer.encode(text, add_special_tokens=add_special_tokens) for text in texts]
        except Exception as error:  # Such as a word that it lacks, if it has no token for those.
            raise InputError(f"the tokenizer cannot encode the prompt: {error}") from error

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
