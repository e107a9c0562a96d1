"""The files beside a model. Every file that a model names is opened here, or refused."""

import os
from pathlib import Path, PureWindowsPath

import numpy as np

from interp.ir.dtypes import Array, DType
from interp.support.errors import ModelError
from interp.support.folding import count_folded, count_stored
from interp.support.mapping import read_or_map

_HUB_STORE_MARKER = ".huggingface-shared-blobs"
_LARGE_FILE = 1 << 28


def is_inside_folder(location: str) -> bool:
    """Return whether a relative path stays inside its folder, ignoring links.

    The path is read as Windows would, which finds every way out that POSIX has too.
    """
    path = PureWindowsPath(location)
    return not path.anchor and ".." not in path.parts and "\0" not in location


class ModelFolder:
    """A model's folder. Links may lead only into it, or into the `model` file's real folder."""

    def __init__(self, path: Path, model: Path | None = None) -> None:
        self.path = path
        real = _resolved(path)
        self._roots = [real, *_hub_stores(real), *([_resolved(model).parent] if model else [])]
        self._mapped: dict[Path, memoryview] = {}
        self.opened: dict[str, memoryview] = {}
        """What `map` has returned, by location."""

    @staticmethod
    def of(source: object, folder: "Path | ModelFolder | None") -> "ModelFolder | None":
        if folder is not None:
            return folder if isinstance(folder, ModelFolder) else ModelFolder(folder)
        return ModelFolder(source.parent, source) if isinstance(source, Path) else None

    def read_model(self, file: Path) -> bytes:
        return file.read_bytes()

    def map(self, location: str) -> memoryview:
        """Return the contents of a file. Errors do not name the file; the caller adds that."""
        if not is_inside_folder(location):
            raise ModelError("is outside the model's folder")
        real = _resolved(self.path / location)
        if not any(map(real.is_relative_to, self._roots)):
            raise ModelError("leads outside the model's folder, through a link")
        if real not in self._mapped:
            self._mapped[real] = _mapped(real)
            count_stored(len(self._mapped[real]))
        return self.opened.setdefault(location, self._mapped[real])


def array_in(data: bytes | memoryview, dtype: DType) -> Array:
    """View `data` as an array. Unaligned data is copied, unless it is part of a large file."""
    array = np.frombuffer(data, dtype)
    whole = data.obj if isinstance(data, memoryview) else data
    if array.flags.aligned or memoryview(whole).nbytes >= _LARGE_FILE:
        return array
    count_folded(array.nbytes)
    return array.copy()


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike `resolve`, it never raises.


def _hub_stores(folder: Path) -> list[Path]:
    """Return the folders that a Hugging Face snapshot links to: its own and the shared `blobs`.

    The model's link does not tell both, since only large files are shared.
    """
    for snapshots in folder.parents:
        repository = snapshots.parent
        if snapshots.name == "snapshots" and repository.name.startswith("models--"):
            shared = repository.parent / "blobs"
            is_shared = os.path.lexists(shared / _HUB_STORE_MARKER)
            return [repository / "blobs", *([shared] if is_shared else [])]
    return []


def _mapped(path: Path) -> memoryview:
    try:
        if not path.exists():
            raise ModelError("is missing")
        if not path.is_file():  # Opening a pipe waits, and opening a device may set it off.
            raise ModelError("is not a regular file")
        with path.open("rb") as file:
            return read_or_map(file)
    except OSError as error:
        raise ModelError(f"cannot be read: {error.strerror}") from error
