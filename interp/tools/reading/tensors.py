"""Arrays by name, from a `.safetensors` file."""

import numpy as np

from interp.ir.dtypes import Array, dtype_named
from interp.ir.errors import InputError
from interp.ir.extras import require_extra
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
