"""`cupy`: arrays that compute with NumPy, but offer and accept only what CuPy's do."""

import operator
from functools import partial, reduce
from types import SimpleNamespace

import numpy as np

from interp.backends.cuda.definitions import suits_cupy
from tests.cuda.stand_in import cuda
from tests.cuda.stand_in.signatures import real, require_accepted

_WAITING = {"item", "tolist", "get", "nonzero", "flatnonzero", "argwhere", "unique", "compress"}
_UPLOADING = {"array", "asarray"}
_TAKING_HOST_ARRAYS = {"take", "ndarray.take", "full"}
_UFUNC_OPTIONS = {"out", "dtype", "casting"}
_UFUNC_METHODS = {
    "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
    "reduce": {"add", "multiply"},
    "accumulate": {"add", "multiply"},
}


def _require_supported(dtype):
    if not suits_cupy(dtype):
        raise ValueError(f"Unsupported dtype {dtype}")


def _on_host(item, operands, *, strict=True):
    """NumPy's view of an argument. The arrays in it are added to `operands`."""
    if isinstance(item, ndarray):
        _require_supported(item.dtype)
        operands.append(item)
        return item._values
    if isinstance(item, np.ndarray) and strict:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(item, tuple | list):
        return type(item)(_on_host(each, operands, strict=strict) for each in item)
    return item


def _on_device(result, operands=()):
    """A view of an operand keeps its memory, and a scalar becomes an array."""
    if isinstance(result, tuple | list):
        return (list if isinstance(result, list) else tuple)(
            _on_device(x, operands) for x in result
        )
    if not isinstance(result, np.ndarray | np.generic):
        return result
    result = np.asarray(result)
    _require_supported(result.dtype)
    for memory in (operand.data.mem for operand in operands):
        if 0 <= (offset := result.ctypes.data - memory.ptr) < len(memory.bytes):
            pointer = cuda.MemoryPointer(memory, offset)
            return ndarray(result.shape, result.dtype, pointer, result.strides)
    made = ndarray(result.shape, result.dtype, cuda.alloc(result.nbytes))
    made._values[...] = result
    return made


def _computed(function, arguments, options, *, strict=True):
    cuda.outside_capture("array operation")
    operands = []
    arguments = _on_host(arguments, operands, strict=strict)
    options = {name: _on_host(item, operands, strict=strict) for name, item in options.items()}
    return _on_device(function(*arguments, **options), operands)


def _called(path, *arguments, **options):
    name = path.rpartition(".")[2]
    function = reduce(getattr, path.split("."), np)
    if isinstance(real(path), real("ufunc")):
        if unknown := options.keys() - _UFUNC_OPTIONS:
            raise TypeError(f"Wrong arguments {unknown}")
    else:
        require_accepted(path, *arguments, **options)
    if name in _WAITING or name in _UPLOADING:
        cuda.outside_capture("synchronisation" if name in _WAITING else "upload")
    strict = name not in _UPLOADING and path not in _TAKING_HOST_ARRAYS
    result = _computed(function, arguments, options, strict=strict)
    lacks_loop = name == "where" and len(arguments) == 3 and result.dtype.name == "bfloat16"
    return result.astype(np.float32) if lacks_loop else result


class ndarray:  # noqa: N801
    __module__ = "cupy_stand_in"

    def __init__(self, shape, dtype, memptr, strides=None):
        require_accepted("ndarray", shape, dtype, memptr, strides)
        offset = memptr.ptr - memptr.mem.ptr
        self.data, self._values = (
            memptr,
            np.ndarray(shape, dtype, memptr.mem.bytes, offset, strides),
        )

    def __getattr__(self, name):
        real(f"ndarray.{name}")
        if name in ("shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes"):
            return getattr(self._values, name)
        if name in ("T", "mT", "real", "imag"):
            return _computed(operator.attrgetter(name), [self], {})
        if name.startswith("_") or not callable(getattr(np.ndarray, name)):
            raise AttributeError(name)
        return partial(_called, f"ndarray.{name}", self)

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self._values.flags.c_contiguous)

    @property
    def device(self):
        return cuda.Device(self.data.mem.device_id)

    def get(self):
        cuda.outside_capture("synchronisation")
        return _on_host(self, []).copy()

    def set(self, arr):
        require_accepted("ndarray.set", self, arr)
        cuda.outside_capture("upload")
        assert (arr.dtype, arr.shape) == (self.dtype, self.shape)
        self._values[...] = arr

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return getattr(__getattr__(ufunc.__name__), method)(*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        path = ".".join([*function.__module__.split(".")[1:], function.__name__])
        try:
            if real(path) is function:
                return NotImplemented
        except AttributeError:
            return NotImplemented
        return _called(path, *arguments, **options)

    def __dlpack__(self, **options):
        raise BufferError("only `from_dlpack` takes memory that is on a device")

    def __dlpack_device__(self):
        return 2, self.device.id

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key):
        return _computed(operator.getitem, [self, key], {}, strict=False)

    def __setitem__(self, key, value):
        if getattr(value, "ndim", 1):
            _on_host(value, [])
        _computed(_set_in_reverse, [self, key, value], {}, strict=False)

    def __format__(self, spec):
        return format(self.get(), spec)

    __hash__ = None


def _set_in_reverse(target, key, value):
    """On a GPU, any write to one place may win. Here the first does, unlike in NumPy."""
    if isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype != bool:
        key, value = key[::-1], np.broadcast_to(value, target[key].shape)[::-1]
    target[key] = value


def _operator(name):
    return lambda *operands: _computed(getattr(np.ndarray, name), operands, {})


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
):
    for _special in (f"__{_name}__", f"__r{_name}__", f"__i{_name}__"):
        setattr(ndarray, _special, _operator(_special))
for _name in ("lshift", "rshift", "neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
for _kind in (bool, int, float):
    setattr(ndarray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self.get()))


class _Function:
    """A function of CuPy's, a ufunc with its methods, or a module of further functions."""

    def __init__(self, path):
        real(path)
        self._path = path

    def __call__(self, *arguments, **options):
        return _called(self._path, *arguments, **options)

    def __getattr__(self, name):
        if name not in _UFUNC_METHODS:
            return _Function(f"{self._path}.{name}")
        if self._path not in _UFUNC_METHODS[name]:
            raise NotImplementedError(f"`{self._path}.{name}` is not supported yet")
        method = getattr(getattr(np, self._path), name)
        return lambda *arguments, **options: _computed(method, arguments, options)


def get_default_memory_pool():
    return cuda.MemoryPool()


def from_dlpack(array):
    """Another library's array is anything that holds one of ours as `shared`."""
    require_accepted("from_dlpack", array)
    return array.shared


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return _Function(name)
