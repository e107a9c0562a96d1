"""Arrays from `.npy`, `.npz` and `.safetensors` files. A pickle is never loaded."""

import io
import zipfile

import numpy as np

from interp.ir.dtypes import Array, dtype_named
from interp.support.errors import InputError
from interp.support.extras import require_extra
from interp.tools.reading.problems import decoding

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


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
    with decoding("a .npz archive"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    return {name.removesuffix(".npy"): read_array(entry) for name, entry in entries.items()}


def read_safetensors(content: bytes) -> dict[str, Array]:
    """The library's own loader for NumPy lacks the narrow floats."""
    safetensors = require_extra("safetensors", "safetensors", "reading safetensors")
    arrays = {}
    with decoding("a safetensors file"):
        for name, entry in sorted(safetensors.deserialize(content)):
            if entry["dtype"] not in _DTYPES:
                raise InputError(f'holds "{name}" as {entry["dtype"]}, which cannot be read')
            dtype = dtype_named(_DTYPES[entry["dtype"]])
            arrays[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    return arrays
