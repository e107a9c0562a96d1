"""The process that holds one engine's generator, and times it."""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeAlias

from benchmarks.worker import Worker, serve

Tokens: TypeAlias = Callable[[list[int], int], Iterator[int]]
"""Yields exactly that many likeliest tokens after a prompt."""


def _on_interp(folder: str, threads: int, context: int) -> Tokens:
    import interp

    generator = interp.Generator(folder, threads=threads)
    return lambda ids, count: generator.tokens(ids, max_tokens=count, temperature=0, stop_tokens=())


def _on_genai(folder: str, threads: int, context: int) -> Tokens:
    from benchmarks.language.on_genai import Decoder

    decoder = Decoder(folder, threads, context, endless=True)
    return lambda ids, count: islice(decoder.tokens(ids), count)


_ENGINES = {"interp": _on_interp, "onnxruntime-genai": _on_genai}


class GeneratorWorker(Worker):
    """Rates are in tokens per second."""

    def __init__(self, threads: str, engine: str, folder: str, context: str) -> None:
        self._tokens = _ENGINES[engine](folder, int(threads), int(context))

    def prompt_rates(self, ids: list[int], repeats: int) -> list[float]:
        """Time a prompt up to its first token, after a pass that warms up, as llama-bench does."""
        # With another first token each time, nothing that is cached can be reused.
        times = [self._arrivals([first, *ids[1:]], 1)[0] for first in range(repeats + 1)]
        return [len(ids) / seconds for seconds in times[1:]]

    def decoding_rates(self, ids: list[int], count: int, repeats: int) -> list[float]:
        """Time the `count` tokens that follow the first."""
        passes = (self._arrivals(ids, count + 1) for _ in range(repeats))
        return [count / (arrivals[count] - arrivals[0]) for arrivals in passes]

    def converse(self, prompts: list[list[int]], count: int) -> None:
        for ids in prompts:
            self._arrivals(ids, count)

    def _arrivals(self, ids: list[int], count: int) -> list[float]:
        """Return the seconds from the call to each token."""
        start = time.perf_counter()
        return [time.perf_counter() - start for _ in self._tokens(ids, count)]


if __name__ == "__main__":
    serve(GeneratorWorker)
