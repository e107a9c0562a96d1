"""Stored tensors: inline, sparse or in external files."""

import math
from collections.abc import Sequence

import numpy as np

from interp.formats.folder import ModelFolder, array_in
from interp.ir.dtypes import BOOL, STRING, UINT8, Array, DType, bit_width, dtype_name
from interp.ir.types import require_possible
from interp.support.errors import Error, ModelError
from interp.support.folding import count_folded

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
    """A reader of tensors into read-only arrays. External files are mapped from `folder`."""

    def __init__(self, folder: ModelFolder | None = None) -> None:
        self._folder = folder

    def dense(self, proto: pb.TensorProto) -> Array:
        try:
            dtype, shape = read_dtype(proto.data_type), _shape(proto.dims)
            count = math.prod(shape)
            flat = self._elements(proto, dtype, count)
            if flat.size != count:
                raise ModelError(f"has {flat.size} elements, but its shape is {list(shape)}")
            array = flat.reshape(shape)
        except Error as error:
            raise type(error)(f'the tensor "{text(proto.name)}" {error}') from error
        array.flags.writeable = False
        return array

    def sparse(self, proto: pb.SparseTensorProto) -> Array:
        values, indices = self.dense(proto.values), self.dense(proto.indices)
        try:
            count_folded(math.prod(shape := _shape(proto.dims)) * values.itemsize)
            array = np.zeros(shape, values.dtype)
            if values.dtype == STRING:
                array.fill("")
            if indices.dtype.kind not in "iu":
                raise ValueError("its indices must be integers")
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
            return _decode(self._external(proto, byte_count(dtype, count)), dtype, count)
        if raw := proto.raw_data:
            return _decode(raw, dtype, count)
        field, stored = _FIELDS.get(dtype_name(dtype), ("int32_data", "<i4"))
        listed = np.array(getattr(proto, field), stored)
        if listed.dtype.kind == "f":
            return _decode(listed.tobytes(), dtype, count) if dtype.kind == "c" else listed
        if bit_width(dtype) in (2, 4):
            return _decode(listed.astype(UINT8).tobytes(), dtype, count)
        return listed != 0 if dtype == BOOL else listed.astype(f"u{dtype.itemsize}").view(dtype)

    def _external(self, proto: pb.TensorProto, size: int) -> memoryview:
        entries = {entry.key: text(entry.value) for entry in proto.external_data}
        location = entries.get("location", "")
        offset, length = _size_entry(entries, "offset", 0), _size_entry(entries, "length", size)
        if self._folder is None:
            raise ModelError(
                f"is stored in {location}, so the model must be loaded from its path, "
                "or with folder="
            )
        if not location:
            raise ModelError("is stored in a file whose name is missing")
        try:
            data = self._folder.map(location)
        except ModelError as error:
            raise ModelError(f"is stored in {location}, which {error}") from error
        if offset + length > len(data):
            raise ModelError(f"needs {offset + length} bytes of {location}, which has {len(data)}")
        return data[offset : offset + length]


def _shape(dims: Sequence[int]) -> tuple[int, ...]:
    try:
        require_possible(dims)
    except Error as error:
        raise ModelError(f"has an impossible shape: {error}") from error
    return tuple(dims)


def _size_entry(entries: dict[str, str], key: str, default: int) -> int:
    if not (written := entries.get(key, "").strip()):
        return default
    if not written.isdecimal() or len(written) > 20:
        raise ModelError(f"has the {key} {written!r}, where a number of bytes belongs")
    return int(written)


def byte_count(dtype: DType, count: int) -> int:
    return (count * bit_width(dtype) + 7) // 8


def _decode(data: bytes | memoryview, dtype: DType, count: int) -> Array:
    """Decode raw bytes. Elements narrower than a byte are packed, lowest bit first."""
    if len(data) != byte_count(dtype, count):
        raise ModelError(f"has {len(data)} bytes, but its shape needs {byte_count(dtype, count)}")
    if (bits := bit_width(dtype)) >= 8 and dtype != BOOL:
        return array_in(data, dtype)
    if isinstance(data, memoryview):  # Any number of tensors may name the same bytes of a file.
        count_folded(count)
    if dtype == BOOL:
        return np.frombuffer(data, UINT8) != 0
    stream = np.unpackbits(np.frombuffer(data, UINT8), count=count * bits, bitorder="little")
    return np.packbits(stream.reshape(count, bits), axis=1, bitorder="little").ravel().view(dtype)
