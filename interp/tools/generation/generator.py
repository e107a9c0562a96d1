"""`Generator`: tokens and text from a decoder-only language model."""

from __future__ import annotations

import os
from collections.abc import Generator as Yielding
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from interp.model.loading import load
from interp.support.errors import InputError
from interp.support.properties import cached_property
from interp.tools.generation.config import read_config
from interp.tools.generation.decoder import Decoder
from interp.tools.generation.files import locate
from interp.tools.generation.sampling import Sampler, checked_count
from interp.tools.generation.signature import read_signature
from interp.tools.generation.stop_strings import checked_stops, until_stop
from interp.tools.generation.tokenizer import Tokenizer

if TYPE_CHECKING:
    from interp.tools.generation.chat_template import ChatTemplate, Messages


class Generator:
    """A language model, from a folder, a model's file in one, or `hf://owner/repo[/path]`.

    It keeps the KV cache of the last generation, and a prompt runs only from where it differs.
    Generations that overlap, on threads or not, each have a cache of their own.
    """

    def __init__(
        self, source: str | os.PathLike[str], device: str = "cpu", threads: int | None = None
    ) -> None:
        self._files = locate(source)
        self._config = read_config(self._files)
        self.model = load(self._files.model, device, threads)
        self._signature = read_signature(self._files.name, self.model, self._config)
        self._idle: list[Decoder] = []
        """The decoder that finished last, unless it is in use again."""

    @property
    def context_length(self) -> int | None:
        """The most tokens of a prompt and its continuation together, if the model says."""
        return self._config.context_length

    @property
    def stop_tokens(self) -> tuple[int, ...]:
        """The tokens with which the model ends a text."""
        return self._config.stop_tokens

    @property
    def has_chat_template(self) -> bool:
        return self._template is not None

    def tokens(
        self,
        ids: Iterable[int],
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        stop_tokens: Iterable[int] | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
    ) -> Yielding[int, None, None]:
        """Yield the tokens that follow `ids`, each computed when it is asked for.

        They end after `max_tokens`, at the context length, or before one of `stop_tokens`. What is
        None takes the model's own setting, and `temperature=0` always takes the likeliest token.
        """
        prompt = self._checked_prompt(ids)
        limits = [] if self.context_length is None else [self.context_length - len(prompt)]
        if max_tokens is not None:
            limits.append(checked_count("max_tokens", max_tokens))
        stops = self.stop_tokens if stop_tokens is None else _integers("stop_tokens", stop_tokens)
        if not self._config.does_sample and all(x is None for x in (temperature, top_k, top_p)):
            temperature = 0
        sampling = self._config.sampling.overridden(temperature, top_k, top_p, repetition_penalty)
        sampler = Sampler(sampling, prompt, None if seed is None else checked_count("seed", seed))
        return self._generate(prompt, sampler, frozenset(stops), min(limits, default=None))

    def text(
        self,
        prompt: str | Messages,
        max_tokens: int | None = None,
        *,
        stop: str | Iterable[str] | None = None,
        **options: Any,
    ) -> Yielding[str, None, None]:
        """Yield the continuation of a string, or the answer to a list of messages, in pieces.

        It ends before the first of the strings in `stop`. The other options are those of `tokens`.
        """
        ids = self.encode(prompt)
        tokens = self.tokens(ids, max_tokens, **options)
        pieces = self.decode(tokens, after=ids if isinstance(prompt, str) else (), stop=stop)
        return _then_closing(pieces, tokens)

    def encode(self, prompt: str | Messages) -> list[int]:
        """Return the tokens of a string as it is, or of messages in the model's chat template."""
        if isinstance(prompt, str):
            if not prompt:
                raise InputError("the prompt is empty")
            return self._tokenizer.encode(prompt)
        from interp.tools.generation.chat_template import checked_messages

        messages = checked_messages(prompt)
        if self._template is None:
            raise InputError(
                f"{self._files.name}: has no chat template, so it takes no messages. "
                "Give a string, which it continues."
            )
        tokenizer = self._tokenizer
        return tokenizer.encode_chat(self._template.render(messages, tokenizer.escape))

    def decode(
        self,
        tokens: Iterable[int],
        *,
        after: Sequence[int] = (),
        stop: str | Iterable[str] | None = None,
    ) -> Iterator[str]:
        """Yield the text that `tokens` add to the tokens `after`, up to the first of `stop`."""
        if not isinstance(tokens, Iterable):
            raise InputError(f"tokens must be token ids, but is {tokens!r:.60}")
        ids = (token if type(token) is int else _integers("tokens", [token])[0] for token in tokens)
        return until_stop(
            self._tokenizer.decode(ids, _integers("after", after)), checked_stops(stop)
        )

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._files, self.context_length)

    @cached_property
    def _template(self) -> ChatTemplate | None:
        from interp.tools.generation.chat_template import read_chat_template

        return read_chat_template(self._files)

    def _generate(
        self, prompt: list[int], sampler: Sampler, stops: frozenset[int], most: int | None
    ) -> Yielding[int, None, None]:
        if most == 0:
            return
        try:
            decoder = self._idle.pop()
        except IndexError:
            decoder = Decoder(self.model, self._signature)
        try:
            logits = decoder.start(prompt)
            for made in count(1):
                if (token := sampler.choose(logits)) in stops:
                    return
                yield token
                if made == most:
                    return
                logits = decoder.append(token)
        finally:
            self._idle[:] = [decoder]

    def _checked_prompt(self, ids: object) -> list[int]:
        if isinstance(ids, str):
            raise InputError("tokens() takes the ids of tokens: give a string to text()")
        if not (prompt := _integers("the prompt", ids)):
            raise InputError("the prompt is empty: the model needs at least one token")
        size, length = self._signature.vocab_size, self.context_length
        for token in (min(prompt), max(prompt)):
            if not 0 <= token < (size or 1 << 31):
                known = f": its ids go from 0 to {size - 1:,}" if size else ""
                raise InputError(f"the prompt holds {token}, which is no token of the model{known}")
        if length is not None and len(prompt) >= length:
            raise InputError(
                f"the prompt has {len(prompt):,} tokens, but the model's context length is "
                f"{length:,}, for the prompt and what follows it together. Shorten the prompt."
            )
        return prompt

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model and its settings, without the KV cache or what is read on demand."""
        kept = "_files", "_config", "model", "_signature"
        return {name: getattr(self, name) for name in kept} | {"_idle": []}

    def __repr__(self) -> str:
        return f"<interp.Generator of {self._files.name}>"


def _integers(name: str, given: Any) -> list[int]:
    """Return a list, a vector or any other iterable of integers as a list."""
    items = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list of token ids, but is {given!r:.60}")
    items = list(items)
    for item in items:
        if isinstance(item, bool) or not isinstance(item, int | np.integer):
            raise InputError(f"{name} must be a flat list of token ids, but holds {item!r:.60}")
    return [int(item) for item in items]


def _then_closing(
    pieces: Iterator[str], tokens: Yielding[int, None, None]
) -> Yielding[str, None, None]:
    """Yield the pieces, and give back the tokens' KV cache however they end."""
    with closing(tokens):
        yield from pieces
