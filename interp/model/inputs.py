"""Checking and conversion of the inputs that callers pass."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from interp.backends import cuda_device
from interp.ir.dims import Expr
from interp.ir.dtypes import BOOL, STRING, Array, DType, dtype_name, finite_range, is_integer
from interp.ir.graph import Value
from interp.ir.types import (
    Data,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    TypedMap,
    UnknownType,
    known_dims,
    read_only,
    show_shape,
    without_shape,
)
from interp.support.errors import InputError

_DLPACK_GPUS = (2, 13)
"""DLPack's device types for CUDA memory and CUDA managed memory."""


def convert_input(given: object, type_: Type, device: str = "cpu") -> Data:
    """Convert `given` to a read-only value of `type_`. The caller names the input in errors."""
    if isinstance(type_, TensorType | UnknownType) and _is_on_gpu(given):
        return _gpu_array(given, type_, device)
    if isinstance(type_, TensorType):
        array = _as_dtype(given, type_.dtype)
        require_fit(array.shape, type_)
        return read_only(array)
    if isinstance(type_, OptionalType):
        return None if given is None else convert_input(given, type_.element, device)
    if isinstance(type_, SequenceType):
        if not isinstance(given, list | tuple):
            raise InputError(f"must be a list, but is a {type(given).__name__}")
        # Files rarely mean the shape that they declare for items.
        return [convert_input(item, without_shape(type_.element), device) for item in given]
    if isinstance(type_, MapType):
        if not isinstance(given, Mapping):
            raise InputError(f"must be a dict, but is a {type(given).__name__}")
        keys = _as_dtype(list(given), type_.key).tolist()
        items = [_map_value(item, type_.element) for item in given.values()]
        return TypedMap(zip(keys, items, strict=True), type_)
    if given is None or isinstance(given, dict):
        return given
    if isinstance(given, list) and all(isinstance(x, np.ndarray) or _is_on_gpu(x) for x in given):
        return [convert_input(item, type_, device) for item in given]
    array = _as_array(given)
    return read_only(_as_dtype(array, STRING if array.dtype.kind in "OSUT" else _native(array)))


def require_fit(shape: tuple[int | Expr, ...], type_: TensorType) -> None:
    if type_.dims is None:
        return
    if len(shape) != type_.rank:
        raise InputError(f"must have rank {type_.rank}, but has shape {show_shape(shape)}")
    for axis, (size, declared) in enumerate(zip(shape, type_.dims, strict=True)):
        if size != declared and not isinstance(declared, Expr):
            raise InputError(
                f"must have size {declared} on axis {axis}, but is {show_shape(shape)}"
            )


def conflicting_sizes(inputs: Sequence[Value], data: Sequence[Data]) -> str | None:
    """Describe a named dim that has two sizes, if any. Files reuse names, so it may be harmless."""
    first: dict[Expr, tuple[int, str]] = {}
    for value, array in zip(inputs, data, strict=True):
        for axis, dim in enumerate(known_dims(value.type)):
            if isinstance(dim, Expr):
                size, name = first.setdefault(dim, (array.shape[axis], value.name))
                if size != array.shape[axis]:
                    return f'{dim} is {size} in "{name}", but {array.shape[axis]} in "{value.name}"'
    return None


def _is_on_gpu(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return False
    if hasattr(given, "__dlpack_device__"):
        with suppress(BufferError, RuntimeError, ValueError):
            return given.__dlpack_device__()[0] in _DLPACK_GPUS
        return False
    return hasattr(given, "__cuda_array_interface__")


def _gpu_array(given: object, type_: TensorType | UnknownType, device: str) -> Data:
    """Adopt a GPU array's memory. Only another dtype makes a copy, converted on the host."""
    if device == "cpu":
        raise InputError('is on a GPU, but the model is on the CPU: load it with device="cuda"')
    gpu = cuda_device(device)
    array = gpu.adopt(given)
    if isinstance(type_, TensorType):
        require_fit(array.shape, type_)
        if array.dtype != type_.dtype:
            with gpu.acquired():
                return gpu.upload(_as_dtype(gpu.download(array), type_.dtype))
    return array


def _map_value(given: object, type_: Type) -> object:
    array = convert_input(given, without_shape(type_))
    if not isinstance(array, np.ndarray) or array.size != 1:
        raise InputError(f"must have one value for each key, but has {given!r}")
    return array.item()


def _native(array: Array) -> DType:
    return array.dtype if array.dtype.isnative else array.dtype.newbyteorder()


def _as_array(given: object, dtype: DType | None = None) -> Array:
    try:
        if hasattr(given, "__dlpack__") and not hasattr(given, "__array__"):
            given = np.from_dlpack(cast(Any, given))
        return np.asarray(given, dtype)
    except (BufferError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"is not a rectangular array: {error}") from error


def _as_dtype(given: object, dtype: DType) -> Array:
    if given is None:
        raise InputError(f"must be {dtype_name(dtype)}, but is None")
    if dtype == STRING:
        return _as_strings(_as_array(given, STRING))
    array = _as_array(given)
    if array.dtype == dtype:
        return array
    if not array.size:
        return np.empty(array.shape, dtype)
    if not _converts(_native(array), dtype):
        array = _as_python_numbers(given, array, dtype)
    if dtype == BOOL or is_integer(dtype):
        least, greatest = finite_range(dtype)
        for extreme in (int(array.min()), int(array.max())):
            if not least <= extreme <= greatest:
                raise InputError(f"holds {extreme}, which does not fit {dtype_name(dtype)}")
    try:
        with np.errstate(over="ignore"):
            return array.astype(dtype)
    except (OverflowError, TypeError) as error:
        raise InputError(f"does not fit {dtype_name(dtype)}: {error}") from error


def _as_python_numbers(given: object, array: Array, dtype: DType) -> Array:
    """Read `given` as Python numbers, since NumPy makes floats or objects of huge integers."""
    if array.dtype == object or not isinstance(given, np.ndarray):
        items = _as_array(given, np.dtype(object))
        integral = dtype == BOOL or is_integer(dtype)
        kinds = int | np.integer if integral else int | float | np.integer | np.floating
        if all(isinstance(item, kinds) for item in items.flat):
            return items
    if array.dtype == object:
        found = " and ".join(sorted({type(item).__name__ for item in array.flat}))
    else:
        found = "text" if array.dtype.kind in "SUT" else dtype_name(_native(array))
    raise InputError(f"must be {dtype_name(dtype)}, but is {found}")


def _converts(source: DType, target: DType) -> bool:
    """Return whether the cast is allowed: integers to any number, floats to floats or complex."""
    if source.kind in "OSUTMm" or source.names:
        return False
    if target == BOOL or is_integer(target):
        return source == BOOL or is_integer(source)
    return target.kind == "c" or source.kind != "c"


def _as_strings(array: Array) -> Array:
    try:
        items = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
    except UnicodeDecodeError as error:
        raise InputError(f"must be UTF-8 text: {error}") from error
    if strays := [item for item in items if not isinstance(item, str)]:
        raise InputError(f"must hold strings, but holds {strays[0]!r}")
    return np.array([str(item) for item in items], STRING).reshape(array.shape)
