"""Chat templates, which turn messages into the prompt that a model was trained on."""

import json
import os
import subprocess
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

from interp.support.errors import InputError, ModelError
from interp.support.extras import require_extra
from interp.support.printable import one_line
from interp.tools.generation.files import ModelFiles, read_text

Messages: TypeAlias = Sequence[Mapping[str, Any]]

_SECONDS = 5.0
_TOKENIZER_CONFIG = "tokenizer_config.json"


class ChatTemplate:
    """A model's chat template. Threads can share it."""

    def __init__(self, path: Path, source: str, special_tokens: Mapping[str, str]) -> None:
        self._path, self._source, self._special_tokens = path, source, special_tokens
        self._idle: list[_Sandbox] = []

    def prepare(self) -> None:
        """Start the sandbox, which then gets ready while the caller does other work."""
        if not self._idle:
            self._idle.append(_Sandbox())

    def render(self, messages: Messages, escape: Callable[[str], str]) -> str:
        """Return the prompt that asks for the next message. `escape` marks the messages' text."""
        try:
            variables = {"messages": _escaped(messages, escape), "add_generation_prompt": True}
            variables |= {"tools": None, "documents": None, **self._special_tokens}
            request = json.dumps({"template": self._source, "variables": variables})
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"messages may hold only what JSON can: {error}") from error
        sandbox = self._take_sandbox()
        reply = sandbox.ask(request)
        if sandbox.is_usable:
            self._idle[:] = [sandbox]
        if "refusal" in reply:
            raise InputError(
                f"the chat template refuses the messages: {one_line(reply['refusal'])}"
            )
        if "failure" in reply:
            raise ModelError(f"{self._path}: the chat template fails: {one_line(reply['failure'])}")
        return reply["text"]

    def _take_sandbox(self) -> "_Sandbox":
        with suppress(IndexError):
            if (sandbox := self._idle.pop()).is_usable:
                return sandbox
        return _Sandbox()


class _Sandbox:
    """A process that runs `sandbox.py`, for as long as this object lives."""

    def __init__(self) -> None:
        if not find_spec("jinja2"):  # Only the other process spends the time to import it.
            require_extra("jinja2", "generate", "a chat template")
        program = Path(__file__).with_name("sandbox.py")
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-P", program, str(_SECONDS), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._end = weakref.finalize(self, _end, self._process)
        self._parent = os.getpid()

    @property
    def is_usable(self) -> bool:
        return self._parent == os.getpid() and self._process.poll() is None

    def ask(self, request: str) -> dict[str, str]:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        try:
            requests.write(request.encode() + b"\n")
            requests.flush()
            return json.loads(replies.readline())
        except (BrokenPipeError, ValueError):
            self._end()
            return {"failure": f"it did not finish within {_SECONDS:g} s and its memory"}
        except BaseException:
            self._end()
            raise


def _end(process: "subprocess.Popen[bytes]") -> None:
    # In a forked child, Popen finds that the process is not its own, and sends no signal.
    with suppress(OSError), process:
        process.kill()


def read_chat_template(files: ModelFiles) -> ChatTemplate | None:
    """Return the template in the first of the places where transformers has kept it, if any."""
    config = files.read_json(_TOKENIZER_CONFIG)
    source: Any
    if path := files.find("chat_template.jinja"):
        source = read_text(path)
    elif path := files.find("chat_template.json"):
        source = files.read_json(path.name).get("chat_template")
    else:
        path, source = files.find(_TOKENIZER_CONFIG), config.get("chat_template")
    if path is None or not source:
        return None
    if isinstance(source, list):
        source = {str(t.get("name")): t.get("template") for t in source if isinstance(t, dict)}
    if isinstance(source, dict):
        source = source.get("default")
    if not isinstance(source, str):
        raise ModelError(f'{path}: chat_template must be a string, or name one as "default"')
    tokens = _special_tokens(files.read_json("special_tokens_map.json")) | _special_tokens(config)
    return ChatTemplate(path, source, tokens)


def _special_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the spellings of `bos_token` and the like, which templates use as variables."""
    found = {key: token for key, token in config.items() if key.endswith("_token")}
    found = {key: t.get("content") if isinstance(t, dict) else t for key, t in found.items()}
    return {key: text for key, text in found.items() if isinstance(text, str)}


def checked_messages(given: object) -> Messages:
    example = '{"role": "user", "content": "Hello"}'
    if not isinstance(given, list | tuple):
        raise InputError(
            f"a prompt is a string, or a list of messages such as {example}, "
            f"and not a {type(given).__name__}"
        )
    if not given:
        raise InputError("the prompt is empty: there are no messages")
    for number, message in enumerate(given, 1):
        match message:
            case {"role": str(), "content": str() | list()} | {"role": str(), "tool_calls": _}:
                continue
        raise InputError(f"message {number} must be like {example}, but is {message!r:.80}")
    return given


def _escaped(item: object, escape: Callable[[str], str]) -> Any:
    if isinstance(item, str):
        return escape(item)
    if isinstance(item, Mapping):
        return {_escaped(key, escape): _escaped(value, escape) for key, value in item.items()}
    return [_escaped(each, escape) for each in item] if isinstance(item, list | tuple) else item
