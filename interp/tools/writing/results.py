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
from interp.tools.writing import archives

SUFFIXES = (".npz", ".npy", ".safetensors", ".json", ".csv", ".tsv", ".png", ".wav")


class _Format(NamedTuple):
    write: Callable[[BinaryIO, Mapping[str, Data]], None]
    check: Callable[[Mapping[str, Type]], object] = lambda _: None
    """A check that raises if these types cannot fit. Unknown dims pass."""


def _format(suffix: str, rate: int | None) -> _Format:
    """Return the format of `suffix`, importing only its own writer."""
    if suffix in (".csv", ".tsv"):
        from interp.tools.writing.tables import check_table, write_table

        delimiter = "," if suffix == ".csv" else "\t"
        return _Format(partial(write_table, delimiter=delimiter), check_table)
    if suffix == ".png":
        from interp.tools.writing.media import check_png, write_png

        return _Format(write_png, check_png)
    if suffix == ".wav":
        from interp.tools.writing.media import check_wav, write_wav

        return _Format(partial(write_wav, rate=rate), partial(check_wav, rate=rate))
    return {
        ".npz": _Format(archives.write_npz),
        ".npy": _Format(archives.write_npy, archives.only_tensor),
        ".safetensors": _Format(archives.write_safetensors, archives.check_safetensors),
        ".json": _Format(archives.write_json),
    }[suffix]


class ResultsFile:
    """A file for results. `rate` is the sample rate of sound."""

    def __init__(self, path: Path, rate: int | None = None) -> None:
        self._path = path
        self._format = _format(checked_suffix(path, SUFFIXES), rate)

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
