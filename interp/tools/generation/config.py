"""A decoder's settings, from ONNX Runtime's genai_config.json or transformers' config.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from interp.support.errors import InputError, ModelError, UnsupportedError
from interp.tools.generation.files import CONFIG, GENAI_CONFIG, ModelFiles, encoder_decoder_error
from interp.tools.generation.sampling import Sampling

_Kind = TypeVar("_Kind")
_KINDS = {
    bool: "true or false",
    dict: "an object",
    int: "a whole number",
    list: "a list",
    str: "a string",
}
_WINDOW_SLACK = 64
"""The slots of a windowed cache beyond its window. It shifts its tokens once in so many steps."""


@dataclass(frozen=True)
class Config:
    """What a model's files say about it. A size is None where they do not give it."""

    context_length: int | None
    vocab_size: int | None
    kv_heads: int | None
    head_size: int | None
    stop_tokens: tuple[int, ...]
    sampling: Sampling
    does_sample: bool
    """Whether the model asks for sampling, and not for the likeliest token."""
    architectures: tuple[str, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    """The graph's names of inputs and outputs, by their usual ones. `%d` stands for a layer."""
    window_slots: Mapping[int, int] = field(default_factory=dict)
    """The fixed capacity of each layer whose cache holds only a sliding window."""


class _Section:
    """An object in a JSON file. Its errors name the file and the key."""

    def __init__(self, file: str, items: Mapping[str, Any], prefix: str = "") -> None:
        self._file, self.items, self._prefix = file, items, prefix

    @staticmethod
    def read(files: ModelFiles, name: str) -> "_Section":
        return _Section(str(files.find(name)), files.read_json(name))

    def section(self, key: str) -> "_Section":
        return _Section(self._file, self.get(key, dict) or {}, f"{self._prefix}{key}.")

    def get(self, key: str, kind: type[_Kind]) -> _Kind | None:
        found = _whole_as_int(self.items.get(key))
        if found is not None and type(found) is not kind:
            raise self.error(f"{key} must be {_KINDS[kind]}, but is {found!r:.60}")
        return found

    def size(self, *keys: str) -> int | None:
        """Return the first of these sizes that is given. Configs write "none" as 0 or -1 too."""
        return next((size for key in keys if (size := self.get(key, int) or 0) > 0), None)

    def integers(self, key: str) -> tuple[int, ...]:
        """Return a list of integers, which may be written as a single one."""
        found = self.items.get(key)
        items = found if isinstance(found, list) else [] if found is None else [found]
        if any(type(_whole_as_int(item)) is not int for item in items):
            raise self.error(f"{key} must be whole numbers, but is {found!r:.60}")
        return tuple(map(int, items))

    def sampling(self) -> Sampling:
        given = {key: self.items.get(key) for key in Sampling._fields}
        if isinstance(top_k := given["top_k"], int | float):
            given["top_k"] = self.size("top_k") if top_k > 0 else None
        try:
            return Sampling().overridden(**given)
        except InputError as error:
            raise self.error(str(error)) from error

    def error(self, problem: str) -> ModelError:
        return ModelError(f"{self._file}: {self._prefix}{problem}")


def _whole_as_int(found: Any) -> Any:
    """Return 2 for 2.0, since JSON has only one kind of number."""
    return int(found) if isinstance(found, float) and found.is_integer() else found


def read_config(files: ModelFiles) -> Config:
    return _of_builder(files) if files.find(GENAI_CONFIG) else _of_transformers(files)


def _of_builder(files: ModelFiles) -> Config:
    document = _Section.read(files, GENAI_CONFIG)
    model, search = document.section("model"), document.section("search")
    decoder = model.section("decoder")
    if "encoder" in model.items or "encoder_decoder_init" in model.items:
        raise encoder_decoder_error(files.name)
    if not decoder.items:
        raise model.error("decoder is missing")
    window = decoder.section("sliding_window")
    if "pipeline" in decoder.items or window.get("slide_inputs", bool):
        raise UnsupportedError(
            f"{files.name}: was built for the fixed shapes of an NPU: build it with `-e cpu`"
        )
    names = {
        key: name
        for section in (decoder.section("inputs"), decoder.section("outputs"))
        for key in section.items
        if (name := section.get(key, str))
    }
    size = window.size("window_size")
    slots = size and size + (window.size("cache_slack") or _WINDOW_SLACK)
    return Config(
        context_length=model.size("context_length"),
        vocab_size=model.size("vocab_size"),
        kv_heads=decoder.size("num_key_value_heads", "num_attention_heads"),
        head_size=decoder.size("head_size"),
        stop_tokens=model.integers("eos_token_id"),
        sampling=search.sampling(),
        does_sample=bool(search.get("do_sample", bool)),
        names=names,
        window_slots=dict.fromkeys(window.integers("layers"), slots) if slots else {},
    )


def _of_transformers(files: ModelFiles) -> Config:
    config, search = _Section.read(files, CONFIG), _Section.read(files, "generation_config.json")
    if config.get("is_encoder_decoder", bool):
        raise encoder_decoder_error(files.name)
    model = text if (text := config.section("text_config")).items else config
    search = search if search.items else config  # Where older models have these settings.
    heads = model.size("num_attention_heads", "n_head", "n_heads", "num_heads")
    width = model.size("hidden_size", "n_embd", "d_model")
    stops = (section.integers("eos_token_id") for section in (search, config, model))
    return Config(
        context_length=model.size("max_position_embeddings", "n_positions", "max_seq_len"),
        vocab_size=model.size("vocab_size"),
        kv_heads=1 if model.get("multi_query", bool) else _kv_heads(model) or heads,
        head_size=model.size("head_dim") or (width // heads if width and heads else None),
        stop_tokens=next(filter(None, stops), ()),
        sampling=search.sampling(),
        does_sample=bool(search.get("do_sample", bool)),
        architectures=tuple(map(str, config.get("architectures", list) or ())),
    )


def _kv_heads(model: _Section) -> int | None:
    """Return the count of key and value heads, unless each layer has its own."""
    is_per_layer = isinstance(model.items.get("num_key_value_heads"), list)
    return None if is_per_layer else model.size("num_key_value_heads")
