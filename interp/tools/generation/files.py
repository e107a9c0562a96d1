"""Finding a language model's files, in a folder or on the Hugging Face Hub."""

import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from interp.formats.converters import LFS_POINTER
from interp.formats.folder import is_inside_folder
from interp.model.hub import HUB_SCHEME, Repository
from interp.support.errors import ModelError, UnsupportedError

_Path = TypeVar("_Path", bound=PurePath)

GENAI_CONFIG, CONFIG = "genai_config.json", "config.json"
_COMPANIONS = (
    *(GENAI_CONFIG, CONFIG, "generation_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("chat_template.jinja", "chat_template.json"),
)
"""Every file that is read besides the model."""
_USUAL_MODELS = [
    f"{folder}{name}.onnx"
    for folder in ("", "onnx/")
    for name in ("model", "decoder_model_merged", "decoder_model")
]
"""Optimum's names, best first."""
_DEEPEST_MODEL, _MOST_LISTED = 3, 20


class ModelFiles(NamedTuple):
    """A model, and where its configuration and tokenizer are."""

    name: str
    """What the user called it, for errors."""
    model: str
    """A path or an address for `load`."""
    folders: Sequence[Path]
    """The folders that may hold the other files, nearest first."""

    def find(self, name: str) -> Path | None:
        return next((f / name for f in self.folders if os.path.isfile(f / name)), None)  # noqa: PTH113

    def read_json(self, name: str) -> dict[str, Any]:
        """Return the object in a file, or an empty one if there is no such file."""
        return read_json(path) if (path := self.find(name)) else {}


def read_bytes(path: Path) -> bytes:
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise ModelError(f"{path}: cannot be read: {error.strerror}") from error
    if contents.startswith(LFS_POINTER):
        raise ModelError(f"{path}: is a Git LFS pointer: fetch the file with `git lfs pull`")
    return contents


def as_text(path: Path, contents: bytes) -> str:
    try:
        return contents.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"{path}: is not UTF-8 text: save it as UTF-8") from error


def read_text(path: Path) -> str:
    return as_text(path, read_bytes(path))


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path}: is not valid JSON in UTF-8: {error}") from error
    if not isinstance(document, dict):
        raise ModelError(f"{path}: must hold a JSON object, but holds a {type(document).__name__}")
    return document


def locate(source: str | os.PathLike[str]) -> ModelFiles:
    """Find the files of a folder, of a model's file, or of `hf://owner/repo[/folder or file]`."""
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise ModelError(f"a language model is a folder, a file or an hf:// name, not a {kind}")
    if not (name := os.fsdecode(source)):
        raise ModelError("the model's path is empty")
    if name.startswith(HUB_SCHEME):
        return _on_hub(name)
    return _on_disk(name, Path(os.path.expanduser(name)))  # noqa: PTH111 - it never raises.


def _on_disk(name: str, path: Path) -> ModelFiles:
    if not os.path.exists(path):  # noqa: PTH110 - nor does this.
        advice = f" (on the Hub, it is {HUB_SCHEME}{name})" if _is_like_repository(name) else ""
        raise ModelError(f"{name}: there is no such file or folder{advice}")
    model = path
    if path.is_dir():
        if not (models := _models_under(path)) and (path / CONFIG).is_file():
            _refuse_encoder_decoder(name, path / CONFIG)
        model /= _named_model(path) or _choose_model(name, models)
    return ModelFiles(name, str(model), _folders_near(model.absolute(), path.absolute()))


def _on_hub(address: str) -> ModelFiles:
    """Fetch the small files. The model's own waits until its configuration has been checked."""
    repository, path = Repository.parse(address)
    try:
        listed = repository.files()
    except ModelError:
        snapshot = repository.cached_snapshot()
        if snapshot is None or not (snapshot / path).exists():
            raise
        return _on_disk(address, snapshot / path)

    if path in listed:
        model = PurePosixPath(path)
    else:
        prefix = f"{path}/" if path else ""
        inside = [file.removeprefix(prefix) for file in listed if file.startswith(prefix)]
        if not inside:
            raise ModelError(f"{address}: the repository has no such file or folder")
        named = None
        if GENAI_CONFIG in inside:
            named = _named_model(repository.fetch(prefix + GENAI_CONFIG).parent)
        models = [file for file in inside if file.endswith(".onnx")]
        if not models and CONFIG in inside:
            _refuse_encoder_decoder(address, repository.fetch(prefix + CONFIG))
        model = PurePosixPath(path, named or _choose_model(address, models))

    folders = _folders_near(model, PurePosixPath(path))
    fetched = {}
    for name in _COMPANIONS:
        if nearest := next((f for f in folders if str(f / name) in listed), None):
            fetched[nearest] = repository.fetch(str(nearest / name)).parent
    found = [fetched[folder] for folder in folders if folder in fetched]
    return ModelFiles(address, repository.address_of(str(model)), found)


def _folders_near(model: _Path, given: _Path) -> list[_Path]:
    """Return the model's folder, the one that holds it if it is `onnx`, and those up to `given`."""
    top = model.parent.parent if model.parent.name == "onnx" else model.parent
    return [f for f in model.parents if f.is_relative_to(top) or f.is_relative_to(given)]


def _named_model(folder: Path) -> str | None:
    """Return the file that the folder's genai_config.json names, if it has one."""
    if not os.path.isfile(path := folder / GENAI_CONFIG):  # noqa: PTH113
        return None
    match read_json(path):
        case {"model": {"decoder": {"filename": str(name)}}} if name:
            if not is_inside_folder(name):
                raise ModelError(f"{path}: the model {name!r} is outside its folder")
            return name
    return None


def _models_under(folder: Path) -> list[str]:
    patterns = ("*/" * depth + "*.onnx" for depth in range(_DEEPEST_MODEL))
    return [file.relative_to(folder).as_posix() for each in patterns for file in folder.glob(each)]


def _choose_model(source: str, models: Collection[str]) -> str:
    if any(PurePosixPath(model).name.startswith("encoder_model") for model in models):
        raise encoder_decoder_error(source)
    if usual := next((model for model in _USUAL_MODELS if model in models), None):
        return usual
    if not models:
        name = source.removeprefix(HUB_SCHEME)
        raise ModelError(
            f"{source}: holds no ONNX file. Export one, and give its FOLDER:\n"
            f"  optimum-cli export onnx --task text-generation-with-past --model {name} FOLDER\n"
            "or in 4 bits:\n"
            f"  python -m onnxruntime_genai.models.builder -m {name} -p int4 -e cpu -o FOLDER"
        )
    if len(models) > 1:
        lines = [f"{source.rstrip('/')}/{model}" for model in sorted(models)[:_MOST_LISTED]]
        lines += [f"and {len(models) - _MOST_LISTED:,} more"] * (len(models) > _MOST_LISTED)
        raise ModelError("\n  ".join([f"{source}: holds several models, so name one:", *lines]))
    return next(iter(models))


def _refuse_encoder_decoder(source: str, config: Path) -> None:
    """Say so before advising an export that would be of no use."""
    if read_json(config).get("is_encoder_decoder"):
        raise encoder_decoder_error(source)


def _is_like_repository(name: str) -> bool:
    owner, _, repo = name.partition("/")
    return owner[:1].isalnum() and bool(repo) and "/" not in repo and not os.path.exists(owner)  # noqa: PTH110


def encoder_decoder_error(source: str) -> UnsupportedError:
    return UnsupportedError(
        f"{source}: is an encoder-decoder model, and only decoder-only models can generate. "
        "interp.load runs each of its files."
    )
