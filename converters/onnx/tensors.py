"""Stored tensors: inline, sparse or in external files."""

import math
import mmap
from pathlib import Path

import numpy as np

from interp.ir.dtypes import BOOL, STRING, UINT8, Array, DType, bit_width, dtype_name
from interp.ir.errors import Error, ModelError

from .proto import pb, text
from .types import read_dtype

_FIELDS = {
    **dict.fromkeys(("float32", "complex64"), ("float_data", "<f4")),
    **dict.fromkeys(("float64", "complex128"), ("double_data", "<f8")),
    "int64": ("int64_data", "<i8"),
    "uint32": ("uint64_data", "<u8"),
    "uint64": ("uint64_data", "<u8"),
}


class TensorReader:
    """Reads tensors into read-only arrays. External files are looked up in `folder` and mapped."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._mapped: dict[str, memoryview] = {}

    def dense(self, proto: pb.TensorProto) -> Array:
        try:
            dtype, shape = read_dtype(proto.data_type), tuple(proto.dims)
            if min(shape, default=0) < 0 or len(shape) > 64:
                raise ModelError(f"has the impossible shape {list(shape)}")
            count = math.prod(shape)
            flat = self._elements(proto, dtype, count)
            if flat.size != count:
                raise ModelError(f"has {flat.size} elements, but its shape is {list(shape)}")
            array = flat.reshape(shape)
        except (Error, ValueError) as error:
            kind = type(error) if isinstance(error, Error) else ModelError
            raise kind(f'the tensor "{text(proto.name)}" {error}') from error
        array.flags.writeable = False
        return array

    def sparse(self, proto: pb.SparseTensorProto) -> Array:
        values, indices = self.dense(proto.values), self.dense(proto.indices)
        try:
            array = np.zeros(tuple(proto.dims), values.dtype)
            if values.dtype == STRING:
                array.fill("")
            if len(indices) != values.size or (indices < 0).any():
                raise ValueError("it needs one index, of 0 or more, for each value")
            if indices.ndim == 2:
                indices = np.ravel_multi_index(tuple(indices.T), array.shape)
            array.reshape(-1)[indices] = values
        except (IndexError, MemoryError, TypeError, ValueError) as error:
            name = text(proto.values.name)
            raise ModelError(f'the sparse tensor "{name}" is damaged: {error}') from error
        array.flags.writeable = False
        return array

    def _elements(self, proto: pb.TensorProto, dtype: DType, count: int) -> Array:
        if dtype == STRING:
            return np.array([text(item) for item in proto.string_data], STRING)
        if proto.data_location == pb.TensorProto.EXTERNAL:
            return _decode(self._external(proto, _byte_count(dtype, count)), dtype, count)
        if raw := proto.raw_data:
            return _decode(raw, dtype, count)
        field, stored = _FIELDS.get(dtype_name(dtype), ("int32_data", "<i4"))
        listed = np.array(getattr(proto, field), stored)
        if listed.dtype.kind == "f":
            return listed.view(dtype)
        if bit_width(dtype) in (2, 4):
            return _decode(listed.astype(UINT8).tobytes(), dtype, count)
        return listed != 0 if dtype == BOOL else listed.astype(f"u{dtype.itemsize}").view(dtype)

    def _external(self, proto: pb.TensorProto, size: int) -> memoryview:
        entries = {entry.key: text(entry.value) for entry in proto.external_data}
        location = entries.get("location", "")
        offset, length = int(entries.get("offset") or 0), int(entries.get("length") or size)
        if location not in self._mapped:
            self._mapped[location] = self._map(location)
        data = self._mapped[location]
        if offset < 0 or offset + length > len(data):
            raise ModelError(f"needs {offset + length} bytes of {location}, which has {len(data)}")
        return data[offset : offset + length]

    def _map(self, location: str) -> memoryview:
        """Symbolic links are followed, as the Hugging Face cache consists of them."""
        if self._folder is None:
            raise ModelError(f"is stored in {location}, so the model must be loaded from its path")
        if not is_inside_folder(location):
            raise ModelError(f"is stored in {location}, which is outside the model's folder")
        path = self._folder / location
        if not path.is_file():
            raise ModelError(f"is stored in {path}, which is missing")
        try:
            with path.open("rb") as file:
                empty = path.stat().st_size == 0
                return memoryview(
                    b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                )
        except OSError as error:
            raise ModelError(f"is stored in {path}: {error.strerror}") from error


def is_inside_folder(location: str) -> bool:
    return not Path(location).is_absolute() and ".." not in Path(location).parts


def _byte_count(dtype: DType, count: int) -> int:
    return (count * bit_width(dtype) + 7) // 8


def _decode(data: bytes | memoryview, dtype: DType, count: int) -> Array:
    """Elements narrower than a byte are a stream of bits, the lowest first."""
    if len(data) != _byte_count(dtype, count):
        raise ModelError(f"has {len(data)} bytes, but its shape needs {_byte_count(dtype, count)}")
    if dtype == BOOL:
        return np.frombuffer(data, UINT8) != 0
    if (bits := bit_width(dtype)) >= 8:
        return np.require(np.frombuffer(data, dtype), requirements="A")
    stream = np.unpackbits(np.frombuffer(data, UINT8), count=count * bits, bitorder="little")
    return np.packbits(stream.reshape(count, bits), axis=1, bitorder="little").ravel().view(dtype)
