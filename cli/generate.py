"""`interp generate`."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import click

import interp
from interp.tools.units import counted

from .options import device_option, threads_option
from .process import resume_collection
from .terminal import note, show, show_prose, showing_compilation

_MOST_HISTORY = 0.75
"""The share of the context that a chat's earlier turns may fill. The answer needs the rest."""
_KEPT_HISTORY = 0.5
"""What is kept of them then. That outdates the KV cache, so it must not happen at each turn."""


@click.command()
@click.argument("source", metavar="MODEL")
@click.argument("prompt", required=False)
@click.option(
    "--max-tokens",
    type=click.IntRange(0),
    metavar="N",
    help="Stop after this many tokens. By default, when the model ends or its context is full.",
)
@click.option(
    "--temperature",
    type=click.FloatRange(0),
    metavar="T",
    help="Sample at this temperature. 0 always takes the likeliest token.",
)
@click.option(
    "--top-k",
    type=click.IntRange(0),
    metavar="K",
    help="Sample among the K likeliest tokens. 0 means all.",
)
@click.option(
    "--top-p",
    type=click.FloatRange(0, 1),
    metavar="P",
    help="Sample among the likeliest tokens whose probabilities add up to P.",
)
@click.option(
    "--repetition-penalty",
    type=click.FloatRange(0, min_open=True),
    metavar="R",
    help="Above 1, make the tokens that have occurred less likely.",
)
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Make sampling repeatable.")
@click.option("--stop", multiple=True, metavar="TEXT", help="Stop before this text. Repeatable.")
@click.option("--system", metavar="TEXT", help="The system message of the chat template.")
@click.option("--raw", is_flag=True, help="Continue the prompt as it is, with no chat template.")
@device_option
@threads_option
def generate(
    source: str,
    prompt: str | None,
    stop: tuple[str, ...],
    system: str | None,
    raw: bool,
    device: str,
    threads: int | None,
    **sampling: Any,
) -> None:
    """Generate text with a language model.

    MODEL is a folder, a model's file in one, or hf://owner/repo[/path]. PROMPT goes into the
    model's chat template if it has one, and is continued otherwise. Without it, the prompt is read
    from standard input, or a chat starts on a terminal. Sampling defaults to the model's settings.

    \b
      interp generate ./smollm2 "What is the capital of France?" --temperature 0
      interp generate ./gpt2 "Once upon a time" --top-p 0.9 --seed 1 --max-tokens 50
      interp generate ./smollm2 --system "Summarise the text." < report.txt
    """
    if raw and system is not None:
        raise click.UsageError("--system needs the chat template, which --raw leaves out")
    if "" in stop:
        raise click.UsageError("--stop needs some text")
    if prompt is None and not (sys.stdin and sys.stdin.isatty()):
        prompt = _piped_prompt()
    if prompt == "":
        raise interp.InputError("the prompt is empty: give it after MODEL, or on standard input")
    if not raw:
        from interp.tools.generation.sandbox import prepare_sandbox

        prepare_sandbox()
    with showing_compilation():
        generator = interp.Generator(source, device, threads)
    is_chat = not raw and generator.has_chat_template
    if system is not None and not is_chat:
        raise interp.InputError(f"{source}: has no chat template, so it takes no --system")
    conversation = _Conversation(generator, is_chat, system, stop, sampling)
    if prompt is None:
        _chat(conversation)
    else:
        conversation.answer(prompt)


def _piped_prompt() -> str:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig") if sys.stdin else ""
    except UnicodeDecodeError as error:
        raise interp.InputError(f"standard input is not UTF-8 text: {error}") from error
    return text.removesuffix("\n").removesuffix("\r")


def _chat(conversation: _Conversation) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401 - it lets `input` edit lines, and recall earlier ones.
    resume_collection()
    if not conversation.is_chat:
        note("With no chat template, each line is continued by itself.")
    note("Ctrl-C stops an answer, and Ctrl-D leaves.")
    while True:
        try:
            if (line := input("> " if sys.stdout.isatty() else "")).strip():
                conversation.answer(line)
        except EOFError:
            note("")
            return
        except KeyboardInterrupt:
            note("")
        except (interp.InputError, UnicodeDecodeError) as error:
            note(f"Error: {error}")


class _Conversation:
    """Prints the answers to prompts. In a chat, each prompt follows the turns before it."""

    def __init__(
        self,
        generator: interp.Generator,
        is_chat: bool,
        system: str | None,
        stop: Sequence[str],
        sampling: dict[str, Any],
    ) -> None:
        self.is_chat = is_chat
        self._generator, self._stop, self._sampling = generator, stop, sampling
        self._system = [] if system is None else [{"role": "system", "content": system}]
        self._turns: list[dict[str, str]] = []

    def answer(self, prompt: str) -> None:
        generator, pieces = self._generator, list[str]()
        question = {"role": "user", "content": prompt}
        ids = self._encode_turn(question) if self.is_chat else generator.encode(prompt)
        with closing(generator.tokens(ids, **self._sampling)) as tokens:
            timed, after = _TimedTokens(tokens), () if self.is_chat else ids
            try:
                for piece in generator.decode(timed, after=after, stop=self._stop):
                    pieces.append(piece)
                    show_prose(piece)
            finally:  # What was said before a Ctrl-C belongs to the chat too.
                if pieces and self.is_chat:
                    self._turns += question, {"role": "assistant", "content": "".join(pieces)}
        show()
        if len(ids) + timed.count == generator.context_length:
            note(f"Stopped at the model's context length, {generator.context_length:,} tokens.")
        note(timed.report(len(ids)))

    def _encode_turn(self, question: dict[str, str]) -> list[int]:
        """Return the tokens of the chat, without its oldest turns if they leave too little room."""
        length, first = self._generator.context_length, 0

        def encoded() -> list[int]:
            return self._generator.encode([*self._system, *self._turns[first:], question])

        ids = encoded()
        if length is None or len(ids) <= _MOST_HISTORY * length:
            return ids
        while first < len(self._turns) and len(ids) > _KEPT_HISTORY * length:
            first += 2
            ids = encoded()
        if first and len(ids) < length:
            del self._turns[:first]
            note("The context is nearly full, so the model forgets the oldest turns.")
        return ids


class _TimedTokens:
    """Passes tokens on, and notes when the first and the last came."""

    def __init__(self, tokens: Iterator[int]) -> None:
        self._tokens, self.count = tokens, 0
        self._start = self._first = self._last = time.perf_counter()

    def __iter__(self) -> Iterator[int]:
        with showing_compilation():  # Its spinner must be gone before any text is printed.
            first = next(self._tokens, None)
        self._first = self._last = time.perf_counter()
        if first is not None:
            self.count = 1
            yield first
        for token in self._tokens:
            self.count, self._last = self.count + 1, time.perf_counter()
            yield token

    def report(self, prompt_length: int) -> str:
        """Say how long the first token took, and how fast the others came, if there were any."""
        wait, rest = self._first - self._start, self._last - self._first
        rate = (self.count - 1) / rest if self.count > 1 else self.count / wait
        return (
            f"Prompt: {counted(prompt_length, 'token')} in {wait:.2f} s. "
            f"Output: {counted(self.count, 'token')}, {rate:,.1f} tokens/s."
        )
