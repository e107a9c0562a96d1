"""A run's results, in the format that a file's suffix names."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from interp.ir.types import Data, Type, type_of
from interp.model.lod import without_lod
from interp.support.errors import InputError
from interp.support.files import atomic_write, checked_suffix
from interp.tools.writing import archives, media, tables

SUFFIXES = (".npz", ".npy", ".safetensors", ".json", ".csv", ".tsv", ".png", ".wav")


class _Format(NamedTuple):
    write: Callable[[BinaryIO, Mapping[str, Data]], None]
    check: Callable[[Mapping[str, Type]], object] = lambda _: None
    """A check that raises if these types cannot fit. Unknown dims pass."""


class ResultsFile:
    """A file for results. `rate` is the sample rate of sound."""

    def __init__(self, path: Path, rate: int | None = None) -> None:
        self._path = path
        self._format = {
            ".npz": _Format(archives.write_npz),
            ".npy": _Format(archives.write_npy, archives.only_tensor),
            ".safetensors": _Format(archives.write_safetensors, archives.check_safetensors),
            ".json": _Format(archives.write_json),
            ".csv": _Format(partial(tables.write_table, delimiter=","), tables.check_table),
            ".tsv": _Format(partial(tables.write_table, delimiter="\t"), tables.check_table),
            ".png": _Format(media.write_png, media.check_png),
            ".wav": _Format(
                partial(media.write_wav, rate=rate), partial(media.check_wav, rate=rate)
            ),
        }[checked_suffix(path, SUFFIXES)]

    def require_fit(self, types: Mapping[str, Type]) -> None:
        """Refuse results of these types, before they are computed, if the file cannot hold them."""
        with self._naming_formats():
            self._format.check(types)

    def write(self, values: Mapping[str, Data]) -> None:
        self.require_fit({name: type_of(without_lod(data)) for name, data in values.items()})
        with self._naming_formats(), atomic_write(self._path) as file:
            self._format.write(file, values)

    @contextmanager
    def _naming_formats(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            formats = f"{', '.join(SUFFIXES)}, of which .npz and .json hold any result"
            raise InputError(f"{self._path}: {error}. The formats are {formats}.") from error
