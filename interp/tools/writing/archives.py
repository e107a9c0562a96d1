"""Results as arrays by name: `.npz`, `.npy`, `.safetensors` and `.json`. None holds a pickle."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from interp.ir.dtypes import FLOAT32, STRING, Array, dtype_name, in_numpy_dtype
from interp.ir.types import Data, MapType, SequenceType, TensorType, Type, type_of
from interp.model.lod import LOD_SUFFIX, LoDArray
from interp.support.errors import InputError
from interp.support.extras import require_extra
from interp.tools.reading.errors import quoted

_SAFETENSORS_HEADER_KEY = "__metadata__"


def write_npz(file: BinaryIO, values: Mapping[str, Data]) -> None:
    """Write a zip of `.npy` files. Unlike `np.savez`, this takes any name, `file` included."""
    import zipfile

    with zipfile.ZipFile(file, "w") as archive:
        for key, array in _arrays(values).items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, in_numpy_dtype(array), allow_pickle=False)


def write_npy(file: BinaryIO, values: Mapping[str, Data]) -> None:
    np.lib.format.write_array(file, in_numpy_dtype(only_array(values)[1]), allow_pickle=False)


def write_json(file: BinaryIO, values: Mapping[str, Data]) -> None:
    """Write an object of values by name, as `-i` reads it."""
    from interp.tools.writing.json_data import dump_json

    document: dict[str, object] = {}
    for name, data in values.items():
        has_lod = isinstance(data, LoDArray)
        document |= {name: data.data, name + LOD_SUFFIX: data.lod} if has_lod else {name: data}
    file.write(f"{dump_json(document)}\n".encode())


def check_safetensors(types: Mapping[str, Type]) -> Any:
    """Refuse what the format cannot hold, and return its library."""
    for name, type_ in types.items():
        is_unsupported = isinstance(type_, TensorType) and type_.dtype in (STRING, np.complex128)
        if is_unsupported or name == _SAFETENSORS_HEADER_KEY:
            raise InputError(f'safetensors cannot hold "{name}", which is {type_}')
    return require_extra("safetensors.numpy", "safetensors", "writing safetensors")


def write_safetensors(file: BinaryIO, values: Mapping[str, Data]) -> None:
    arrays = {key: _for_safetensors(array) for key, array in _arrays(values).items()}
    library = check_safetensors({key: type_of(array) for key, array in arrays.items()})
    file.write(library.save(arrays))


def _for_safetensors(array: Array) -> Array:
    # The library copies an array's memory as it lies, whatever its strides.
    if array.dtype.kind in "UO":
        return array.astype(STRING)
    is_kept = dtype_name(array.dtype) == "bfloat16"
    return np.asarray(array if is_kept else in_numpy_dtype(array), order="C")


def only_tensor(types: Mapping[str, Type]) -> tuple[str, TensorType | None]:
    """Return the one result's name, and its type if that is a tensor's."""
    name = _only_name(types)
    if isinstance(type_ := types[name], SequenceType | MapType):
        raise InputError(f'this format holds a tensor, but "{name}" is a {type_}')
    return name, type_ if isinstance(type_, TensorType) else None


def only_array(values: Mapping[str, Data]) -> tuple[str, Array]:
    require_no_lod(values)
    name = _only_name(values)
    if not isinstance(values[name], np.ndarray):
        raise InputError(f'this format holds a tensor, but "{name}" is absent')
    return name, values[name]


def require_no_lod(values: Mapping[str, Data]) -> None:
    for name, data in values.items():
        if isinstance(data, LoDArray):
            raise InputError(f'this format has no place for the LoD of "{name}"')


def _only_name(names: Collection[str]) -> str:
    if len(names) != 1:
        raise InputError(f"this format holds one result, so choose one of {quoted(names)}")
    return next(iter(names))


def _arrays(values: Mapping[str, Data]) -> dict[str, Array]:
    arrays = {}
    for name, array in itertools.chain.from_iterable(map(_entries, values, values.values())):
        key = name.encode(errors="backslashreplace").decode().replace("\0", "\\0")
        if key in arrays:
            raise InputError(f'two arrays would be called "{key}": choose one with --output')
        arrays[key] = array
    return arrays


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
