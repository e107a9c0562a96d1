"""Values in `.npy` and `.npz` files, which never hold a pickle."""

import io
import itertools
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from interp.ir.dtypes import FLOAT32, INT8, STRING, Array, is_float
from interp.ir.errors import Error, InputError
from interp.ir.types import Data
from interp.lod import LOD_SUFFIX, LoDArray
from interp.tools.writing.files import replacing


def in_numpy_dtype(array: Array) -> Array:
    """The same values in a dtype of NumPy's own."""
    if array.dtype == STRING:
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(FLOAT32 if is_float(array.dtype) else INT8)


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


def read_array(content: bytes) -> Array:
    try:
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except MemoryError:
        raise
    except Exception as error:  # A damaged header raises whatever Python's own parser does.
        if "allow_pickle" in str(error):
            raise InputError(
                "holds pickled objects, which are never loaded: save text with dtype=str"
            ) from error
        raise InputError(f"is not a .npy array, or is cut short or damaged: {error}") from error


def read_archive(content: bytes) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
    except MemoryError:
        raise
    except Exception as error:  # Each decompressor has errors of its own.
        raise InputError(f"is not a .npz archive, or is cut short or damaged: {error}") from error
    return {name.removesuffix(".npy"): read_array(entry) for name, entry in entries.items()}
