"""A run's results, in the format that a file's suffix names."""

from collections.abc import Callable, Mapping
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
    """Raises if the results cannot fit. What their types leave open passes."""


class ResultsFile:
    """Where results go. `rate` is the samples per second of sound."""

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
        try:
            self._format.check(types)
        except InputError as error:
            raise self._misfit(error) from error

    def write(self, values: Mapping[str, Data]) -> None:
        self.require_fit({name: type_of(without_lod(data)) for name, data in values.items()})
        try:
            with atomic_write(self._path) as file:
                self._format.write(file, values)
        except InputError as error:
            raise self._misfit(error) from error

    def _misfit(self, error: InputError) -> InputError:
        formats = f"The formats are {', '.join(SUFFIXES)}, of which .npz and .json hold any result."
        return InputError(f"{self._path}: {error}. {formats}")
