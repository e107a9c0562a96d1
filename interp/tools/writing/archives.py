"""Values as a `.npz` file, which never holds a pickle."""

import itertools
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from interp.ir.dtypes import FLOAT32, Array, in_numpy_dtype
from interp.ir.errors import Error
from interp.ir.types import Data
from interp.lod import LOD_SUFFIX, LoDArray
from interp.tools.writing.files import replacing


def write_archive(path: Path, values: Mapping[str, Data]) -> None:
    """Unlike `np.savez`, this takes any name, `file` included."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        written = set()
        for name, array in itertools.chain.from_iterable(map(_entries, values, values.values())):
            key = name.encode(errors="backslashreplace").decode().replace("\0", "\\0")
            if key in written:
                raise Error(f'two arrays would be called "{key}": choose one with --output')
            written.add(key)
            with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, in_numpy_dtype(array), allow_pickle=False)


def _entries(name: str, data: Data) -> Iterator[tuple[str, Array]]:
    if isinstance(data, np.ndarray):
        yield name, data
    elif isinstance(data, LoDArray):
        yield name, data.data
        yield from _entries(name + LOD_SUFFIX, list(map(np.array, data.lod)))
    elif isinstance(data, dict):
        yield f"{name}/keys", np.array(list(data))
        yield f"{name}/values", np.array(list(data.values()))
    elif not data:
        yield name, np.empty(0, FLOAT32)
    elif all(isinstance(item, dict) and list(item) == list(data[0]) for item in data):
        yield f"{name}/keys", np.array(list(data[0]))
        yield f"{name}/values", np.array([list(item.values()) for item in data])
    else:
        for index, item in enumerate(data):
            yield from _entries(f"{name}/{index}", item)
