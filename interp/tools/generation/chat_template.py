"""Chat templates, which turn messages into the prompt that a model was trained on."""

import json
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

from interp.support.errors import InputError, ModelError
from interp.support.extras import require_extra
from interp.support.printable import one_line
from interp.tools.generation.files import ModelFiles, read_text
from interp.tools.generation.sandbox import ask_sandbox

Messages: TypeAlias = Sequence[Mapping[str, Any]]

_TOKENIZER_CONFIG = "tokenizer_config.json"


class ChatTemplate:
    """A model's chat template."""

    def __init__(self, path: Path, source: str, special_tokens: Mapping[str, str]) -> None:
        self._path, self._source, self._special_tokens = path, source, special_tokens

    def render(self, messages: Messages, escape: Callable[[str], str]) -> str:
        """Return the prompt that asks for the next message. `escape` marks the messages' text."""
        try:
            variables = {"messages": _escaped(messages, escape), "add_generation_prompt": True}
            variables |= {"tools": None, "documents": None, **self._special_tokens}
            request = json.dumps({"template": self._source, "variables": variables})
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"messages may hold only what JSON can: {error}") from error
        if not find_spec("jinja2"):  # Only the other process spends the time to import it.
            require_extra("jinja2", "generate", "a chat template")
        reply = ask_sandbox(request)
        if "refusal" in reply:
            reason = one_line(reply["refusal"])
            raise InputError(f"the chat template refuses the messages: {reason}")
        if "failure" in reply:
            raise ModelError(f"{self._path}: the chat template fails: {one_line(reply['failure'])}")
        return reply["text"]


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
