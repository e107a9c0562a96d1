"""Parameter files: records back to back, with no header and no names."""

import math

from interp.formats.converters import LFS_POINTER
from interp.formats.folder import ModelFolder, array_in
from interp.ir.dtypes import BOOL, UINT8, Array, dtype_name
from interp.ir.types import require_possible, show_shape
from interp.ops.paddle.rules import Stored
from interp.support.errors import Error, ModelError

from .desc import stored_type
from .schema import parse

PICKLE = (
    "is a Python pickle of weights, which interp never opens, and it holds no program. Export the "
    "model for inference, with paddle.jit.save(model, prefix, input_spec=[...]), and load that"
)


def is_pickle(head: bytes) -> bool:
    return head[:1] == b"\x80" and head[1:2] in (b"\2", b"\3", b"\4", b"\5")


def is_record(head: bytes) -> bool:
    return head.startswith(bytes(4))


def read_parameters(
    folder: ModelFolder, file: str, expected: dict[str, Stored]
) -> dict[str, Array]:
    try:
        data = folder.map(file)
        if is_pickle(head := bytes(data[: len(LFS_POINTER)])):
            raise ModelError(PICKLE)
        if head == LFS_POINTER:
            raise ModelError("is a Git LFS pointer: fetch it with `git lfs pull`")
        records = _Records(data)
        arrays = {name: records.take(name, type_) for name, type_ in expected.items()}
        if records.left:
            raise ModelError(
                f"belongs to another model: {records.left} bytes are left after the "
                f"{len(expected)} parameters of this one"
            )
    except Error as error:
        raise ModelError(f"the parameter file {folder.path / file} {error}") from error
    return arrays


class _Records:
    def __init__(self, data: memoryview) -> None:
        self._data, self._at = data, 0

    @property
    def left(self) -> int:
        return len(self._data) - self._at

    def take(self, name: str, expected: Stored) -> Array:
        if not self.left:
            raise ModelError(
                f'is too short: it ends before "{name}", so it is cut short or belongs to '
                "another model"
            )
        self._require_version(name)
        for _ in range(self._number(8, name)):  # A parameter's LoD is of no use to any operator.
            self._bytes(self._number(8, name), name)
        self._require_version(name)
        header = bytes(self._bytes(self._number(4, name), name))
        found = stored_type(parse("Tensor", header, "a parameter file"))
        if not _fits(found, expected):
            raise ModelError(
                f'belongs to another model: "{name}" must be {_show(expected)}, '
                f"but its record is {_show(found)}"
            )
        require_possible(found.dims)
        data = self._bytes(math.prod(found.dims) * found.dtype.itemsize, name)
        array = (array_in(data, UINT8) != 0) if found.dtype == BOOL else array_in(data, found.dtype)
        array = array.reshape(found.dims)
        array.flags.writeable = False
        return array

    def _require_version(self, name: str) -> None:
        if self._number(4, name):
            raise ModelError(f'is damaged, or is no parameter file: it has no record for "{name}"')

    def _number(self, size: int, name: str) -> int:
        return int.from_bytes(self._bytes(size, name), "little")

    def _bytes(self, size: int, name: str) -> memoryview:
        if size > self.left:
            raise ModelError(
                f'is cut short: it ends after {len(self._data)} bytes, within "{name}"'
            )
        self._at += size
        return self._data[self._at - size : self._at]


def _fits(found: Stored, expected: Stored) -> bool:
    """Return whether a record has its type. Old files may store no shape, or [1] for a scalar."""
    if found.dtype != expected.dtype or min(found.dims, default=0) < 0:
        return False
    if len(found.dims) != len(expected.dims):
        return not expected.dims or math.prod(found.dims) == math.prod(expected.dims) == 1
    return all(b in (a, -1) for a, b in zip(found.dims, expected.dims, strict=True))


def _show(type_: Stored) -> str:
    return dtype_name(type_.dtype) + show_shape(type_.dims)
