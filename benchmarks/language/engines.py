"""The three engines behind one interface."""

import json
import sys
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.language.llama_cpp import program
from benchmarks.language.subjects import Subject
from benchmarks.process import WorkerProcess
from benchmarks.starts.install import output_of
from benchmarks.starts.timing import Usage, time_process
from interp.support.properties import cached_property

CONTEXT = 4096
"""The tokens that the peers allocate a cache for, which sets their memory."""
REPEATS = 2
"""The samples that an engine gives in one turn."""


class Engine(ABC):
    """One engine, with one model and one choice of options. Rates are in tokens per second."""

    variant = ""
    """The choice of options, if the engine has several."""

    @abstractmethod
    def prompt_rates(self, ids: list[int]) -> list[float]: ...

    @abstractmethod
    def decoding_rates(self, ids: list[int], count: int) -> list[float]: ...

    @abstractmethod
    def reply(self, message: str, max_tokens: int) -> Usage:
        """Run a whole process that applies the chat template, and prints the likeliest reply."""


class _InPython(Engine):
    """An engine whose rates come from a worker, which lives until `running` is closed."""

    name: str

    def __init__(self, folder: Path, threads: int, running: ExitStack) -> None:
        self._folder, self._threads, self._running = folder.resolve(), threads, running

    def prompt_rates(self, ids: list[int]) -> list[float]:
        return self.ask("prompt_rates", ids, REPEATS)

    def decoding_rates(self, ids: list[int], count: int) -> list[float]:
        return self.ask("decoding_rates", ids, count, REPEATS)

    def ask(self, method: str, *arguments: object) -> Any:
        result = self._worker.ask(method, *arguments)
        self._worker.ask("wait_until_idle")
        return result

    @cached_property
    def _worker(self) -> WorkerProcess:
        arguments = self._threads, self.name, self._folder, CONTEXT
        return self._running.enter_context(WorkerProcess("benchmarks.language.worker", *arguments))


class Interp(_InPython):
    name = "interp"

    def __init__(self, folder: Path, threads: int, running: ExitStack) -> None:
        super().__init__(folder, threads, running)
        self._answered: set[str] = set()

    def reply(self, message: str, max_tokens: int) -> Usage:
        command = Path(sysconfig.get_path("scripts"), "interp"), "generate", self._folder, message
        options = "--temperature", 0, "--max-tokens", max_tokens, "--threads", self._threads
        if message not in self._answered:  # The figures are those of a warm cache on disk.
            output_of(*command, *options)
            self._answered.add(message)
        return time_process(*command, *options)


class Genai(_InPython):
    name = "onnxruntime-genai"

    def reply(self, message: str, max_tokens: int) -> Usage:
        script = sys.executable, "-P", Path(__file__).with_name("on_genai.py")
        return time_process(*script, self._folder, self._threads, CONTEXT, message, max_tokens)


@dataclass(frozen=True)
class LlamaCpp(Engine):
    """Its rates are llama-bench's, which draws tokens at random, and so pays for no sampling."""

    gguf: Path
    threads: int
    flash_attention: bool

    @property
    def variant(self) -> str:  # type: ignore[override]
        return f"{'with' if self.flash_attention else 'without'} flash attention"

    def prompt_rates(self, ids: list[int]) -> list[float]:
        return self._bench("--n-prompt", len(ids), "--n-gen", 0)

    def decoding_rates(self, ids: list[int], count: int) -> list[float]:
        return self._bench("--n-prompt", 0, "--n-depth", len(ids), "--n-gen", count)

    def reply(self, message: str, max_tokens: int) -> Usage:
        return time_process(
            *self._command("llama-completion"),
            *("--flash-attn", "on" if self.flash_attention else "off", "--ctx-size", CONTEXT),
            *("--no-warmup", "--fit", "off"),  # Either would delay the first token.
            *("--jinja", "--single-turn", "--no-escape", "--no-display-prompt", "--offline"),
            *("--temp", 0, "--predict", max_tokens, "--prompt", message),
        )

    def _bench(self, *test: object) -> list[float]:
        options = "--flash-attn", int(self.flash_attention), "--repetitions", REPEATS
        printed = output_of(*self._command("llama-bench"), *options, *test, "--output", "json")
        (result,) = json.loads(printed)
        return result["samples_ts"]

    def _command(self, name: str) -> list[object]:
        return [program(name), "--model", self.gguf, "--threads", self.threads]


ENGINES: dict[str, Callable[[Subject, int, ExitStack], list[Engine]]] = {
    "interp": lambda subject, *settings: [Interp(subject.folder(), *settings)],
    "onnxruntime-genai": lambda subject, *settings: [Genai(subject.folder(), *settings)],
    "llama.cpp": lambda subject, threads, _: [
        LlamaCpp(subject.gguf(), threads, flash_attention) for flash_attention in (True, False)
    ],
}
"""Each engine's variants, for a model and a number of threads."""
