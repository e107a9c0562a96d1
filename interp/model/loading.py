"""`load`: from a path, an address, bytes or a proto to a `Model`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from interp.backends import checked
from interp.cache.graphs import GraphCache
from interp.cache.keys import cache_seed
from interp.cache.programs import ProgramCache
from interp.formats.converters import HEAD_BYTES, LFS_POINTER, converter, format_of
from interp.formats.folder import ModelFolder
from interp.formats.source import Origin, Source
from interp.model.hub import HUB_SCHEME, download
from interp.model.model import Model
from interp.runtime.backend import Settings
from interp.runtime.plan_cache import PlanCache
from interp.support.errors import Error, FormatError, ModelError
from interp.support.folders import cache_folder, is_kept_off_disk
from interp.support.folding import folding_budget
from interp.support.mapping import collecting_mapped_files
from interp.support.memory import reporting_oom

if TYPE_CHECKING:
    import onnx

_PADDLE_RULES = ("auto", "classic", "current")


@reporting_oom("loading the model")
def load(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto,
    device: str = "cpu",
    threads: int | None = None,
    *,
    folder: str | os.PathLike[str] | None = None,
    optimize: bool = True,
    paddle_rules: str = "auto",
    precision: str = "float32",
) -> Model:
    """Load a model from a path, a folder that holds one, `hf://owner/repo/file`, bytes or a proto.

    `folder` holds the files of its weights, and defaults to that of the model's own file.
    `threads` defaults to the cores that this process may use. Without `optimize`, the graph runs
    as written, on the NumPy definitions. A Paddle model is also named by the common prefix of its
    files, and follows `paddle_rules`: "classic", "current" or "auto". `precision` lets float32
    GEMMs round their operands: to "bfloat16" on a CPU, or to "tf32" on a GPU.
    """
    if not (isinstance(paddle_rules, str) and paddle_rules in _PADDLE_RULES):
        choices = ", ".join(map(repr, _PADDLE_RULES))
        raise ModelError(f"paddle_rules must be one of {choices}, but is {paddle_rules!r}")
    weights = None if folder is None else _folder(folder)
    if isinstance(source, str) and source.startswith(HUB_SCHEME):
        source = download(source)
    found = _model_file(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else source
    settings = checked(Settings(device, threads, optimize, precision))
    convert = partial(_convert, paddle_rules=paddle_rules)
    if not isinstance(found, Path):
        return Model(convert(_in_memory(found), weights), **settings._asdict())
    with _naming(found):
        is_onnx = format_of(_head(found)) == "onnx"
        is_on_disk = not is_kept_off_disk(found.stat())
    is_cached = is_on_disk and settings.optimize and settings.device == "cpu"
    if is_cached and (seed := cache_seed()) is not None:
        graph = GraphCache(found, weights, convert, seed, is_onnx=is_onnx)
        model = Model(graph.source, **settings._asdict(), stored=ProgramCache(graph))
    else:
        stored = PlanCache(cache_folder() if is_on_disk else None)
        model = Model(convert(found, weights), **settings._asdict(), stored=stored)
    model.origin = Origin.of(found, weights)
    return model


def _in_memory(source: object) -> bytes | onnx.ModelProto:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if (kind := type(source).__name__) != "ModelProto":
        raise ModelError(f"a model is a path, bytes or an onnx.ModelProto, not a {kind}")
    return cast("onnx.ModelProto", source)


def _convert(
    source: Path | bytes | onnx.ModelProto, folder: Path | ModelFolder | None, paddle_rules: str
) -> Source:
    with _naming(source if isinstance(source, Path) else "the model"):
        format_name = format_of(_head(source)) if isinstance(source, Path | bytes) else "onnx"
        options = {"rules": paddle_rules} if format_name == "paddle" else {}
        with reporting_oom("loading it"), folding_budget(), collecting_mapped_files() as files:
            result: Source = converter(format_name).read_model(source, folder, **options)
    return replace(result, files=files)


@contextmanager
def _naming(model: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"{model}: cannot be read: {error.strerror}") from error
    except Error as error:
        raise type(error)(f"{model}: {error}") from error


def _folder(given: object) -> Path:
    if not (isinstance(given, str | os.PathLike) and os.path.isdir(os.path.expanduser(given))):  # noqa: PTH111, PTH112
        raise ModelError(f"folder must name a folder that exists, but is {given!r}")
    return Path(os.fsdecode(given)).expanduser()


def _model_file(name: str) -> Path:
    """Return the file that a path, a folder or the prefix of Paddle's files stands for."""
    if not name:
        raise ModelError("the model's path is empty")
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - unlike Path's, it never raises.
    if not os.path.exists(path):  # noqa: PTH110 - nor does this.
        if program := converter("paddle").file_with_prefix(path):
            return program
        raise ModelError(f"{path}: there is no such file or folder")
    if not path.is_dir():
        return path
    found = _models_in(path) or [
        file for folder in sorted(path.glob("*/")) for file in _models_in(folder)
    ]
    if len(found) != 1:
        names = ", ".join(str(file.relative_to(path)) for file in found)
        problem = f"holds several models, so name one: {names}" if found else "holds no model"
        raise ModelError(f"{path}: the folder {problem}")
    return found[0]


def _models_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.onnx")) or converter("paddle").files_in(folder)


def _head(source: Path | bytes) -> bytes:
    if isinstance(source, Path):
        if not source.is_file():
            raise ModelError("is not a regular file")
        with source.open("rb") as file:
            source = file.read(HEAD_BYTES)
    if not source:
        raise FormatError("is empty")
    if source.startswith(LFS_POINTER):
        raise ModelError("is a Git LFS pointer, not the model itself: fetch it with `git lfs pull`")
    return source[:HEAD_BYTES]
