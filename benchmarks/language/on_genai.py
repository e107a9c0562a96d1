"""Greedy decoding on onnxruntime-genai. As a script, it is that engine's `interp generate`.

python on_genai.py FOLDER THREADS CONTEXT PROMPT MAX_TOKENS
"""

import json
import os
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime_genai as genai


class Decoder:
    """Keeps its cache from one prompt to the next, so that only the first pays to allocate it."""

    def __init__(self, folder: str, threads: int, context: int, *, endless: bool) -> None:
        config = genai.Config(folder)
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self.model: Any = genai.Model(config)
        search = genai.GeneratorParams(self.model)
        search.set_search_options(
            do_sample=False, max_length=context, min_length=context if endless else 0
        )
        self._generator = genai.Generator(self.model, search)
        self._prompt: list[int] = []

    def tokens(self, prompt: list[int]) -> Iterator[int]:
        kept = len(prompt) - 1 if prompt == self._prompt else 0
        if self._prompt:
            self._generator.rewind_to(kept)
        self._prompt = prompt
        self._generator.append_tokens(prompt[kept:])
        while not self._generator.is_done():
            self._generator.generate_next_token()
            yield int(self._generator.get_next_tokens()[0])


def main(folder: str, threads: str, context: str, prompt: str, max_tokens: str) -> None:
    decoder = Decoder(folder, int(threads), int(context), endless=False)
    tokenizer = genai.Tokenizer(decoder.model)
    messages = json.dumps([{"role": "user", "content": prompt}])
    ids = tokenizer.encode(tokenizer.apply_chat_template(messages, add_generation_prompt=True))
    print(tokenizer.decode(list(islice(decoder.tokens(ids.tolist()), int(max_tokens)))))


if __name__ == "__main__":
    main(*sys.argv[1:])
