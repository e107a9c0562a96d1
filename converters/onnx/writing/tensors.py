"""Arrays as stored tensors: inline, or in a file beside the model."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from interp.ir.dtypes import STRING, UINT8, Array, bit_width

from ..proto import pb
from ..tensors import byte_count
from .types import dtype_code

_CHUNK = 1 << 20
"""The elements encoded at a time: a multiple of 8, so that packed ones fill whole bytes."""
_ALIGNMENT = 4096
_LEAST_EXTERNAL = 1024
"""The fewest bytes of an external tensor. ONNX's shape inference reads only inline ones."""


class DataFile:
    """An open file for weights, and the `location` under which the model finds it."""

    def __init__(self, file: BinaryIO, location: str) -> None:
        self._file, self._location = file, location

    def append(self, proto: pb.TensorProto, array: Array) -> None:
        """Write a tensor at the next page boundary, so that readers can map it."""
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        offset = self._file.tell()
        self._file.writelines(_encoded(array))
        entries = {"location": self._location, "offset": offset, "length": stored_size(array)}
        proto.data_location = pb.TensorProto.EXTERNAL
        for key, value in entries.items():
            proto.external_data.add(key=key, value=str(value))


def write_tensor(proto: pb.TensorProto, array: Array, data: DataFile | None = None) -> None:
    proto.data_type = dtype_code(array.dtype)
    proto.dims.extend(array.shape)
    if array.dtype == STRING:
        proto.string_data.extend(map(encode_text, array.flat))
    elif data and may_be_external(array):
        data.append(proto, array)
    else:
        proto.raw_data = b"".join(_encoded(array))


def encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def may_be_external(array: Array) -> bool:
    return array.dtype != STRING and stored_size(array) >= _LEAST_EXTERNAL


def stored_size(array: Array) -> int:
    if array.dtype == STRING:
        return sum(len(encode_text(item)) for item in array.flat)
    return byte_count(array.dtype, array.size)


def _encoded(array: Array) -> Iterator[bytes]:
    """Yield raw bytes. Elements narrower than a byte are packed, lowest bit first."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        if (bits := bit_width(array.dtype)) < 8:
            rows = np.unpackbits(chunk.view(UINT8)[:, None], axis=1, count=bits, bitorder="little")
            chunk = np.packbits(rows, bitorder="little")
        yield chunk.tobytes()
